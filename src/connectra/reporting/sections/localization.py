"""The sections on where effects lie: one per family of tests, such as the regions or the edges.

Tables list the significant rows. Figures are drawn only where the term is significant too.
"""

import pandas as pd
from msgspec.structs import replace

from connectra.reporting.effects import Effect, select_effects, select_family_rows
from connectra.reporting.plotting import localization as figures
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.plotting.scans import plot_scan_values
from connectra.reporting.sections import blocks
from connectra.reporting.sections.blocks import MAX_ROWS, Block, Column, Table
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_count,
    format_list,
    format_p_value,
)
from connectra.results.schema.families import EDGES, MEAN, NETWORK_PAIRS, REGIONS, FamilySpec
from connectra.results.schema.regression import RegressionData

MIN_NETWORKS_FOR_FIGURE = 4  # the few pairs of fewer networks read better in the table
EFFECT_COLUMNS = [
    Column("effect", "Effect"),
    Column("caveat", "Omnibus test of the term", missing="",
           description="Where the term's omnibus test is not significant, a row needs "
           "confirmation: each level of this report has its own 5% chance of a false finding."),
]  # fmt: skip
SIGN_NAMES = {1: "positive", -1: "negative", 0: "either"}
SELECTION_NOTE = "Differences that were selected for their significance tend to be overestimated."


