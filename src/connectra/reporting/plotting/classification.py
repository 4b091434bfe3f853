"""The ROC curves, calibration and confusion matrix of held-out class probabilities.

The curves do not use scikit-learn, whose import would add a second to `connectra report`.
"""

from typing import Any

import numpy as np
import pandas as pd

from connectra.models.registry import get_model
from connectra.reporting.plotting import charts, style
from connectra.reporting.plotting.panel import Panel
from connectra.reporting.plotting.scores import plot_intervals
from connectra.reporting.sections.blocks import Figure
from connectra.reporting.text.targets import TargetWording

FALSE_POSITIVE_RATES = np.linspace(0, 1, 201)
MAX_ANNOTATED_CLASSES = 8


def plot_confusion(confusion: pd.DataFrame, scores: pd.Series, wording: TargetWording) -> Figure:
    """Plot one model's `confusion` matrix and, for three or more classes, each one's AUC."""
    labels = [style.shorten_label(name, 22) for name in wording.stratum_names]
    counts = confusion["count"].to_numpy().reshape(len(labels), -1)
    percentages = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    scale = style.ColorScale("Share of the row's scans (%)", 100, signed=False)
    title = "Rows observed, columns predicted"
    matrix = charts.plot_square_matrix("matrix", title, percentages, scale, labels, 120)
    if len(labels) <= MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if percentages[row, column] > 60 else style.TEXT_COLOR
            matrix.axes.text(column, row, f"{count:,}", color=color, ha="center", va="center")
    panels = [matrix]
    if len(labels) > 2:
        ends = ("", "_low", "_high")
        aucs = pd.DataFrame(
            {f"auc{end}": [scores.get(c + end) for c in wording.class_auc_columns] for end in ends}
        )
        panels.append(
            plot_intervals("classes", "Each class against the rest", labels, aucs, wording)
        )
        panels[-1].axes.set_xlabel("Held-out AUC and 95% interval")
    caption = (
        "Each cell counts held-out predictions, over all trials. A scan is assigned to the class "
        "whose probability is highest relative to its share of the training scans."
    )
    return Figure("confusion", "BrainGNN's confusion matrix", caption, panels)


def plot_curves(table: pd.DataFrame, wording: TargetWording, names: dict[str, str]) -> Figure:
    """Plot the ROC curves and calibration of the predictions in `table`, by model and by fold."""
    negative, positive = wording.stratum_names
    table = table.astype({"label": int})
    rates, label = ("False positive rate", "True positive rate"), style.shorten_label(positive, 20)
    by_model = _create_unit_square("models", "ROC curve of each model", *rates)
    by_fold = _create_unit_square("folds", "BrainGNN's ROC curve in each fold", *rates)
    calibration = _create_unit_square(
        "calibration", "Calibration", f"Predicted probability of {label}", f"Share that is {label}"
    )
    # About twenty scans per bin, so that a small cohort's curve is not all noise.
    bin_count = int(np.clip(table["participant_id"].nunique() // 20, 3, 10))
    x = np.append(0, FALSE_POSITIVE_RATES)
    for model, predictions in table.groupby("model", sort=False, observed=True):
        line: dict[str, Any] = {"c": get_model(model).color, "label": names[model]}
        line["zorder"] = 3 if model == "braingnn" else 2
        fold_curves, mean_curve = (np.insert(y, 0, 0, -1) for y in compute_roc_curves(predictions))
        by_model.legend_handles += by_model.axes.plot(x, mean_curve, **line)
        if model == "braingnn":
            folds = by_fold.axes.plot(x, fold_curves.T, c=style.SKY, lw=0.6, label="One fold")
            mean = by_fold.axes.plot(x, mean_curve, **line | {"label": "Mean of folds"})
            by_fold.legend_handles += [folds[0], *mean]
        if get_model(model).role != "nuisance":
            points = compute_calibration_curve(predictions, bin_count)
            calibration.legend_handles += calibration.axes.plot(*points, "o-", ms=2.4, **line)
    caption = (
        f"An ROC curve shows, for every threshold, the share of {positive} scans that are found "
        f"(true positives) against the share of {negative} scans wrongly called {positive} (false "
        "positives); the diagonal is chance. Each model's curve "
        "compares the same scans as its AUC. For calibration, scans are put into equal bins by "
        "predicted probability: on the diagonal, a probability equals the observed frequency."
    )
    panels = [by_model, by_fold] if table["fold"].nunique() > 1 else [by_model]
    return Figure("curves", "ROC curves and calibration", caption, [*panels, calibration])


def compute_roc_curves(predictions: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Compute one model's true positive rates at `FALSE_POSITIVE_RATES`.

    Like the reported AUC, a curve compares only scans of the same fold and block (such as a site),
    and the blocks are averaged with weights n_positive * n_negative / n.

    Returns
    -------
    fold_curves : ndarray of shape (n_folds, n_rates)
        One curve per fold that has both classes in some block.
    mean_curve : ndarray of shape (n_rates,)
    """
    labels, probabilities = predictions["label"].to_numpy(), predictions["probability"].to_numpy()
    fold_ids = predictions.groupby(["trial", "fold"], observed=True).ngroup().to_numpy()
    blocks = predictions.groupby([fold_ids, predictions.get("block", fold_ids)]).indices
    sums = np.zeros((fold_ids.max() + 1, len(FALSE_POSITIVE_RATES)))
    for (fold, _), rows in blocks.items():
        if weight := len(rows) * labels[rows].var():
            ranks = np.unique(-probabilities[rows], return_inverse=True)[1] + 1
            counts = np.cumsum([np.bincount(ranks, labels[rows] == k) for k in (0, 1)], axis=1)
            x, y = counts / counts[:, -1:]
            sums[fold] += weight * np.interp(FALSE_POSITIVE_RATES, x, y)
    sums = sums[sums[:, -1] > 0]  # every curve ends at 1, so the last column is the total weight
    return sums / sums[:, -1:], sums.sum(axis=0) / sums[:, -1].sum()


def compute_calibration_curve(predictions: pd.DataFrame, bin_count: int) -> np.ndarray:
    """Return the mean probability and label in each non-empty quantile bin, shape (2, n_bins)."""
    probabilities = predictions["probability"]
    limits = probabilities.quantile(np.linspace(0, 1, bin_count + 1)[1:-1])
    bins = np.searchsorted(limits, probabilities)
    return predictions[["probability", "label"]].groupby(bins).mean().to_numpy().T


def _create_unit_square(name: str, title: str, xlabel: str, ylabel: str) -> Panel:
    limits, ticks = (-0.02, 1.02), [0, 0.5, 1]
    panel = Panel(name, title, (178, 172), xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits)
    panel.axes.set(xticks=ticks, yticks=ticks)
    panel.axes.plot([0, 1], [0, 1], **style.REFERENCE_LINE)
    return panel
