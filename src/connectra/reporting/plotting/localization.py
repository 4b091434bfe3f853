"""The figures of group means, and of significant network pairs, regions, edges and clusters."""

import numpy as np
import pandas as pd

from connectra.reporting.effects import Effect
from connectra.reporting.plotting import charts, graphs
from connectra.reporting.plotting.graphs import MAX_EDGES, Graph
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.plotting.style import ColorScale, shorten_label
from connectra.reporting.sections.blocks import Figure, select_largest
from connectra.reporting.text.formatting import format_count, slugify_name
from connectra.results.schema.regression import RegressionData

DIFFERENCE_LABEL = "Adjusted difference in {}"
COLORS_SENTENCE = "Red is a positive difference in {} and blue a negative one"

EffectRows = dict[Effect, pd.DataFrame]


def plot_group_means(result: RegressionData, regions: Regions) -> Figure:
    """Plot the mean correlation matrix of each group, or of all scans if there are no groups."""
    means = result.arrays["details/group_means"]
    matrices = [regions.reorder_matrix(matrix) for matrix in means["correlation"]]
    scale, panels = ColorScale(f"Mean {result.measure_name}", matrices), []
    for index, matrix in enumerate(matrices):
        name = shorten_label(means["groups"][index], 24)
        if column := result.findings.group_column:
            name = f"{shorten_label(column, 24)} = {name}"
        title = f"{name} ({format_count(means['counts'][index], 'scan')})"
        panels.append(
            charts.plot_region_matrix(f"group-{index + 1}", title, matrix, scale, regions)
        )
    caption = (
        f"The mean of the scans' {result.measure_name}s, without adjustment. It is a description, "
        f"not a test.{_describe_seed_rows(regions)}"
    )
    return Figure("group-means", f"Mean {result.measure_name} matrices", caption, panels)


def plot_network_pairs(pairs: EffectRows, regions: Regions, quantity: str) -> Figure:
    """Plot the differences of the significant `pairs` of functional networks of each effect."""
    networks, panels = pd.Index(regions.networks), []
    scale = _build_shared_scale(DIFFERENCE_LABEL.format(quantity), pairs, "estimate")
    for index, (effect, rows) in enumerate(pairs.items()):
        matrix = np.full((len(networks), len(networks)), np.nan)
        a, b = networks.get_indexer(rows["network_a"]), networks.get_indexer(rows["network_b"])
        matrix[a, b] = matrix[b, a] = rows["estimate"]
        name = _name_panel(index, effect)
        panels.append(charts.plot_network_matrix(name, effect.name, matrix, scale, regions))
    caption = f"{COLORS_SENTENCE.format(quantity)}. Grey pairs are not significant."
    caption += _describe_seed_rows(regions)
    return Figure("network-pairs", "Significant pairs of functional networks", caption, panels)


def plot_regions(significant: EffectRows, regions: Regions) -> Figure:
    """Plot the `significant` regions of each effect on a glass brain."""
    scale, panels = _build_shared_scale("Statistic", significant, "statistic", signed=False), []
    for index, (effect, rows) in enumerate(significant.items()):
        values = rows.set_index("region")["statistic"].reindex(regions.names, fill_value=0.0)
        name = _name_panel(index, effect)
        panels.append(
            graphs.plot_brain_regions(values.to_numpy(), scale, regions, name, effect.name)
        )
    caption = "Only significant regions are drawn. A larger, darker one has the larger statistic."
    return Figure("regions", "Significant regions", caption, panels)


def plot_edges(effect: Effect, edges: pd.DataFrame, regions: Regions, quantity: str) -> Figure:
    """Plot the significant `edges` of one effect as a graph, and as a matrix if there are many."""
    shown = select_largest(edges, "t", MAX_EDGES)
    scale = ColorScale(DIFFERENCE_LABEL.format(quantity), edges["estimate"])
    caption = f"{COLORS_SENTENCE.format(quantity)} ({effect.contrast})."
    title, panels = format_count(len(edges), "significant edge"), []
    if len(edges) > MAX_EDGES:
        matrix = regions.build_matrix(edges, "estimate")
        panels.append(charts.plot_region_matrix("matrix", title, matrix, scale, regions))
        title = f"The {MAX_EDGES} most significant"
        caption += f" Grey cells are not significant.{_describe_seed_rows(regions)}"
    if effect.kind == "curve":
        caption += " The test is of the whole curve, which can bend between those two values."
    graph = Graph(regions.get_endpoints(shown), shown["estimate"].to_numpy(), scale)
    panels += graphs.plot_graph(title, graph, regions)
    return Figure(f"edges-{effect.name}", f"Edges associated with {effect.name}", caption, panels)


def plot_clusters(edges: EffectRows, regions: Regions, quantity: str) -> Figure:
    """Plot the `edges` in the significant clusters of each effect."""
    scale, panels = _build_shared_scale(DIFFERENCE_LABEL.format(quantity), edges, "estimate"), []
    for index, (effect, rows) in enumerate(edges.items()):
        name, matrix = _name_panel(index, effect), regions.build_matrix(rows, "estimate")
        panels.append(charts.plot_region_matrix(name, effect.name, matrix, scale, regions))
    caption = (
        f"{COLORS_SENTENCE.format(quantity)}. Grey cells are in no significant cluster. A coloured "
        f"edge need not be significant on its own.{_describe_seed_rows(regions)}"
    )
    return Figure("clusters", "The edges of significant clusters", caption, panels)


def _describe_seed_rows(regions: Regions) -> str:
    return "" if regions.seeds is None else " The rows are the seed's; no other edge was tested."


def _build_shared_scale(
    label: str, rows: EffectRows, column: str, signed: bool = True
) -> ColorScale:
    return ColorScale(label, np.concatenate([table[column] for table in rows.values()]), signed)


def _name_panel(index: int, effect: Effect) -> str:
    return slugify_name(f"{index + 1}-{effect.name}")
