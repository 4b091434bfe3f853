"""Panels of single scans along a variable, with lines that join each person's scans."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from connectra.reporting.plotting import style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.style import shorten_label, wrap_label

GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread points evenly, without random numbers
GROUP_COLORS = (style.BLUE, style.VERMILION, style.GREEN, style.PINK, style.ORANGE, style.SKY)
GROUP_MARKERS = "osD^vP"
MAX_DRAWN_PERSONS = 120  # per panel
MAX_MEANS = 8  # along a numeric variable


def find_joined_scans(x: pd.Series, persons: pd.Series | None) -> pd.Series:
    """Return whether each scan's person has scans at several values of `x`."""
    if persons is None or persons.isna().all():
        return pd.Series(False, x.index)
    return x.groupby(persons).transform("nunique") > 1


def draw_person_lines(
    panel: Panel, x: pd.Series, y: pd.Series, persons: pd.Series | None, color: str
) -> None:
    """Join the scans of up to `MAX_DRAWN_PERSONS`, through their mean `y` at each value of `x`."""
    is_joined = find_joined_scans(x, persons)
    if persons is None or not is_joined.any():
        return
    persons = persons[is_joined]
    persons = persons[_select_units(persons, MAX_DRAWN_PERSONS)]
    means = y[persons.index].groupby([persons, x[persons.index]]).mean()
    codes, positions = (means.index.get_level_values(i).to_numpy(float) for i in (0, 1))
    # One path with gaps is a fraction of the size of one path per person.
    gaps = np.flatnonzero(np.diff(codes)) + 1
    points = np.insert(np.column_stack([positions, means]), gaps, np.nan, axis=0)
    panel.axes.plot(*points.T, color=color, linewidth=0.4, alpha=0.3, zorder=1)


def plot_trajectories(
    name: str, title: str, scans: pd.DataFrame, variable: str, ylabel: str, is_curve: bool = False
) -> Panel:
    """Plot `adjusted_r` of `scans` against `value`, in one colour per `group` if there is one."""
    panel = Panel(name, title, (178, 130), xlabel=wrap_label(variable), ylabel=ylabel)
    groups = list(scans.groupby("group", sort=False)) if "group" in scans else [("", scans)]
    levels = scans.groupby("value")["level"].first().dropna()
    limit, spacing = MAX_DRAWN_PERSONS // len(groups), 0.5 / len(groups) if len(levels) else 0.0
    units = scans["person"].fillna(pd.Series(range(len(scans)), scans.index))
    jitter = pd.Series(
        spacing * 0.6 * (pd.factorize(units)[0] * GOLDEN_RATIO % 1 - 0.5), scans.index
    )
    # In a crossover, a person changes group, so that the lines belong to none.
    is_crossover = not any(find_joined_scans(g["value"], g["person"]).any() for _, g in groups)
    is_crossover &= find_joined_scans(scans["value"], scans["person"]).any()
    shared, points = _select_units(units, MAX_DRAWN_PERSONS), []
    for index, (label, rows) in enumerate(groups):
        color, y = GROUP_COLORS[index], rows["adjusted_r"]
        x = rows["value"] + spacing * (index - (len(groups) - 1) / 2)
        is_drawn = shared[rows.index] if is_crossover else _select_units(units[rows.index], limit)
        drawn = rows.assign(value=x + jitter[rows.index])[is_drawn]
        marks = {"color": color, "markersize": 2.2, "markeredgewidth": 0, "alpha": 0.45}
        panel.axes.plot(drawn["value"], drawn["adjusted_r"], "o", **marks)
        draw_person_lines(panel, drawn["value"], drawn["adjusted_r"], drawn["person"], color)
        points.append(drawn)
        trend: dict[str, Any] = {
            "color": color if label else style.TEXT_COLOR,
            "marker": GROUP_MARKERS[index],
        }
        is_discrete = len(levels) > 0 or x.nunique() <= MAX_MEANS
        _draw_trend(panel, x, y, trend, levels.empty and not is_curve, is_discrete)
        if label:
            panel.legend_handles.append(Line2D([], [], label=shorten_label(str(label)), **trend))
    if is_crossover:
        drawn = pd.concat(points)
        draw_person_lines(panel, drawn["value"], drawn["adjusted_r"], drawn["person"], style.GREY)
    if len(levels):
        labels = [shorten_label(level, 24) for level in levels]
        is_rotated = len(labels) * max(map(len, labels)) > 36
        panel.axes.set_xticks(levels.index, labels, rotation=90 if is_rotated else 0)
        panel.axes.set_xlim(levels.index[0] - 0.45, levels.index[-1] + 0.45)
    return panel


def describe_person_lines(tables: list[pd.DataFrame]) -> str:
    """Return the sentences of a caption on the lines and the omissions in panels of `tables`."""
    text = ""
    if any(find_joined_scans(scans["value"], scans["person"]).any() for scans in tables):
        text = " A thin line joins one person's scans."
    for scans in tables:
        groups = scans.groupby(scans.get("group", scans["term"]))["person"]
        counts = groups.nunique() if scans["person"].notna().any() else groups.size()
        if counts.max() > MAX_DRAWN_PERSONS // len(counts):
            return (
                f"{text} A panel shows the scans of up to {MAX_DRAWN_PERSONS} people, chosen "
                "without regard to their values; means and trends are of all scans."
            )
    return text


def _select_units(units: pd.Series, limit: int) -> pd.Series:
    """Return the mask of the rows of up to `limit` evenly spaced distinct `units`."""
    codes, distinct = pd.factorize(units)
    return pd.Series(codes, units.index).isin(np.linspace(0, len(distinct) - 1, limit).round())


def _draw_trend(
    panel: Panel, x: pd.Series, y: pd.Series, trend: dict, has_slope: bool, is_discrete: bool
) -> None:
    """Draw the least-squares line if `has_slope`, or else a line through the (binned) means."""
    line = {"linewidth": 1.6, "zorder": 3, "markersize": 4.5, "markeredgecolor": "white", **trend}
    if has_slope and x.nunique() > 1:
        panel.axes.plot(*np.polynomial.Polynomial.fit(x, y, 1).linspace(2), **line | {"marker": ""})
        line["linestyle"] = "none"
    if is_discrete or not has_slope:
        bins = x if is_discrete else pd.cut(x, MAX_MEANS, labels=False)
        panel.axes.plot(x.groupby(bins).mean(), y.groupby(bins).mean(), **line)
