"""The section on graph measures: every global test, and the significant regional ones."""

import pandas as pd

from connectra.reporting.effects import MAX_EFFECTS, Effect
from connectra.reporting.plotting.graph_measures import plot_graph_measures
from connectra.reporting.sections.blocks import Block, Column, Table, label_significance
from connectra.reporting.text.formatting import SIGNIFICANCE_LEVEL, format_p_value
from connectra.reporting.text.graph_measures import (
    format_densities,
    format_measure,
    list_graph_effects,
    split_levels,
)
from connectra.results.schema.families import GRAPH_MEASURES
from connectra.results.schema.regression import RegressionData

MAX_SEPARATE_TABLES = 3
ADJUSTMENT_PARAGRAPH = (
    "Weaker correlations alone change a graph of fixed density, so each measure is "
    "tested given the mean of all of the scan's edges, and again without it (unadjusted). The "
    "adjustment also removes any real difference that accompanies the mean, and it cannot remove "
    "a large difference in noise between groups."
)
DEFINITIONS = {
    "global_efficiency": "the mean of 1 / shortest path length over the pairs of regions",
    "local_efficiency": "the efficiency of the graph of a region's neighbours",
    "clustering": "the fraction of the pairs of a region's neighbours that are connected",
    "modularity": "the excess of edges within the graph's own communities",
    "segregation": "1 minus the density between functional networks over that within them",
    "degree": "a region's number of edges",
    "betweenness": "the fraction of shortest paths that pass through a region",
    "participation": "how evenly a region's edges are spread over the functional networks",
}


def build_graph_section(result: RegressionData) -> list[Block]:
    """Return the blocks of the section, for the tested terms and any pairwise comparisons."""
    effects = list_graph_effects(result)
    data = _label_rows(result, effects)
    definitions = [
        f"{format_measure(name).capitalize()} is {DEFINITIONS[name]}."
        for name in result.options.graph_measure_names
    ]
    section: list[Block] = [
        f"{GRAPH_MEASURES.description} The graphs keep {format_densities(result)} of the edges, "
        "and each measure is averaged over them. A global value of a regional measure is its mean "
        "over the regions.",
        " ".join(definitions),
        ADJUSTMENT_PARAGRAPH,
    ]
    smallest_p = data.groupby("term")["p_fwer"].min()
    drawn = sorted(effects, key=lambda e: (e.is_pairwise, smallest_p[e.key]))[:MAX_EFFECTS]
    figure = plot_graph_measures({effect: data[data["term"] == effect.key] for effect in drawn})
    section += [figure] if figure.panels else []
    overall, regional = split_levels(data)
    section += _build_tables("Global measures", overall, "global measure")
    if len(regional) and result.options.flips:
        p = regional[["p_fwer", "unadjusted_p_fwer"]].min(axis=1)
        found = regional[p <= SIGNIFICANCE_LEVEL].sort_values("p_fwer", kind="stable")
        title = "Regional measures significant in either model"
        tables = _build_tables(title, found, "regional measure, tested region")
        section += tables or ["No regional measure is significant."]
    return section


def _label_rows(result: RegressionData, effects: list[Effect]) -> pd.DataFrame:
    """Return the tests in the order of `effects`, with each value's mean and SD over the scans."""
    keys = ["measure", "region"]
    values = result.scan_measures.groupby(keys, observed=True, dropna=False)["value"]
    moments = values.agg(mean="mean", sd="std").reset_index().astype(dict.fromkeys(keys, object))
    labels = pd.DataFrame(
        [(e.key, e.name, None if e.kind == "levels" else e.contrast) for e in effects],
        columns=["term", "effect", "contrast"],
    )
    tests = result.graph_measures.astype(dict.fromkeys(keys, object))
    return labels.merge(tests).merge(moments, how="left", on=keys)


def _build_tables(title: str, data: pd.DataFrame, scope: str) -> list[Block]:
    """Return one table per effect, if they are few: on a phone, their column displaces others."""
    if data["effect"].nunique() > MAX_SEPARATE_TABLES:
        return [_build_table(title, data, scope)]
    return [_build_table(title, rows, scope) for _, rows in data.groupby("effect", sort=False)]


def _build_table(title: str, data: pd.DataFrame, scope: str) -> Table:
    data = data.assign(
        measure=[format_measure(name).capitalize() for name in data["measure"]],
        significance=label_significance(data["p_fwer"]),
    )
    columns = [
        Column("effect", "Effect"),
        Column("measure", "Measure"),
        Column("region", "Region"),
        Column("significance", "Given mean connectivity"),
        Column("estimate", "Difference", "+z.4f"),
        Column("ci_low", "CI low", "+z.4f"),
        Column("ci_high", "CI high", "+z.4f"),
        Column("t", "t", "z.2f"),
        Column("p_fwer", "Corrected p", format_p_value,
               f"Corrected for every {scope} and effect. Pairwise comparisons are corrected "
               "separately from the terms."),
        Column("unadjusted_estimate", "Unadjusted difference", "+z.4f"),
        Column("unadjusted_p_fwer", "Its corrected p", format_p_value,
               "Of the unadjusted difference, whose model omits mean connectivity."),
        Column("mean", "Mean of all scans", "z.3f"),
        Column("contrast", "Contrast", missing=""),
    ]  # fmt: skip
    if data["effect"].nunique() == 1:
        title, columns = f"{title}: {data['effect'].iloc[0]}", columns[1:]
    note = (
        "A difference is in the measure's own units and adjusted for the other terms. Its 95% "
        "confidence interval (CI) is not corrected for multiplicity."
    )
    return Table(title, f"{GRAPH_MEASURES.table}.tsv", data, columns, note=note)
