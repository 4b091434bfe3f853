"""The sections on where effects lie: mean connectivity, network pairs, regions, edges, clusters.

Tables list the significant rows. Figures are drawn only where the term is significant too.
"""

import pandas as pd

from connectra.reporting.effects import Effect, select_effects
from connectra.reporting.plotting import localization as figures
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.plotting.scans import plot_scan_values
from connectra.reporting.sections import blocks
from connectra.reporting.sections.blocks import MAX_ROWS, Block, Column, Table, select_significant
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_count,
    format_list,
    format_p_value,
)
from connectra.results.schema.regression import RegressionData

MIN_NETWORKS_FOR_FIGURE = 4  # the few pairs of fewer networks read better in the table
EFFECT_COLUMNS = [
    Column("effect", "Effect"),
    Column("caveat", "Verdict of the term", missing="",
           description="Where the test of the whole connectome is not significant, a row needs "
           "confirmation: each level of this report has its own 5% chance of a false finding."),
]  # fmt: skip
INTERVAL_COLUMNS = [
    Column("delta_r", "Difference in r", "+z.3f"),
    Column("delta_r_low", "CI low", "+z.3f"),
    Column("delta_r_high", "CI high", "+z.3f"),
]
INTERVAL_NOTE = (
    "A difference in r is adjusted for the other terms, and has a 95% confidence interval (CI) "
    "that is not corrected for multiplicity."
)
SELECTION_NOTE = "Differences that were selected for their significance tend to be overestimated."
MEAN_PARAGRAPH = "Mean connectivity is the average of all of a scan's correlations."
CLUSTER_PARAGRAPHS = {
    "nbs": "A cluster is a connected set of edges whose t statistics pass the threshold in one "
    "direction. Its p-value applies to the cluster as a whole, and to none of its edges.",
    "tfce": "Threshold-free cluster enhancement scores each edge together with the edges connected "
    "to it. A significant score applies to that neighbourhood, and not to the edge on its own.",
}


