"""The graph measures in the summary and the methods paragraph. Each `yield` is one sentence."""

from collections.abc import Iterator

import pandas as pd

from connectra.reporting.effects import Effect, list_effects
from connectra.reporting.sections.blocks import select_significant
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_count,
    format_list,
    format_p_value,
)
from connectra.results.schema.regression import RegressionData

MAX_DESCRIBED_EFFECTS = 4
_CITATIONS = {
    "global_efficiency": "Latora and Marchiori, 2001",
    "local_efficiency": "Latora and Marchiori, 2001",
    "clustering": "Watts and Strogatz, 1998",
    "modularity": "the largest found by Louvain's method; Blondel et al., 2008",
    "segregation": "from the densities within and between networks; after Chan et al., 2014",
    "betweenness": "Brandes, 2001",
    "participation": "Guimerà and Amaral, 2005",
}


def format_measure(name: str) -> str:
    """Return the name of a measure for readers."""
    return name.replace("_", " ")


def format_densities(result: RegressionData) -> str:
    """Format the densities as '10%, 15% and 20%'."""
    return format_list((f"{100 * density:g}%" for density in result.options.density_values), None)


def split_levels(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the global and the regional `rows` of graph_measures.tsv."""
    return rows[rows["region"].isna()], rows[rows["region"].notna()]


def list_graph_effects(result: RegressionData) -> list[Effect]:
    """Return the effects of the terms, then the pairwise comparisons, which are named as such."""
    comparisons = list_effects(result, pairwise=True)
    for comparison in comparisons:
        comparison.name = f"the pairwise comparison {comparison.name}"
    return [*list_effects(result), *comparisons]


def summarize_graph_measures(result: RegressionData) -> Iterator[str]:
    """Describe the significant measures of every effect, and those that adjustment removes."""
    if not result.options.graph_measures or not result.options.flips:
        return
    effects, table, sentences = list_graph_effects(result), result.graph_measures, []
    for effect in effects:
        rows = table[table["term"] == effect.key]
        if found := _format_findings(rows, "p_fwer", effect):
            caveat = "; its omnibus test is not significant, so this needs confirmation"
            sentences.append(
                f"Given mean connectivity, {effect.name} is associated with {found}"
                f"{'' if effect.is_significant else caveat}."
            )
    yield from sentences[:MAX_DESCRIBED_EFFECTS]
    if (omitted_count := len(sentences) - MAX_DESCRIBED_EFFECTS) > 0:
        yield f"Graph measures are significant for {format_count(omitted_count, 'other effect')}."
    if not sentences:
        yield "No graph measure is significant given mean connectivity."
    elif (p := split_levels(table)[0]["p_fwer"].min()) > SIGNIFICANCE_LEVEL:
        yield (
            "No global graph measure is significant given mean connectivity (the smallest "
            f"corrected p is {format_p_value(p)})."
        )
    for effect in effects[:MAX_DESCRIBED_EFFECTS]:
        rows = table[(table["term"] == effect.key) & (table["p_fwer"] > SIGNIFICANCE_LEVEL)]
        if found := _format_findings(rows, "unadjusted_p_fwer", effect):
            yield (
                f"Only without adjustment for mean connectivity, {effect.name} is associated with "
                f"{found}, which may reflect the strength of the correlations and not the topology."
            )


def _format_findings(rows: pd.DataFrame, p_column: str, effect: Effect) -> str:
    """Format the significant `rows` as 'lower modularity (p = 0.01) and degree in 3 regions'."""
    overall, regional = split_levels(select_significant(rows, p_column))

    def name_measure(group: pd.DataFrame) -> str:
        is_positive = group[p_column.replace("p_fwer", "estimate")] > 0
        has_direction = (
            effect.kind != "curve" and ":" not in effect.term and is_positive.nunique() == 1
        )
        direction = "higher " if is_positive.all() else "lower "
        return (direction if has_direction else "") + format_measure(group["measure"].iloc[0])

    parts = [
        f"{name_measure(group)} (p = {format_p_value(group[p_column].item())})"
        for _, group in overall.groupby("measure", sort=False)
    ]
    for _, group in regional.groupby("measure", sort=False):
        p = format_p_value(group[p_column].iloc[0])
        single = f"region {group['region'].iloc[0]} (p = {p})"
        location = f"{len(group)} regions" if len(group) > 1 else single
        parts.append(f"{name_measure(group)} in {location}")
    return format_list(parts, None)


def describe_graph_methods(result: RegressionData) -> Iterator[str]:
    """Describe the graphs, the measures and their tests."""
    names = result.options.graph_measure_names
    if not names:
        return
    cited = [format_measure(n) + (f" ({_CITATIONS[n]})" if n in _CITATIONS else "") for n in names]
    kind = "partial correlations" if result.options.measure == "partial" else "correlations"
    yield (
        f"Each scan's binary graphs (Rubinov and Sporns, 2010) kept the largest "
        f"{format_densities(result)} of all its {kind}, with any ties at the cut-off and without "
        "negative values."
    )
    yield (
        f"We computed {format_list(cited, None)}, and "
        "averaged each over the densities; pairs of regions without a "
        "path contributed zero."
    )
    if partitioned := [name for name in names if name in ("segregation", "participation")]:
        yield f"The functional networks were the partition for {format_list(partitioned)}."
    yield (
        "Because weaker correlations alone change a graph of fixed density (van den Heuvel et al., "
        "2017), the model for graph measures also adjusted for each scan's mean connectivity, and "
        "was repeated without it."
    )
    table = result.graph_measures
    overall, regional = split_levels(table[table["term"] == table["term"].iloc[0]])
    scopes = [
        format_count(len(rows), noun)
        for rows, noun in ((overall, "global measure"), (regional, "regional value"))
        if len(rows)
    ]
    if result.options.flips:
        yield (
            f"The family-wise error rate was held at {SIGNIFICANCE_LEVEL} across "
            f"{', and separately across '.join(scopes)}, jointly for all tested effects."
        )
