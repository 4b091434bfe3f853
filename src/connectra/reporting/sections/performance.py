"""The blocks that show held-out predictions, for `classify`, `decode` and `predict`."""

import pandas as pd

from connectra.reporting.plotting import classification, decoding
from connectra.reporting.sections.blocks import Block, Column, Table
from connectra.reporting.text.targets import TargetWording

INTERVAL_DESCRIPTION = "With the previous column, the 95% confidence interval."
OTHER_METRICS = [
    Column("mae", "Mean absolute error", ".3g", "In the unit of the target; lower is better."),
    Column("r2", "R²", "z.3f", "The share of squared error removed, against the training mean "
           "of the scan's site, or of all scans if the site is new."),
    Column("r_partial", "Partial r", "z.3f", "With the confounds also removed from the target."),
    Column("sensitivity", "Sensitivity", ".3f", "The share of the positive class that is found."),
    Column("specificity", "Specificity", ".3f", "The same for the other class."),
    Column("balanced_accuracy", "Balanced accuracy", ".3f",
           "The share of scans classified correctly, averaged over the classes."),
    Column("brier", "Brier score", ".3f",
           "The mean squared error of the probabilities; lower is better."),
]  # fmt: skip


def build_interval_columns(name: str, heading: str, spec: str, text: str = "") -> list[Column]:
    """Return the columns of the score `name` and of its interval."""
    return [
        Column(name, heading, spec, text),
        Column(f"{name}_low", f"{heading} low", spec),
        Column(
            f"{name}_high",
            f"{heading} high",
            spec,
            "" if "difference" in name else INTERVAL_DESCRIPTION,
        ),
    ]


def build_score_table(
    scores: pd.DataFrame, wording: TargetWording, names: dict[str, str], baseline: str | None
) -> Table:
    """Return the table of `scores`. `names` has each model's display name."""
    columns = [Column("model", "Model")]
    columns += build_interval_columns(wording.metric, wording.metric_name, "z.3f", wording.scope)
    if baseline is not None:
        text = f"The paired difference from the best baseline ({names[baseline].lower()})."
        columns += build_interval_columns(f"{wording.metric}_difference", "Gain", "+z.3f", text)
    pairs = zip(wording.class_auc_columns, wording.stratum_names, strict=False)
    class_aucs = [Column(key, f"AUC, {name}", ".3f") for key, name in pairs]
    columns += [column for column in (*class_aucs, *OTHER_METRICS) if column.name in scores]
    data = scores.assign(model=scores["model"].map(names))
    return Table("Held-out scores", "scores.tsv", data, columns)


def build_prediction_blocks(
    tables: dict[str, pd.DataFrame], wording: TargetWording, names: dict[str, str]
) -> list[Block]:
    """Draw the figures of the `predictions` and any `confusion` in `tables`."""
    predictions = tables["predictions"]
    if not wording.classes:
        return [decoding.plot_predictions(predictions.query("model == 'braingnn'"), wording.column)]
    blocks: list[Block] = []
    if len(wording.classes) == 2:
        blocks.append(classification.plot_curves(predictions, wording, names))
    if "confusion" in tables:
        confusion = tables["confusion"].query("model == 'braingnn'")
        blocks.append(classification.plot_confusion(confusion, tables["scores"].iloc[0], wording))
    return blocks
