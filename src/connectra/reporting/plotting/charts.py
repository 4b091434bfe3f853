"""Heat maps and charts with one labelled row per item, whose labels never overlap."""

import numpy as np
from numpy.typing import ArrayLike

from connectra.reporting.plotting import style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.regions import Regions, compute_block_means
from connectra.reporting.plotting.style import ColorScale, get_label_height, wrap_label

MATRIX_SIDE = 176.0  # points
MAX_LABELLED_ROWS = 24
MAX_MATRIX_SIZE = 400


def create_row_chart(
    name: str, title: str, labels: list[str], xlabel: str, min_row_height: float = 0
) -> Panel:
    """Create an empty chart whose rows, from the top, have the y coordinates 0, 1, ..."""
    height = len(labels) * max(min_row_height, 1.35 * get_label_height(labels))
    ylim, longest = (len(labels) - 0.5, -0.5), max(map(len, labels))
    panel = Panel(name, title, (max(136, 212 - 4.3 * longest), height), xlabel=xlabel, ylim=ylim)
    panel.axes.set_yticks(range(len(labels)), labels)
    panel.axes.tick_params("y", length=0)
    panel.axes.locator_params("x", nbins=4)
    panel.axes.grid(axis="x")
    panel.axes.spines["left"].set_visible(False)
    return panel


def plot_bars(name: str, title: str, labels: list[str], values: ArrayLike, xlabel: str) -> Panel:
    """Plot one horizontal bar per label, coloured by sign if any value is negative."""
    values = np.asarray(values, dtype=float)
    panel = create_row_chart(name, title, labels, xlabel)
    colors = np.where(values > 0, style.VERMILION, style.BLUE) if values.min() < 0 else [style.GREY]
    panel.axes.hlines(range(len(values)), 0, values, list(colors), linewidth=6)
    panel.axes.set_xlim(1.05 * values.min(initial=0), 1.05 * values.max(initial=0) or None)
    return panel


def draw_histogram(
    panel: Panel, values: np.ndarray, bins: np.ndarray, label: str, color: str
) -> None:
    """Draw the percentage of `values` in each of `bins` as a step line with a legend entry."""
    percentages = 100 * np.histogram(values, bins)[0] / len(values)
    steps = panel.axes.stairs(percentages, bins, color=color, linewidth=1.2, label=label)
    panel.legend_handles.append(steps)


def draw_points(panel: Panel, x: ArrayLike, y: ArrayLike) -> None:
    """Draw one small translucent point per scan."""
    panel.axes.plot(x, y, "o", color=style.BLUE, markersize=2.4, markeredgewidth=0, alpha=0.5)


def plot_heat_map(
    name: str,
    title: str,
    values: np.ndarray,
    scale: ColorScale,
    rows: list[str],
    columns: list[str],
) -> Panel:
    """Plot a small matrix with a label for every row and column."""
    width = max(136, len(columns) * (get_label_height(columns) + 3))
    panel = Panel(name, title, (width, len(rows) * (get_label_height(rows) + 2)), scale)
    _draw_matrix(panel, values, scale, values.shape)
    _draw_dividers(panel, np.arange(1, len(rows)), np.arange(1, len(columns)), "white")
    panel.axes.set_yticks(range(len(rows)), rows)
    _label_columns(panel, np.arange(len(columns)), columns)
    return panel


