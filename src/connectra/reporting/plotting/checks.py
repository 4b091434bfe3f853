"""The figures that check a regression: head motion and the residuals."""

import numpy as np
import pandas as pd

from connectra.reporting.plotting import charts, style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.trajectories import MAX_DRAWN_PERSONS, draw_person_lines
from connectra.reporting.sections.blocks import Figure

NORMAL_QUANTILE = 1.96  # of a two-sided test at 0.05


def plot_motion(motion: dict[str, np.ndarray], column: str, measure: str) -> Figure:
    """Plot the association of connectivity with the motion `column`, given the model's terms."""
    label, threshold = style.wrap_label(column), NORMAL_QUANTILE * float(motion["null_sd"])
    edges = Panel("edges", "Each edge's correlation with motion")
    edges.axes.set(xlabel="Correlation with the rank of motion", ylabel="Edges (%)")
    limit = max(np.abs([motion["before"], motion["after"]]).max(), 1.5 * threshold)
    shares = {}
    for key, color in (("before", style.ORANGE), ("after", style.BLUE)):
        bins = np.linspace(-limit, limit, 42)
        charts.draw_histogram(edges, motion[key], bins, f"{key.capitalize()} adjustment", color)
        shares[key] = np.mean(np.abs(motion[key]) > threshold)
    for position in (-threshold, threshold):
        edges.axes.axvline(position, **style.REFERENCE_LINE)

    scans = Panel("scans", "Mean connectivity after adjustment")
    scans.axes.set(xlabel=label, ylabel=f"Adjusted mean {measure}")
    charts.draw_points(scans, motion["motion"], motion["mean_connectivity"])
    caption = (
        f"Head motion ({column}) against connectivity. Chance puts 5% of the edges outside the "
        f"dashed lines; {shares['before']:.0%} are there before adjustment for the model's terms "
        f"and {shares['after']:.0%} after it. If many remain, adjust for motion. If the "
        "model already does, the dependence is not linear: use a spline, or a stricter cut-off."
    )
    if "persons" in motion:
        x, y, persons = (pd.Series(motion[k]) for k in ("motion", "mean_connectivity", "persons"))
        draw_person_lines(scans, x, y, persons, style.BLUE)
        caption += f" A thin line joins one person's scans, for up to {MAX_DRAWN_PERSONS} people."
    return Figure("motion", "Motion and connectivity", caption, [edges, scans])


def plot_diagnostics(diagnostics: dict[str, np.ndarray]) -> Figure:
    """Plot the distribution of the residuals, and their size in each scan."""
    quantiles = Panel("residuals", "Shape of the residuals")
    quantiles.axes.set(xlabel="Quantile of a normal distribution", ylabel="Standardised residual")
    quantiles.axes.axline((0, 0), slope=1, color=style.GREY, linewidth=0.6)
    x, y = diagnostics["normal_quantiles"], diagnostics["residual_quantiles"]
    quantiles.axes.plot(x, y, "o", color=style.BLUE, markersize=2)

    rms = diagnostics["subject_rms"]
    scans = Panel("scans", "Residual size of each scan")
    scans.axes.set(xlabel="Scan, in the table's order", ylabel="Root mean square residual")
    charts.draw_points(scans, np.arange(len(rms)) + 1, rms)
    scans.axes.axhline(np.median(rms), color=style.TEXT_COLOR, linewidth=0.6)
    highest = ", ".join(map(str, diagnostics["subject_ids"][np.argsort(rms)[::-1][:3]]))
    caption = (
        "Residuals of the matrix logarithms. Points on the diagonal mean that they are normally "
        "distributed, as the sparse model assumes. Check a scan far above the rest "
        f"for motion or artefacts; the highest are {highest}."
    )
    if len(diagnostics["dependence_fisher"]):
        logarithm, correlation = (
            np.median(np.abs(diagnostics[f"dependence_{key}"])) for key in ("fisher", "correlation")
        )
        caption += (
            f" Across scans, the median |correlation| between two edges is {logarithm:.2f} for the "
            f"matrix logarithm and {correlation:.2f} for the correlations."
        )
    return Figure("checks", "Model checks", caption, [quantiles, scans])
