"""The section on the paper's sparse model. It shows selections only for significant terms."""

import pandas as pd

from connectra.reporting.effects import Effect, label_columns, select_effects
from connectra.reporting.plotting import sparse_model as figures
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.sections.blocks import (
    Block,
    Column,
    Table,
    select_largest,
    select_significant,
)
from connectra.reporting.text.formatting import (
    DASH,
    format_column_name,
    format_list,
    format_p_value,
)
from connectra.results.schema.regression import RegressionData

MAX_PAIR_ROWS = 100
INTRODUCTION = (
    "Connectivity Regression fits a sparse model to the matrix logarithm of each connectome. An "
    "entry of the matrix logarithm is neither a pair's correlation nor its Fisher z: it also "
    "reflects the pair's connections with every other region."
)
NULL_PARAGRAPH = (
    "No term is significant, so the model's selections are not shown: noise alone can give some. "
    "They are in edges.tsv and edge_pairs.tsv."
)
STABILITY_COLUMN = Column(
    "stability", "Stability", ".2f", "The share of bootstrap refits that selected it."
)


def build_sparse_section(result: RegressionData, effects: list[Effect]) -> list[Block]:
    """Return the sparse model's selections, their stability and the dependence between edges."""
    regions = Regions(result.atlas, seeds=result.findings.seed_regions)
    terms = list(dict.fromkeys(effect.term for effect in effects if effect.is_significant))
    if not result.options.flips:  # without tests, the selections are all that the run has
        terms = list(result.findings.terms)
    if not terms:
        return [_write_introduction(result), NULL_PARAGRAPH]
    columns = [column for term in terms for column in result.findings.terms[term]]
    edges = result.edges[result.edges["term"].isin(columns)]
    edges = edges.assign(term=label_columns(result, edges["term"]))
    section: list[Block] = [_write_introduction(result), _build_term_table(result, terms)]
    section += _build_differences(result, regions, select_effects(result, effects))
    section += _build_edge_table(edges)
    if result.options.bootstraps:
        section += figures.plot_stability(edges, result.edge_pairs, regions)
    else:
        section.append("The bootstrap was skipped, so there are no stability scores.")
    return [*section, *_build_dependence(result, regions)]


def _write_introduction(result: RegressionData) -> str:
    use = (
        "These entries detect an effect well, and the omnibus tests use them, but they do not show "
        "which correlations differ."
    )
    if not result.options.has_logarithm_omnibus:
        use = f"The tests above are of the {result.measure_name}s, and do not use these entries."
    scope = " The model has only the entries of the seed." if result.findings.seed_regions else ""
    return f"{INTRODUCTION} {use}{scope}"


def _build_term_table(result: RegressionData, shown_terms: list[str]) -> Table:
    data = result.covariates[result.covariates["term"].isin(list(result.findings.terms))]
    is_shown = data["term"].isin(shown_terms)
    counts = ("edges_selected", "edges_stable", "edges_significant")
    data = data.assign(
        term=data["term"].map(format_column_name),
        **{name: data[name].where(is_shown) for name in counts},
    )
    threshold = result.findings.stability_threshold
    frequency = "often enough" if threshold is None else f"at least {threshold:.0%} of the time"
    columns = [
        Column("term", "Term"),
        Column("edges_selected", "Selected", ",.0f",
               "Entries that the sparse model keeps; it sets weak effects to zero.", missing=""),
        Column("edges_stable", "Stable", ",.0f",
               f"Entries that bootstrap refits selected {frequency} (estimated false discovery "
               f"rate at most {result.options.fdr:g}).", missing=""),
        Column("edges_significant", "Significant", ",.0f",
               "Entries that are significant on their own, corrected for every entry and term.",
               missing=""),
        Column("p_paper", "Permutation p", format_p_value,
               "The published Connectivity Regression test, for comparison only: it can flag "
               "a term because another term or a site matters, and is 1 if nothing is selected."),
    ]  # fmt: skip
    note = "Noise alone can give some selections, so a term that is not significant has no counts."
    title = "Entries of the matrix logarithm, by term"
    return Table(title, "covariates.tsv", data.sort_values("p", kind="stable"), columns, note=note)


def _build_differences(
    result: RegressionData, regions: Regions, effects: list[Effect]
) -> list[Block]:
    section: list[Block] = []
    unselected = []
    for effect in effects:
        edges = effect.select_edges(result)
        if effect.kind == "curve":  # an edge's stability is the largest over the curve's columns
            rows = result.edges[result.edges["term"].isin(result.findings.terms[effect.term])]
            edges = edges.assign(
                stability=rows["stability"].to_numpy().reshape(-1, len(edges)).max(axis=0)
            )
        if edges["delta_z"].any():
            section.append(figures.plot_sparse_difference(effect, edges, regions))
        else:
            unselected.append(effect.name)
    if unselected:
        section.append(
            "The sparse model keeps only strong effects, and predicts no difference for "
            f"{format_list(unselected)}."
        )
    return section


def _build_edge_table(edges: pd.DataFrame) -> list[Table]:
    edges = edges.loc[
        figures.select_retained_edges(edges).index.union(select_significant(edges).index)
    ]
    if edges.empty:
        return []
    data = edges.sort_values("t", key=abs, ascending=False, kind="stable")
    columns = [
        Column("term", "Term"),
        Column("region_b", "Region"),
        Column("region_a", "Other region"),
        Column("coef", "Sparse coefficient", ".3g",
               "The entry's difference for one unit of the term; 0 if it is not selected."),
        STABILITY_COLUMN,
        Column("estimate", "Least squares", ".3g", "The same difference without a penalty."),
        Column("t", "t", ".2f"),
        Column("p_fwer", "Corrected p", format_p_value, "Corrected for every entry and term."),
    ]  # fmt: skip
    title = "Selected, stable or significant entries of the matrix logarithm"
    return [Table(title, "edges.tsv", data, columns)]


def _build_dependence(result: RegressionData, regions: Regions) -> list[Block]:
    pairs = result.edge_pairs
    if result.options.method != "mssl":
        return ["This method fits each edge on its own; mssl also estimates their dependence."]
    if pairs.empty:
        return ["The model found no pair of edges that depend on each other."]
    data = select_largest(pairs, "partial_correlation", MAX_PAIR_ROWS)
    data["first"] = data["region_b"] + f" {DASH} " + data["region_a"]
    data["second"] = data["region_d"] + f" {DASH} " + data["region_c"]
    columns = [
        Column("first", "Edge"),
        Column("second", "Other edge"),
        Column("partial_correlation", "Partial correlation", ".3f"),
        STABILITY_COLUMN,
    ]
    table = Table("The strongest pairs of edges", "edge_pairs.tsv", data, columns, len(pairs))
    return [figures.plot_dependence(pairs, regions), table]
