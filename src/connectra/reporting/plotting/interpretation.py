"""The figures of the significant regions and connections, and of the learned graphs."""

import numpy as np
import pandas as pd

from connectra.reporting.atlases import AtlasPart
from connectra.reporting.plotting import charts, graphs, style
from connectra.reporting.plotting.graphs import MAX_EDGES, Graph
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.regions import Regions, compute_block_means
from connectra.reporting.plotting.style import ColorScale, shorten_label, wrap_label
from connectra.reporting.sections.blocks import Figure, select_largest, select_significant
from connectra.reporting.text.formatting import SIGNIFICANCE_LEVEL, format_count, format_p_value
from connectra.reporting.text.targets import VIEW_NAMES, build_wording
from connectra.results.schema.supervised import SupervisedData

MAX_REGIONS = 20
MAX_STRATA = 6
STATISTIC_LABEL = "Association (z-score)"
STRATUM_COLORS = (style.BLUE, style.VERMILION, style.GREEN, style.ORANGE, style.PINK, style.SKY)


def plot_view_shares(result: SupervisedData) -> Figure:
    """Plot each view's share of the final regional model's prediction."""
    shares = 100 * pd.Series(result.findings.view_shares).sort_values(ascending=False)
    labels = [VIEW_NAMES[view].capitalize() for view in shares.index]
    panel = charts.plot_bars("shares", "Share of the prediction", labels, shares, "Percent")
    caption = (
        "A view is one description of a scan that BrainGNN reads. Its share is its part of the "
        "variance of the final model's input layer, on scans that it was not trained on. Views "
        "overlap, so a share describes the model and is no test."
    )
    if "amplitude" in shares:
        caption += " Relative amplitude can also carry motion or scanner differences."
    return Figure("views", "What BrainGNN used", caption, [panel])


def plot_significant_regions(part: AtlasPart, regions: Regions) -> Figure:
    """Plot the significant regions: as a chart, on the brain and by functional network."""
    significant = part.select_significant_regions()
    shown = significant.head(MAX_REGIONS)
    labels = [wrap_label(region) for region in shown["region"]]
    panels = [charts.plot_bars("chart", "Strongest", labels, shown["statistic"], STATISTIC_LABEL)]
    statistics = significant.set_index("region")["statistic"].reindex(regions.names, fill_value=0)
    if regions.in_mni:
        scale = ColorScale(STATISTIC_LABEL, statistics, signed=False)
        panels.append(graphs.plot_brain_regions(statistics.to_numpy(), scale, regions))
    if regions.networks:
        shares = (statistics > 0).groupby(regions.network_codes).mean().nlargest(MAX_REGIONS)
        labels, xlabel = [wrap_label(regions.networks[i]) for i in shares.index], "Significant (%)"
        panels.append(charts.plot_bars("networks", "By network", labels, 100 * shares, xlabel))
    caption = (
        f"{format_count(len(significant), 'region')} passed the family-wise correction; the chart "
        f"shows at most {MAX_REGIONS}. The z-score compares a region's association with the "
        "target, in its strongest view, with that under permutation."
    )
    return Figure("regions", part.qualify_text("Significant regions"), caption, panels)


def plot_stratum_means(part: AtlasPart, regions: Regions) -> Figure:
    """Plot the mean learned graph and the mean correlation matrix of each class or half."""
    wording = build_wording(part.result)
    names = [shorten_label(name, 20) for name in wording.stratum_names[:MAX_STRATA]]
    keys = wording.stratum_suffixes if len(names) == 2 else range(1, len(names) + 1)
    panels = []
    for kind, title, label in [
        ("graph", "Learned graph", "Mean weight"),
        ("correlation", "Correlation", "Mean correlation"),
    ]:
        stored = np.asarray(part.get_array("details/class_means", kind))
        means = [regions.reorder_matrix(matrix) for matrix in stored[:MAX_STRATA]]
        # The 99.5th percentile keeps a few extreme cells from compressing the scale.
        scale = ColorScale(label, np.nanquantile(np.abs(means), 0.995), kind == "correlation")
        items = [(*item, scale) for item in zip(map(str, keys), names, means, strict=True)]
        if len(means) == 2:
            difference = means[1] - means[0]
            limit = np.nanquantile(np.abs(difference), 0.995)
            scale = ColorScale(f"{names[1]} minus {names[0]}", limit)
            items.append(("difference", "difference", difference, scale))
        panels += [
            charts.plot_region_matrix(f"{kind}-{key}", f"{title}: {name}", matrix, scale, regions)
            for key, name, matrix, scale in items
        ]
    halves = "" if wording.classes else f" Low and high are the two halves of {wording.column}."
    caption = (
        "BrainGNN learns a directed graph for each scan: a cell is the weight of the input that "
        "the row's region receives from the column's. The means are taken over held-out scans, and "
        f"those of the ordinary correlations follow for comparison.{halves} They are descriptive: "
        "no cell is tested here. The most extreme 0.5% of cells take the colours at the ends of "
        "the scales."
    )
    title = part.qualify_text("Learned graphs beside plain correlation")
    return Figure("graphs", title, caption, panels)