class LocalizationSections:
    """Builds the blocks that show the tests of correlations for `effects`."""

    def __init__(self, result: RegressionData, regions: Regions, effects: list[Effect]) -> None:
        self.result, self.regions, self.effects = result, regions, effects
        self.drawn = select_effects(result, effects)
        # A term's plot of single scans shows all of its levels, so comparisons would repeat it.
        self.plotted = [effect for effect in self.drawn if not effect.is_pairwise]

    def build_sections(self) -> dict[str, list[Block]]:
        """Return one section per level of inference, each with an explanation."""
        means = figures.plot_group_means(self.result, self.regions)
        sections = {"Mean connectivity": [MEAN_PARAGRAPH, *self._build_mean(), means]}
        if not self.result.options.flips:
            return sections

        def state_if_empty(found: list[Block], noun: str) -> list[Block]:
            return found or [f"No {noun} is significant."]

        sections["Functional networks"] = [
            *self._explain_networks(),
            *state_if_empty(self._build_network_pairs(), "pair of functional networks"),
        ]
        sections["Regions"] = [
            "A region's test combines all of its edges, whatever their direction.",
            *self.regions.describe_omissions(),
            *state_if_empty(self._build_regions(), "region"),
        ]
        sections["Edges"] = [
            "An edge is the correlation between two regions. Each one is tested on its own.",
            *state_if_empty(self._build_edges(), "edge"),
        ]
        if method := self.result.options.cluster:
            clusters = state_if_empty(self._build_clusters(), "cluster")
            sections["Clusters"] = [CLUSTER_PARAGRAPHS[method], *clusters]
        return sections

    def build_findings(self) -> list[Block]:
        """Return the blocks of every level, without explanations."""
        return [
            *self._build_mean(),
            *self._build_network_pairs(),
            *self._build_regions(),
            *self._build_edges(),
            *(self._build_clusters() if self.result.options.cluster else []),
        ]

    def _explain_networks(self) -> list[Block]:
        paragraph = (
            "The mean of the edges between two functional networks, or within one, is tested as "
            "one value."
        )
        findings = self.result.findings
        if findings.network_source != "communities":
            return [paragraph]
        paragraph += (
            " The atlas names no functional networks, so these are communities of the cohort's "
            "mean connectome, found without the tested terms."
        )
        rows = [(name, len(names), ", ".join(names)) for name, names in findings.networks.items()]
        columns = [
            Column("network", "Functional network"),
            Column("size", "Size", ",.0f"),
            Column("members", "Regions"),
        ]
        data = pd.DataFrame(rows, columns=[column.name for column in columns])
        return [paragraph, Table("The regions of each community", "regions.tsv", data, columns)]

    def _build_mean(self) -> list[Block]:
        data = self._label_effects(self.result.mean_connectivity)
        data["significance"] = blocks.label_significance(data["p_fwer"])
        data["caveat"] = data["caveat"].where(data["p_fwer"] <= SIGNIFICANCE_LEVEL)
        columns = [
            *EFFECT_COLUMNS,
            Column("significance", "Mean connectivity"),
            *INTERVAL_COLUMNS,
            _build_p_column("every effect"),
            Column("contrast", "Contrast", missing="",
                   description="The two values of a numeric term that each of its differences in "
                   "r compares, throughout this report."),
        ]  # fmt: skip
        title = "Differences in mean connectivity"
        table = Table(title, "mean_connectivity.tsv", data, columns, note=INTERVAL_NOTE)
        return [table, *plot_scan_values(self.result, self.plotted, "mean")]

    def _build_network_pairs(self) -> list[Block]:
        data = self._label_effects(select_significant(self.result.network_pairs))
        if data.empty:
            return []
        columns = [
            *EFFECT_COLUMNS,
            Column("network_a", "Network"),
            Column("network_b", "Other network"),
            *INTERVAL_COLUMNS,
            Column("t", "t", ".2f"),
            _build_p_column("every pair and effect"),
        ]
        title = "Significant pairs of functional networks"
        section: list[Block] = []
        is_drawn = len(self.regions.networks) >= MIN_NETWORKS_FOR_FIGURE
        if is_drawn and (found := self._split_by_effect(data)):
            section.append(figures.plot_network_pairs(found, self.regions))
        table = _build_ranked_table(title, "network_pairs.tsv", data, columns, "t", INTERVAL_NOTE)
        return [*section, table, *plot_scan_values(self.result, self.plotted, "network_pair")]

    def _build_regions(self) -> list[Block]:
        data = self._label_effects(select_significant(self.result.regions))
        if data.empty:
            return []
        columns = [
            *EFFECT_COLUMNS,
            Column("region", "Region"),
            Column("network", "Network"),
            Column("statistic", "Statistic", ".2f",
                   "The sum of the squared scores of the region's edges, standardised over the "
                   "sign flips."),
            _build_p_column("every region and effect"),
        ]  # fmt: skip
        table = _build_ranked_table(
            "Significant regions", "regions.tsv", data, columns, "statistic"
        )
        if self.regions.in_mni and (found := self._split_by_effect(data)):
            return [figures.plot_regions(found, self.regions), table]
        return [table]

    def _build_edges(self) -> list[Block]:
        data = self._select_significant_edges("r_p_fwer")
        if data.empty:
            return []
        columns = [
            *EFFECT_COLUMNS,
            Column("region_b", "Region"),
            Column("region_a", "Other region"),
            *INTERVAL_COLUMNS,
            Column("r_effect_size", "Effect size", "+z.2f",
                   "The difference in r divided by the edge's residual standard deviation."),
            Column("r_t", "t", ".2f"),
            _build_p_column("every edge and effect", "r_p_fwer"),
        ]  # fmt: skip
        note = f"{INTERVAL_NOTE} {SELECTION_NOTE}"
        section: list[Block] = [
            figures.plot_edges(effect, edges, self.regions)
            for effect, edges in self._split_by_effect(data).items()
        ]
        significant = (effect for effect in self.effects if effect.is_significant)
        if omitted := [effect.name for effect in significant if effect not in self.drawn]:
            count = format_count(len(self.drawn), "effect")
            section.append(f"Only {count} are drawn; the tables also have {format_list(omitted)}.")
        table = _build_ranked_table("Significant edges", "edges.tsv", data, columns, "r_t", note)
        return [*section, table, *plot_scan_values(self.result, self.plotted, "edge")]

    def _build_clusters(self) -> list[Block]:
        data = self._label_effects(select_significant(self.result.clusters))
        if data.empty:
            return []
        columns = [
            *EFFECT_COLUMNS,
            Column("cluster", "Cluster", ".0f"),
            Column("direction", "Difference in r"),
            Column("edge_count", "Edges", ",.0f"),
            _build_p_column("every cluster and effect"),
        ]
        data = data.assign(direction=data["sign"].map({1: "positive", -1: "negative", 0: "either"}))
        table = Table("Significant clusters", "clusters.tsv", data, columns)
        if found := self._split_by_effect(self._select_significant_edges("r_p_cluster")):
            return [figures.plot_clusters(found, self.regions), table]
        return [table]

    def _select_significant_edges(self, p_column: str) -> pd.DataFrame:
        edges = select_significant(self.result.edges, p_column)
        keys = {effect.column: effect.key for effect in self.effects}
        return self._label_effects(edges.assign(term=edges["term"].map(keys)))

    def _label_effects(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` for `self.effects`, in that order, with their labels."""
        rows = [
            (
                effect.key,
                effect.name,
                None if effect.kind == "levels" else effect.contrast,
                None if effect.is_significant else "Not significant",
            )
            for effect in self.effects
        ]
        labels = pd.DataFrame(rows, columns=["term", "effect", "contrast", "caveat"], dtype=object)
        return labels.merge(table.astype({"term": object}))

    def _split_by_effect(self, table: pd.DataFrame) -> dict[Effect, pd.DataFrame]:
        """Return the rows of `table` for each drawn effect that has any."""
        rows = {effect: table[table["term"] == effect.key] for effect in self.drawn}
        return {effect: found for effect, found in rows.items() if not found.empty}


def _build_ranked_table(
    title: str, file: str, data: pd.DataFrame, columns: list[Column], statistic: str, note: str = ""
) -> Table:
    """Sort each effect's rows by `statistic`. If rows must be omitted, the effects share them."""
    if data["effect"].nunique() == 1:  # on a phone, its column would displace the others
        title, columns = f"{title}: {data['effect'].iloc[0]}", columns[1:]
    ranks = data[statistic].abs().groupby(data["term"]).rank(method="first", ascending=False)
    kept = data.assign(rank=ranks, order=pd.factorize(data["term"])[0]).nsmallest(MAX_ROWS, "rank")
    return Table(title, file, kept.sort_values(["order", "rank"]), columns, len(data), note)


def _build_p_column(family: str, name: str = "p_fwer") -> Column:
    return Column(name, "Corrected p", format_p_value, f"Corrected for {family}.")
