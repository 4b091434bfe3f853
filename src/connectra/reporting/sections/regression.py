"""The sections of a `regress` report, from the whole connectome to its parts."""

from connectra.reporting.effects import Effect, count_members, list_effects, select_family_rows
from connectra.reporting.plotting import checks
from connectra.reporting.plotting.interactions import plot_interaction
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.sections.blocks import Block, Column, Report, Table, label_significance
from connectra.reporting.sections.graph_measures import build_graph_section
from connectra.reporting.sections.localization import LocalizationSections
from connectra.reporting.sections.sparse_model import build_sparse_section
from connectra.reporting.text import regression as text
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_p_value,
)
from connectra.reporting.text.regression_methods import write_methods
from connectra.results.schema.regression import RegressionData

MAX_INTERACTIONS = 6
PAIRWISE_PARAGRAPH = (
    "Each level is compared with each other level. The comparisons are corrected together, and "
    "separately from the terms above."
)


def build_report(result: RegressionData) -> Report:
    """Draw the figures and build the tables of a regression."""
    regions = Regions(result.atlas, result.findings.networks, result.findings.seed_regions)
    effects = list_effects(result)
    title = f"Is each term associated with {text.format_outcome(result)}?"
    names = {term: text.label_term(items) for term, items in text.group_by_term(effects).items()}
    sections: dict[str, list[Block]] = {
        "Verdicts": [_build_term_table(result, title, names, effects)],
        **_build_interaction_sections(result, effects),
        **LocalizationSections(result, regions, effects).build_sections(),
    }
    if comparisons := list_effects(result, pairwise=True):
        sections["Pairwise comparisons"] = _build_pairwise_section(result, regions, comparisons)
    if result.options.graph_measures:
        sections["Graph measures"] = build_graph_section(result)
    sections["Sparse model"] = build_sparse_section(result, effects)
    sections["Checks"] = _build_checks_section(result)
    is_positive = any(effect.is_significant for effect in effects)
    cautions = text.describe_imbalances(result)
    return Report("Connectivity regression", is_positive, sections, write_methods(result), cautions)


def _build_term_table(
    result: RegressionData, title: str, names: dict[str, str], effects: list[Effect]
) -> Table:
    """Return the rows of the covariates table whose terms are the keys of `names`."""
    data = result.covariates.set_index("term", drop=False).loc[list(names)]
    data = data.assign(term=data["term"].map(names), significance=label_significance(data["p"]))
    columns = [
        Column("term", "Term"),
        Column("significance", "Omnibus test"),
        Column("p", "p", format_p_value,
               f"Tests {text.format_scope(result)}, given all other terms. Corrected for the rows "
               f"of this table; significant at {SIGNIFICANCE_LEVEL} or below."),
    ]  # fmt: skip
    if not result.findings.families or data["p"].isna().all():
        return Table(title, "covariates.tsv", data, columns)
    by_term = text.group_by_term(effects)
    for family in result.findings.families:
        rows = [select_family_rows(result, family, by_term[term]) for term in names]
        name = f"family {family.table}"
        if family.members:
            data[name] = [count_members(family, term_rows) for term_rows in rows]
            columns.append(Column(name, f"{family.noun[0].upper()}{family.noun[1:]}s", ",.0f"))
        else:
            data[name] = [term_rows["p_fwer"].min() for term_rows in rows]
            columns.append(Column(name, f"p of {family.noun}", format_p_value))
    note = "The counts are those that are significant, each after its own family-wise correction."
    return Table(title, "covariates.tsv", data, columns, note=note)


def _build_interaction_sections(
    result: RegressionData, effects: list[Effect]
) -> dict[str, list[Block]]:
    """Return the section with a figure of each tested interaction, if there is any."""
    if (table := result.tables.get("details/interaction_values")) is None:
        return {}
    scans = dict(list(table.groupby("term")))
    terms = [items for term, items in text.group_by_term(effects).items() if term in scans]
    label = f"Adjusted {result.measure_name}"
    section: list[Block] = [*text.describe_main_effects(result)]
    section += [
        plot_interaction(scans[items[0].term], text.label_term(items), items[0].p, label)
        for items in terms[:MAX_INTERACTIONS]
    ]
    if len(terms) > MAX_INTERACTIONS:
        section.append(
            f"Only the {MAX_INTERACTIONS} interactions with the smallest p are drawn; "
            "details/interaction_values.tsv has the values of all."
        )
    return {"Interactions": section}


def _build_pairwise_section(
    result: RegressionData, regions: Regions, comparisons: list[Effect]
) -> list[Block]:
    names = {comparison.term: comparison.name for comparison in comparisons}
    table = _build_term_table(result, "Which levels differ?", names, comparisons)
    details = LocalizationSections(result, regions, comparisons).build_findings()
    return [PAIRWISE_PARAGRAPH, table, *details]


def _build_checks_section(result: RegressionData) -> list[Block]:
    section: list[Block] = []
    if (column := result.findings.motion_column) and "details/motion" in result.arrays:
        section.append(
            checks.plot_motion(result.arrays["details/motion"], column, result.measure_name)
        )
    elif result.findings.is_motion_checked:
        section.append(
            "No column of head motion was found in the participants table, so its association "
            "with connectivity was not checked."
        )
    return [*section, checks.plot_diagnostics(result.arrays["details/diagnostics"])]
