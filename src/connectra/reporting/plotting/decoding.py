"""The predictions and residuals of a continuous target."""

import pandas as pd

from connectra.reporting.plotting import charts, style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.sections.blocks import Figure


def plot_predictions(predictions: pd.DataFrame, column: str) -> Figure:
    """Plot one model's `predictions`, residuals and corrected residuals against the target."""
    rows = predictions[predictions["trial"] == 1]
    caption = (
        "One point per scan. A model shrinks its predictions towards the mean, so its residual "
        "(predicted minus observed) falls as the target rises. The corrected residual has that "
        "trend removed, by a fit that did not use the scan; for age it is the brain-age gap."
    )
    name, panels = style.shorten_label(column, 24), []
    for key, title, label in [
        ("predicted", "Predicted against observed", f"Predicted {name}"),
        ("residual", "Residual", "Predicted minus observed"),
        ("corrected_residual", "Corrected residual", "Residual without its trend"),
    ]:
        panel = Panel(key.replace("_", "-"), title, (178, 160), xlabel=name, ylabel=label)
        charts.draw_points(panel, rows["observed"], rows[key])
        if key == "predicted":
            limits = rows["observed"].agg(["min", "max"])
            panel.axes.plot(limits, limits, **style.REFERENCE_LINE)
        else:
            panel.axes.axhline(0, **style.REFERENCE_LINE)
        panels.append(panel)
    return Figure("predictions", "BrainGNN's predictions", caption, panels)
