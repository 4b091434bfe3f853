"""The figures of the sparse model: figures 3 to 5 of Desai et al. (2025)."""

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from connectra.reporting.effects import Effect
from connectra.reporting.plotting import charts, graphs
from connectra.reporting.plotting.graphs import MAX_EDGES, Graph
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.plotting.style import GREY, ColorScale, shorten_label, wrap_label
from connectra.reporting.sections.blocks import Figure, select_largest
from connectra.reporting.text.formatting import DASH

PAIR_COLUMNS = ("region_a", "region_b", "region_c", "region_d")
MAX_STABILITY_COLUMNS = 16
MAX_PAIRS = 10
MAX_HUBS = 15
MIN_RELATIVE_CHANGE = 0.05  # a change below this fraction of the largest would be drawn white


def plot_sparse_difference(effect: Effect, edges: pd.DataFrame, regions: Regions) -> Figure:
    """Plot the predicted difference of `edges`, in both spaces on one colour scale."""
    sizes = edges[["delta_z", "delta_r_sparse"]].abs().max(axis=1)
    shown = edges.loc[sizes[sizes > MIN_RELATIVE_CHANGE * sizes.max()].nlargest(MAX_EDGES).index]
    caption = (
        f"The sparse model's prediction ({effect.contrast}), with the other covariates at their "
        "means. These edges are not tests, and the penalty shrinks their differences towards 0. "
        "One entry of the matrix logarithm enters several correlations. The largest differences "
        f"are drawn, at most {MAX_EDGES}."
    )
    widths = 0.7 + 3 * shown["stability"].astype(float).fillna(0.3).to_numpy()
    scale, endpoints = ColorScale("Predicted difference", sizes), regions.get_endpoints(shown)
    panels = []
    for name, title, column in [
        ("logarithm", "Matrix logarithm", "delta_z"),
        ("correlation", "Correlation", "delta_r_sparse"),
    ]:
        values = shown[column].to_numpy()
        graph = Graph(endpoints, values, scale, widths * (values != 0))
        panels.append(graphs.plot_circle(name, title, graph, regions))
    if shown["stability"].notna().any():
        panels[-1].legend_handles[:0] = [
            Line2D([], [], label=f"Stability {value:g}", color=GREY, linewidth=0.7 + 3 * value)
            for value in (0, 0.5, 1)
        ]
        caption += " A thicker edge is more stable: more of the bootstrap refits selected it."
    title = f"Predicted difference for {effect.name}"
    return Figure(f"difference-{effect.name}", title, caption, panels)


def plot_stability(edges: pd.DataFrame, pairs: pd.DataFrame, regions: Regions) -> list[Figure]:
    """Plot the bootstrap selection frequencies of `edges` and `pairs`, if either has any."""
    panels, scale = [], ColorScale("Stability (share of bootstrap refits)", 1, signed=False)
    caption = "Stability is the share of bootstrap refits in which the sparse model kept a link."
    if select_retained_edges(edges)["stability"].gt(0).any():
        panels.append(_plot_covariate_stability(edges, scale))
        caption += (
            f" Covariate and edge: the selected or stable links of significant terms, up to "
            f"{MAX_EDGES} edges and {MAX_STABILITY_COLUMNS} covariates."
        )
    if not pairs.empty and regions.seeds is None:  # the matrix would be mostly unfitted edges
        panels.append(_plot_pair_stability(pairs, scale, regions))
        among = f" among the {MAX_HUBS} leading hub regions" if len(regions) > MAX_HUBS else ""
        caption += (
            f" Edge and edge: each row and column is one edge{among}, grouped by the later of its "
            "two regions; a cell is coloured where the model of the whole sample links the two."
        )
    if not panels:
        return []
    return [Figure("stability", "How stable the selections are", caption, panels)]


