"""The scores of the models of `classify` and `decode`, overall and by fold."""

import numpy as np
import pandas as pd

from connectra.models.registry import get_model
from connectra.reporting.plotting import charts, style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.sections.blocks import Figure
from connectra.reporting.text.targets import TargetWording, build_wording, get_model_name
from connectra.results.schema.supervised import SupervisedData

MAX_NAMED_FOLDS = 40
DEFINITIONS = {
    "AUC": "The AUC is the probability that a scan of one class is ranked correctly against a scan "
    "of the other: 0.5 is chance and 1 is perfect.",
    "macro AUC": "A class's AUC is the probability that one of its scans is ranked above a scan of "
    "another class, and the macro AUC is their mean: 0.5 is chance and 1 is perfect.",
    "r": "r is the correlation of the predicted with the observed values: 0 is chance and 1 is "
    "perfect.",
}


def plot_scores(result: SupervisedData) -> Figure:
    """Plot each model's score with its interval, and the score of every fold of every trial."""
    scores, wording = result.scores, build_wording(result)
    labels = [get_model_name(result, model) for model in scores["model"]]
    colors = [get_model(model).color for model in scores["model"]]
    title = f"{wording.metric_name} and 95% interval"
    panels = [plot_intervals("overall", title, labels, scores, wording, colors)]
    caption = (
        f"{DEFINITIONS[wording.metric_name]} Every scan was predicted by a model that did not "
        f"train on it, and all models had the same training scans. {wording.scope}"
    ).strip()
    if not result.options.holdout:
        fold_scores = result.fold_scores.sort_values(["trial", "fold"])
        by_fold = _create_score_chart("folds", "By fold and trial", labels, wording, 22)
        for row, model in enumerate(scores["model"]):
            values = fold_scores.loc[fold_scores["model"] == model, wording.metric]
            y = row + np.linspace(-0.3, 0.3, len(values))
            by_fold.axes.plot(values, y, "o", color=colors[row], markersize=2.4, alpha=0.8)
        lowest = min(panels[0].axes.get_xlim()[0], fold_scores[wording.metric].min() - 0.03)
        panels.append(by_fold)
        for panel in panels:
            panel.axes.set_xlim(lowest, 1.02)
        caption += " In the second panel a dot is one fold of one trial, in order from the top."
    return Figure(wording.metric, "BrainGNN against the baselines", caption, panels)


def plot_left_out_scores(result: SupervisedData) -> Figure:
    """Plot BrainGNN's score with its interval for each left-out value, in the first trial."""
    wording, column = build_wording(result), result.options.leave_out
    rows = result.fold_scores.query("model == 'braingnn' and trial == 1")
    rows = rows.nlargest(MAX_NAMED_FOLDS, "n")
    pairs = zip(rows["fold"], rows["n"], strict=True)
    labels = [f"{style.shorten_label(name, 24)} (n = {count:,})" for name, count in pairs]
    panel = plot_intervals("scores", f"BrainGNN by {column}", labels, rows, wording, None, 12)
    caption = (
        f"Each row is one value of {column}, predicted by a model that was trained on all the "
        f"others, with its uncorrected 95% interval; the largest are first, at most "
        f"{MAX_NAMED_FOLDS}. A row has no interval if too few of its scans can be compared."
    )
    return Figure("left-out", f"Each left-out {column}", caption, [panel])


def plot_intervals(
    name: str,
    title: str,
    labels: list[str],
    scores: pd.DataFrame,
    wording: TargetWording,
    colors: list[str] | None = None,
    row_height: float = 22,
) -> Panel:
    """Plot the primary metric and its interval for each row of `scores`."""
    panel, rows = _create_score_chart(name, title, labels, wording, row_height), range(len(scores))
    values, low, high = (scores[wording.metric + end] for end in ("", "_low", "_high"))
    panel.axes.hlines(rows, low, high, colors or style.TEXT_COLOR, linewidth=1.4)
    panel.axes.scatter(values, rows, 22, colors or style.TEXT_COLOR, zorder=3)
    panel.axes.set_xlim(np.nanmin([wording.chance - 0.05, *low, *values]) - 0.03, 1.02)
    return panel


def _create_score_chart(
    name: str, title: str, labels: list[str], wording: TargetWording, row_height: float
) -> Panel:
    xlabel = f"Held-out {wording.metric_name}"
    panel = charts.create_row_chart(name, title, labels, xlabel, min_row_height=row_height)
    chance = panel.axes.axvline(wording.chance, label="Chance", **style.REFERENCE_LINE)
    panel.legend_handles.append(chance)
    return panel