class LocalizationSections:
    """Builds the blocks that show the tests of correlations for `effects`."""

    def __init__(self, result: RegressionData, regions: Regions, effects: list[Effect]) -> None:
        self.result, self.regions, self.effects = result, regions, effects
        self.drawn = select_effects(result, effects)

    def build_sections(self) -> dict[str, list[Block]]:
        """Return one section per family, each with an explanation."""
        sections: dict[str, list[Block]] = {}
        for family in self.result.findings.families:
            if family.has_own_report or (family.members and not self.result.options.flips):
                continue
            found = self._build_family(family) or [f"No {family.noun} is significant."]
            sections[family.title] = [*self._explain_family(family), *found]
            if family.table == MEAN.table:
                sections[family.title].append(figures.plot_group_means(self.result, self.regions))
        return sections

    def build_findings(self) -> list[Block]:
        """Return the blocks of every family, without explanations."""
        families = [f for f in self.result.findings.families if not f.has_own_report]
        return [block for family in families for block in self._build_family(family)]

    def _explain_family(self, family: FamilySpec) -> list[Block]:
        findings = self.result.findings
        if family.table == REGIONS.table:
            return [family.description, *self.regions.describe_omissions()]
        if family.table != NETWORK_PAIRS.table or findings.network_source != "communities":
            return [family.description]
        paragraph = (
            f"{family.description} The atlas names no functional networks, so these are "
            "communities of the cohort's mean connectome, found without the tested terms."
        )
        rows = [(name, len(names), ", ".join(names)) for name, names in findings.networks.items()]
        columns = [
            Column("network", "Functional network"),
            Column("size", "Size", ",.0f"),
            Column("members", "Regions"),
        ]
        data = pd.DataFrame(rows, columns=[column.name for column in columns])
        return [paragraph, Table("The regions of each community", "regions.tsv", data, columns)]

    def _build_family(self, family: FamilySpec) -> list[Block]:
        data = self._label_effects(select_family_rows(self.result, family, self.effects))
        if data.empty:
            return []
        table = (_build_ranked_table if family.members else _build_effect_table)(family, data)
        # A term's plot of single scans shows all of its levels, so comparisons would repeat it.
        # An interaction has its own figure.
        plotted = [e for e in self.drawn if not e.is_pairwise and not e.spec.by]
        if (own := self.result.tables.get("details/interaction_values")) is not None:
            plotted = [e for e in plotted if not own["term"].eq(e.term).any()]
        scans = plot_scan_values(self.result, plotted, family.scan_key) if family.scan_key else []
        return [*self._plot_family(family, data), table, *scans]

    def _plot_family(self, family: FamilySpec, data: pd.DataFrame) -> list[Block]:
        """Return the figures of the families that have one, given their significant rows."""
        found, regions = self._split_by_effect(data), self.regions
        match family.table:
            case NETWORK_PAIRS.table if found and len(regions.networks) >= MIN_NETWORKS_FOR_FIGURE:
                return [figures.plot_network_pairs(found, regions, family.quantity)]
            case REGIONS.table if found and regions.in_mni:
                return [figures.plot_regions(found, regions)]
            case EDGES.table:
                drawn = [
                    figures.plot_edges(*item, regions, family.quantity) for item in found.items()
                ]
                return [*drawn, *self._describe_undrawn_effects()]
            case "clusters" if found:
                clustered = replace(EDGES, columns=EDGES.columns | {"p_fwer": "r_p_cluster"})
                edges = select_family_rows(self.result, clustered, self.effects)
                return [
                    figures.plot_clusters(self._split_by_effect(edges), regions, family.quantity)
                ]
        return []

    def _describe_undrawn_effects(self) -> list[str]:
        names = [e.name for e in self.effects if e.is_significant and e not in self.drawn]
        count = format_count(len(self.drawn), "effect")
        return (
            [f"Only {count} are drawn; the tables also have {format_list(names)}."] if names else []
        )

    def _label_effects(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` for `self.effects`, in that order, with their labels."""
        rows = [
            (
                effect.key,
                effect.name,
                None if effect.contrast in effect.name else effect.contrast,
                None if effect.is_significant else "Not significant",
            )
            for effect in self.effects
        ]
        labels = pd.DataFrame(rows, columns=["term", "effect", "contrast", "caveat"], dtype=object)
        return labels.merge(table)

    def _split_by_effect(self, table: pd.DataFrame) -> dict[Effect, pd.DataFrame]:
        """Return the rows of `table` for each drawn effect that has any."""
        rows = {effect: table[table["term"] == effect.key] for effect in self.drawn}
        return {effect: found for effect, found in rows.items() if not found.empty}


def _build_effect_table(family: FamilySpec, data: pd.DataFrame) -> Table:
    """Return one row per effect, significant or not, of a family with one value per scan."""
    data = data.drop(columns="t").assign(
        significance=blocks.label_significance(data["p_fwer"]),
        caveat=data["caveat"].where(data["p_fwer"] <= SIGNIFICANCE_LEVEL),
    )
    columns = [
        *EFFECT_COLUMNS,
        Column("significance", family.title),
        *_list_test_columns(family, data, "every effect"),
        Column("contrast", "Contrast", missing="",
               description="The two values of a numeric term that each of its differences in "
               f"{family.quantity} compares, throughout this report."),
    ]  # fmt: skip
    title = f"Differences in {family.noun}"
    return Table(title, f"{family.table}.tsv", data, columns, note=_describe_intervals(family))


def _build_ranked_table(family: FamilySpec, data: pd.DataFrame) -> Table:
    """Sort each effect's rows by their statistic. If rows must be omitted, effects share them."""
    title, columns = f"Significant {family.noun}s", [*EFFECT_COLUMNS]
    if data["effect"].nunique() == 1:  # on a phone, its column would displace the others
        title, columns = f"{title}: {data['effect'].iloc[0]}", columns[1:]
    for name, heading in family.members.items():
        is_number = pd.api.types.is_numeric_dtype(data[name])
        columns.append(Column(name, heading, "g" if is_number else None))
    columns += _list_test_columns(family, data, f"every {family.noun} and effect")
    statistic = next(data[name] for name in ("t", "statistic", "edge_count") if name in data)
    ranks = statistic.abs().groupby(data["term"]).rank(method="first", ascending=False)
    kept = data.assign(rank=ranks, order=pd.factorize(data["term"])[0]).nsmallest(MAX_ROWS, "rank")
    note = f"{_describe_intervals(family)} {SELECTION_NOTE}" if "estimate" in data else ""
    file = f"{family.table}.tsv"
    return Table(title, file, kept.sort_values(["order", "rank"]), columns, len(data), note)


def _list_test_columns(family: FamilySpec, data: pd.DataFrame, scope: str) -> list[Column]:
    """Return the columns of the fields that `data` has. The p-values are corrected for `scope`."""
    columns = [
        Column("estimate", f"Difference in {family.quantity}", "+z.3f"),
        Column("ci_low", "CI low", "+z.3f"),
        Column("ci_high", "CI high", "+z.3f"),
        Column("effect_size", "Effect size", "+z.2f",
               f"The difference in {family.quantity} divided by the {family.noun}'s residual "
               "standard deviation, which is that of single scans."),
        Column("d_z", "Paired effect size (d_z)", "+z.2f",
               "The mean difference within a person divided by the standard deviation of those "
               "differences, given the other terms. For an interaction, the numerator is the "
               "difference between the groups' mean changes.", missing=""),
        Column("t", "t", ".2f"),
        Column("statistic", "Statistic", ".2f",
               "The sum of the squared scores of the region's edges, standardised over the "
               "sign flips."),
        Column("sign", f"Difference in {family.quantity}", SIGN_NAMES.__getitem__),
        Column("edge_count", "Edges", ",.0f"),
        Column("p_fwer", "Corrected p", format_p_value, f"Corrected for {scope}."),
    ]  # fmt: skip
    return [column for column in columns if column.name in data]


def _describe_intervals(family: FamilySpec) -> str:
    return (
        f"A difference in {family.quantity} is adjusted for the other terms, and has a 95% "
        "confidence interval (CI) that is not corrected for multiplicity."
    )