def plot_square_matrix(
    name: str,
    title: str,
    matrix: np.ndarray,
    scale: ColorScale,
    labels: list[str],
    side: float = MATRIX_SIDE,
    rows: np.ndarray | None = None,
    row_labels: list[str] | None = None,
) -> Panel:
    """Plot a square matrix at least `side` points wide, with one item of `labels` per row.

    Consecutive equal labels form a block that is labelled once. Labels that would overlap are
    omitted. If the indices `rows` are given, only those rows are drawn, with their items of
    `row_labels` (by default `labels`).
    """
    size = len(matrix)
    row_labels = labels if rows is None else [(row_labels or labels)[row] for row in rows]
    width, starts, positions, names = _layout_labels(labels, side)
    height, row_starts, *row_ticks = _layout_labels(row_labels, width * len(row_labels) / size)
    if rows is not None:
        matrix = matrix[rows]
    elif size > MAX_MATRIX_SIZE:
        matrix = compute_block_means(matrix, np.arange(size) * MAX_MATRIX_SIZE // size)
    panel = Panel(name, title, (width, height), scale, box_aspect=1 if rows is None else None)
    _draw_matrix(panel, matrix, scale, (len(row_labels), size))
    if len(starts) < size:
        _draw_dividers(panel, row_starts[1:], starts[1:], style.GREY)
    panel.axes.set_yticks(*row_ticks)
    _label_columns(panel, positions, names)
    return panel


def _layout_labels(
    labels: list[str], side: float
) -> tuple[float, np.ndarray, np.ndarray, list[str]]:
    """Return an axis's length (at least `side`), its blocks' starts, and its ticks and labels."""
    size = len(labels)
    starts = np.flatnonzero([True, *(np.array(labels[1:]) != np.array(labels[:-1]))])
    centers = (starts + np.append(starts[1:], size) - 1) / 2
    names = [wrap_label(labels[start]) for start in starts.tolist()]
    spacing = get_label_height(names) + (1 if len(names) <= MAX_LABELLED_ROWS else 8)
    if len(names) <= MAX_LABELLED_ROWS:
        side = max(side, spacing * len(names))
    shown = [0]
    for index, center in enumerate(centers):
        if (center - centers[shown[-1]]) * side / size >= spacing - 1e-6:
            shown.append(index)
    return side, starts, centers[shown], [names[index] for index in shown]


def plot_region_matrix(
    name: str, title: str, matrix: np.ndarray, scale: ColorScale, regions: Regions
) -> Panel:
    """Plot a (K, K) matrix in display order, labelled by functional network if K is large.

    If `regions` has seeds, only their rows are drawn.
    """
    labels, rows = list(regions.names), regions.seeds
    if regions.networks and len(regions) > MAX_LABELLED_ROWS:
        labels = [regions.networks[code] for code in regions.network_codes]
    is_named = rows is not None and len(rows) <= MAX_LABELLED_ROWS
    row_labels = list(regions.names) if is_named else labels
    return plot_square_matrix(name, title, matrix, scale, labels, rows=rows, row_labels=row_labels)


def plot_network_matrix(
    name: str, title: str, matrix: np.ndarray, scale: ColorScale, regions: Regions
) -> Panel:
    """Plot a matrix with a column per functional network, and a row unless it lacks the seeds."""
    rows = None if regions.seeds is None else np.unique(regions.network_codes[regions.seeds])
    side = np.clip(24 * len(matrix), 96, MATRIX_SIDE)
    return plot_square_matrix(name, title, matrix, scale, regions.networks, side, rows)


def _draw_matrix(
    panel: Panel, values: np.ndarray, scale: ColorScale, shape: tuple[int, ...]
) -> None:
    """Draw `values` over `shape` rows and columns of data coordinates."""
    extent = (-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5)
    panel.axes.imshow(values, scale.cmap, scale.norm, aspect="auto", extent=extent)
    panel.axes.set_autoscale_on(False)
    panel.axes.tick_params(length=0)
    panel.axes.spines[:].set(visible=True, color=style.LIGHT_GREY)


def _label_columns(panel: Panel, positions: np.ndarray, labels: list[str]) -> None:
    """Set the ticks of the x axis. Their `labels` are rotated if they could overlap."""
    is_rotated = len(labels) > 1 and max(map(len, labels)) > 1
    panel.axes.set_xticks(positions, labels, rotation=90 if is_rotated else 0)


def _draw_dividers(panel: Panel, rows: np.ndarray, columns: np.ndarray, color: str) -> None:
    panel.axes.hlines(rows - 0.5, *panel.axes.get_xlim(), colors=color, linewidth=0.4)
    panel.axes.vlines(columns - 0.5, *panel.axes.get_ylim(), colors=color, linewidth=0.4)
