"""The figures that show each scan's value for the top findings of a regression."""

import numpy as np
import pandas as pd

from connectra.reporting.effects import Effect
from connectra.reporting.plotting import charts, style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.style import shorten_label, wrap_label
from connectra.reporting.plotting.trajectories import (
    GOLDEN_RATIO,
    describe_person_lines,
    find_joined_scans,
    plot_trajectories,
)
from connectra.reporting.sections.blocks import Figure
from connectra.reporting.text.formatting import DASH
from connectra.results.schema.regression import RegressionData

MAX_PANELS = 2
FAMILY_TITLES = {
    "mean": "Mean connectivity",
    "network_pair": "The most significant pair of functional networks",
    "edge": "The most significant edge",
}


def plot_scan_values(result: RegressionData, effects: list[Effect], family: str) -> list[Figure]:
    """Plot the most significant findings of `effects` in `family`, at most one per term."""
    table = result.tables["details/subject_values"]
    table, panels, joined = table[table["family"] == family], [], []
    label = f"Adjusted {result.measure_name}"
    by_key = {effect.key: effect for effect in effects}
    by_term: dict[str, Effect] = {}  # A factor's panel shows all of its levels.
    for key in table["term"].unique():  # The table is sorted by p-value.
        if key in by_key:
            by_term.setdefault(by_key[key].term, by_key[key])
    for number, effect in enumerate(list(by_term.values())[:MAX_PANELS], 1):
        scans = table[table["term"] == effect.key]
        name, title = f"effect-{number}", format_finding(family, scans)
        if conditions := effect.spec.format_conditions():
            title += f", {conditions}"
        if "person" in scans and find_joined_scans(scans["value"], scans["person"]).any():
            is_curve = effect.kind == "curve"
            panels.append(plot_trajectories(name, title, scans, effect.variable, label, is_curve))
            joined.append(scans)
        else:
            plot = _plot_levels if effect.kind == "levels" else _plot_trend
            panels.append(plot(name, title, scans, effect, label))
    if not panels:
        return []
    caption = (
        "One point per scan, after the model's other terms are regressed out. A black line "
        f"marks the means or the least-squares trend.{describe_person_lines(joined)}"
    )
    if family != "mean":
        caption += " Selecting the most significant finding tends to overstate its size."
    return [Figure(f"scans-{family}", f"{FAMILY_TITLES[family]}, scan by scan", caption, panels)]


def format_finding(family: str, scans: pd.DataFrame) -> str:
    """Return the name of the member of `family` whose values `scans` has."""
    if family == "mean":
        return FAMILY_TITLES[family]
    columns = ["name_b", "name_a"] if family == "edge" else ["name_a", "name_b"]
    return f" {DASH} ".join(shorten_label(name, 26) for name in scans[columns].iloc[0])


def _plot_levels(name: str, title: str, scans: pd.DataFrame, effect: Effect, label: str) -> Panel:
    codes, levels = pd.factorize(scans["level"], sort=True)
    labels, row_height = [wrap_label(level) for level in levels], max(14, 110 / len(levels))
    xlabel = f"{label}, by {shorten_label(effect.variable, 24)}"
    panel = charts.create_row_chart(name, title, labels, xlabel, row_height)
    offsets = 0.6 * (np.arange(len(scans)) * GOLDEN_RATIO % 1 - 0.5)
    charts.draw_points(panel, scans["adjusted_r"], codes + offsets)
    means, rows = scans["adjusted_r"].groupby(codes).mean(), np.arange(len(levels))
    panel.axes.vlines(means, rows - 0.42, rows + 0.42, style.TEXT_COLOR, zorder=3)
    return panel


def _plot_trend(name: str, title: str, scans: pd.DataFrame, effect: Effect, label: str) -> Panel:
    panel = Panel(name, title, (178, 120), xlabel=wrap_label(effect.variable), ylabel=label)
    x, y = scans["value"].to_numpy(), scans["adjusted_r"].to_numpy()
    charts.draw_points(panel, x, y)
    if effect.kind == "slope":
        line = np.polynomial.Polynomial.fit(x, y, 1)
        panel.axes.plot(*line.linspace(2), color=style.TEXT_COLOR)
    return panel