def plot_dependence(pairs: pd.DataFrame, regions: Regions) -> Figure:
    """Plot the strongest partial correlations between edges, and the hub regions."""
    strongest = select_largest(pairs, "partial_correlation", MAX_PAIRS)
    values, hubs = strongest["partial_correlation"].to_numpy(), _find_hubs(pairs)
    names = [wrap_label(region) for region in hubs.index]
    endpoints = regions.get_endpoints(strongest, PAIR_COLUMNS).reshape(-1, 2)
    scale = ColorScale("Partial correlation with another edge", values)
    caption = (
        "Two edges depend on each other when a person who is high on one tends to be high (or low) "
        "on the other, after allowing for the covariates and all other edges; the partial "
        "correlation measures this. It describes the cohort, and is no finding about a tested term."
    )
    graph = Graph(endpoints, values.repeat(2), scale)
    panels = [graphs.plot_circle("edges-circle", "Edges of the strongest pairs", graph, regions)]
    if regions.seeds is None:  # a seed would be the hub by construction
        label = "Sum of |partial correlation|"
        panels.insert(0, charts.plot_bars("hubs", "Hub regions", names, hubs, label))
        caption += " A hub is a region whose edges carry much of that dependence."
    return Figure("dependence", "The strongest dependences between edges", caption, panels)


def select_retained_edges(edges: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `edges` that the sparse model selected or that are stable."""
    return edges[(edges["coef"] != 0) | edges["stable"].isin([True])]


def _find_hubs(pairs: pd.DataFrame) -> pd.Series:
    """Return the largest sums of absolute partial correlations over a region's edges, by region."""
    endpoints = pairs.melt("partial_correlation", PAIR_COLUMNS, value_name="region")
    sums = endpoints["partial_correlation"].abs().groupby(endpoints["region"].astype(str)).sum()
    return sums.nlargest(MAX_HUBS)


def _plot_covariate_stability(edges: pd.DataFrame, scale: ColorScale) -> Panel:
    keys = ["region_a", "region_b"]
    stable = select_retained_edges(edges).nlargest(MAX_EDGES * MAX_STABILITY_COLUMNS, "stability")
    rows = pd.MultiIndex.from_frame(stable[keys].drop_duplicates().head(MAX_EDGES))
    maxima = edges.groupby("term", sort=False, observed=True)["stability"].max()
    terms = maxima.index[maxima.index.isin(maxima.nlargest(MAX_STABILITY_COLUMNS).index)]
    subset = edges[edges["region_a"].isin(rows.levels[0]) & edges["region_b"].isin(rows.levels[1])]
    values = subset.pivot(index=keys, columns="term", values="stability").loc[rows, terms]
    labels = [_format_edge_label(*edge) for edge in rows]
    columns = [wrap_label(term) for term in terms]
    title = "Covariate and edge"
    return charts.plot_heat_map("covariates", title, values.to_numpy(float), scale, labels, columns)


def _plot_pair_stability(pairs: pd.DataFrame, scale: ColorScale, regions: Regions) -> Panel:
    hubs = regions.names
    if len(hubs) > MAX_HUBS:
        hubs = hubs[hubs.isin(_find_hubs(pairs).index)]
    rows, columns = np.tril_indices(len(hubs), -1)
    edge_index = np.zeros((len(hubs), len(hubs)), dtype=int)
    edge_index[rows, columns] = edge_index[columns, rows] = np.arange(len(rows))
    pairs = pairs[pairs[list(PAIR_COLUMNS)].isin(list(hubs)).all(axis=1)]
    a, b, c, d = (hubs.get_indexer(pairs[column]) for column in PAIR_COLUMNS)
    matrix = np.zeros((len(rows), len(rows)))
    first, second = edge_index[a, b], edge_index[c, d]
    matrix[first, second] = matrix[second, first] = pairs["stability"]
    return charts.plot_square_matrix("edges", "Edge and edge", matrix, scale, [*hubs[rows]], 230)


def _format_edge_label(region_a: str, region_b: str) -> str:
    separator = " " if len(region_a) + len(region_b) <= 33 else "\n"
    return f"{shorten_label(region_b)} {DASH}{separator}{shorten_label(region_a)}"