def plot_significant_edges(part: AtlasPart, regions: Regions) -> Figure:
    """Plot the most significant connections, and their share in each pair of networks."""
    edges, wording = part.select_rows("graph_edges"), build_wording(part.result)
    significant = select_significant(edges).query("source != target")
    ranked = select_largest(significant, "t", 2 * MAX_EDGES)
    # A symmetric view gives both directions one statistic, and a pair is drawn once.
    pairs = pd.DataFrame(np.sort(ranked[["source", "target"]].to_numpy(str), axis=1))
    ranked = ranked[~pairs.duplicated().to_numpy()].head(MAX_EDGES)
    scale = ColorScale("t statistic", ranked["t"])
    endpoints = regions.get_endpoints(ranked, ("source", "target"))
    graph = Graph(endpoints, ranked["t"].to_numpy(), scale)
    panels = graphs.plot_graph("Most significant connections", graph, regions)
    if regions.networks:
        panels.append(plot_significant_shares(edges["p_fwer"].to_numpy(), regions))
    direction = "The sign is that of the class that differs most from the rest."
    if len(names := wording.stratum_names) == 2:
        direction = f"Red connections are stronger in {names[1]} and blue ones in {names[0]}."
    caption = (
        f"{format_count(len(significant), 'directed connection')} between two regions passed the "
        f"family-wise correction; the graph shows at most {MAX_EDGES} pairs, and the table gives "
        f"directions. {direction}"
    )
    return Figure(
        "graph-differences", part.qualify_text("Significant connections"), caption, panels
    )


def plot_significant_shares(p: np.ndarray, regions: Regions) -> Panel:
    """Plot the percentage of significant `p`, shape (K * K,), per pair of functional networks."""
    is_significant = regions.reorder_matrix(p.reshape(len(regions), -1) <= SIGNIFICANCE_LEVEL)
    shares = 100 * compute_block_means(is_significant, regions.network_codes)
    scale = ColorScale("Significant edges (%)", shares, signed=False)
    return charts.plot_network_matrix("networks", "By network", shares, scale, regions)


def plot_sparsity(result: SupervisedData) -> Figure:
    """Plot the distribution of the held-out graphs' sparsity in each class or half."""
    scans, wording = result.arrays["connectivity"], build_wording(result)
    if not wording.classes:
        panel = Panel("sparsity", "Graph sparsity", xlabel=shorten_label(wording.column, 24))
        charts.draw_points(panel, scans["observed"], scans["sparsity"])
        panel.axes.set_ylabel("Sparsity of a scan's graph")
    else:
        panel = Panel("sparsity", "Graph sparsity", xlabel="Sparsity of a scan's graph")
        panel.axes.set_ylabel("Scans (%)")
        bins = np.histogram_bin_edges(scans["sparsity"], "sturges")
        labels = [0, 1] if len(wording.classes) == 2 else wording.classes
        for label, name, color in zip(labels, wording.stratum_names, STRATUM_COLORS, strict=False):
            values = scans["sparsity"][scans["label"] == label]
            charts.draw_histogram(panel, values, bins, shorten_label(name, 24), color)
    panel.axes.locator_params(nbins=4)
    caption = (
        "A graph is sparse when each region receives input from few others, and 0 means equal "
        f"input from all. For the association of sparsity with {wording.column}, p = "
        f"{format_p_value(result.findings.sparsity_p)}."
    )
    return Figure("sparsity", "How sparse the learned graphs are", caption, [panel])
