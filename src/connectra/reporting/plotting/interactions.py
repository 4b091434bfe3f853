"""The figure of an interaction: one line per group along time, or along another variable."""

import pandas as pd

from connectra.reporting.plotting.scans import format_finding
from connectra.reporting.plotting.trajectories import (
    GROUP_COLORS,
    describe_person_lines,
    plot_trajectories,
)
from connectra.reporting.sections.blocks import Figure
from connectra.reporting.text.formatting import format_p_value

MAX_PANELS_PER_FINDING = 6


def plot_interaction(scans: pd.DataFrame, name: str, p: float, ylabel: str) -> Figure:
    """Plot the rows of details/interaction_values for the term `name`, whose p-value is `p`."""
    panels, tables, first = [], [], scans.iloc[0]
    for family, finding in scans.groupby("family", sort=False):
        # Groups beyond the number of colours continue in another panel.
        pages = pd.factorize(finding["group"])[0] // len(GROUP_COLORS)
        parts = finding.groupby([finding["facet"].astype(object).fillna(""), pages], sort=False)
        shared = None
        for number, ((facet, _), rows) in enumerate(list(parts)[:MAX_PANELS_PER_FINDING], 1):
            title = format_finding(str(family), rows) + (f", {facet}" if facet else "")
            if family != "mean":
                title = f"Selected {str(family).replace('_', ' ')}: {title}"
            stem = f"{str(family).replace('_', '-')}-{number}"
            panel = plot_trajectories(
                stem, title, rows, first["variable"], ylabel, first["is_curve"]
            )
            if parts.ngroups > 1:
                shared = shared or (finding["adjusted_r"].min(), finding["adjusted_r"].max())
                panel.axes.update_datalim([(rows["value"].iloc[0], y) for y in shared])
            panels.append(panel)
            tables.append(rows)
    trend = "a group's least-squares trend"
    if first["is_curve"] or pd.notna(first["level"]):
        trend = "drawn through a group's means"
    caption = (
        "One point per scan, after the terms outside the interaction are regressed out. A thick "
        f"line is {trend}.{describe_person_lines(tables)} The figure is a description, not a test"
    )
    caption += "." if pd.isna(p) else f"; the interaction has an omnibus p of {format_p_value(p)}."
    if scans["family"].nunique() > 1:
        caption += (
            " A selected edge or network pair is the most significant of all, so it tends to "
            "overstate the interaction."
        )
    if parts.ngroups > MAX_PANELS_PER_FINDING:
        caption += f" Only the first {MAX_PANELS_PER_FINDING} of {parts.ngroups} panels are drawn."
    return Figure(f"interaction-{name}", f"The interaction {name}", caption, panels)
