"""The figure of the differences in graph measures, with and without mean connectivity."""

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from connectra.reporting.effects import Effect
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.style import BLUE, GREY, REFERENCE_LINE, shorten_label
from connectra.reporting.sections.blocks import Figure, select_largest
from connectra.reporting.text.formatting import SIGNIFICANCE_LEVEL, slugify_name
from connectra.reporting.text.graph_measures import format_measure, split_levels

MAX_REGIONAL_ROWS = 8
_ROW_HEIGHT = 22  # points
# The prefix of each model's columns, and its label, colour and vertical offset.
_MODELS = (("", "Given mean connectivity", BLUE, -0.17), ("unadjusted_", "Unadjusted", GREY, 0.17))


def plot_graph_measures(tests: dict[Effect, pd.DataFrame]) -> Figure:
    """Plot each effect's global measures and its strongest regional ones.

    The rows of `tests` are those of graph_measures.tsv, with each value's `sd` over the scans.
    """
    panels = []
    for index, (effect, rows) in enumerate(tests.items()):
        overall, regional = split_levels(rows[rows["sd"] > 0])
        if len(regional) > MAX_REGIONAL_ROWS:
            p = regional[["p_fwer", "unadjusted_p_fwer"]].min(axis=1)
            regional = select_largest(regional[p <= SIGNIFICANCE_LEVEL], "t", MAX_REGIONAL_ROWS)
        for level, shown in (("Global", overall), ("Regional", regional)):
            if len(shown):
                name = slugify_name(f"{index + 1}-{level}-{effect.name}")
                panels.append(_plot_intervals(name, f"{level}: {effect.name}", shown))
    caption = (
        "Differences with 95% confidence intervals, in standard deviations (SD) of the measure "
        "over all scans. A filled point is significant after correction; the intervals are not "
        f"corrected. Of more than {MAX_REGIONAL_ROWS} regional values, only the strongest that are "
        "significant in either model are drawn, and that selection overstates their differences."
    )
    return Figure("graph-measures", "Differences in graph measures", caption, panels)


def _plot_intervals(name: str, title: str, rows: pd.DataFrame) -> Panel:
    panel = Panel(name, title, (150, _ROW_HEIGHT * len(rows) + 6), xlabel="Difference (SD)")
    axes, positions = panel.axes, np.arange(len(rows))
    axes.axvline(0, **REFERENCE_LINE)
    for prefix, label, color, offset in _MODELS:
        low, estimate, high = (
            rows[prefix + column] / rows["sd"] for column in ("ci_low", "estimate", "ci_high")
        )
        fills = np.where(rows[f"{prefix}p_fwer"] <= SIGNIFICANCE_LEVEL, color, "white").tolist()
        axes.hlines(positions + offset, low, high, color=color, linewidth=1)
        axes.scatter(estimate, positions + offset, 16, fills, edgecolors=color, lw=0.9, zorder=3)
        panel.legend_handles.append(Line2D([], [], color=color, label=label))
    labels = [
        format_measure(measure).capitalize()
        + ("" if pd.isna(region) else f"\n{shorten_label(region, 26)}")
        for measure, region in zip(rows["measure"], rows["region"], strict=True)
    ]
    axes.set_yticks(positions, labels)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return panel
