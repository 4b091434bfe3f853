"""The words for a prediction target, its models and its views."""

from dataclasses import dataclass

import pandas as pd

from connectra.reporting.text.formatting import format_interval, format_list
from connectra.results.schema.supervised import ClassificationData, SupervisedData

MAX_CODE_LENGTH = 4  # a class name up to this length is a code, such as 1 or F
MODEL_NAMES = {
    "braingnn": "BrainGNN",
    "kernel_ridge": "Kernel ridge, all views",
    "svm": "Support vector machine",
    "logistic_pearson": "Logistic, correlations",
    "logistic_tangent": "Logistic, tangent space",
    "ridge_pearson": "Ridge, correlations",
    "ridge_tangent": "Ridge, tangent space",
    "cpm": "Connectome-based model",
    "confounds": "Confounds alone",
    "scan_length": "Scan length alone",
}
NUISANCE_MODELS = ("confounds", "scan_length", "motion_site")  # these read no connectome
VIEW_NAMES = {
    "tangent": "tangent map",
    "logarithm": "matrix logarithm",
    "pearson": "correlations",
    "low_band": "low-band matrix logarithm",
    "high_band": "high-band matrix logarithm",
    "lead_1": "lead at lag 1",
    "lead_2": "lead at lag 2",
    "lead_3": "lead at lag 3",
    "autocorrelation": "autocorrelation",
    "amplitude": "relative amplitude",
}


@dataclass(frozen=True)
class TargetWording:
    """The target `column` with its `classes` in the order of their codes; none if continuous."""

    column: str
    classes: list[str]

    @property
    def metric(self) -> str:
        """The column of the primary metric in the tables of scores."""
        return "auc" if self.classes else "r"

    @property
    def metric_name(self) -> str:
        """The display name of the primary metric."""
        return {0: "r", 2: "AUC"}.get(len(self.classes), "macro AUC")

    @property
    def chance(self) -> float:
        """The expected primary metric without signal."""
        return 0.5 if self.classes else 0.0

    @property
    def stratum_names(self) -> list[str]:
        """The display name of each class or half. Codes are prefixed with the column's name."""
        if not self.classes:
            return [f"low {self.column}", f"high {self.column}"]
        if min(map(len, self.classes)) > MAX_CODE_LENGTH:
            return self.classes
        return [f"{self.column}={name}" for name in self.classes]

    @property
    def stratum_suffixes(self) -> list[str]:
        """The suffix of each stratum's columns in regions.tsv and graph_edges.tsv."""
        return {0: ["low", "high"], 2: ["negative", "positive"]}.get(
            len(self.classes), self.classes
        )

    def describe_task(self, is_past: bool = False) -> str:
        """Return what a model does, as a gerund or in the past tense."""
        if not self.classes:
            return f"{'predicted' if is_past else 'predicting'} {self.column}"
        verb, names = "told" if is_past else "telling", self.stratum_names
        if len(names) == 2:
            return f"{verb} {names[1]} from {names[0]}"
        return f"{verb} {format_list(names, 4)} apart"

    def is_above_chance(self, scores: pd.Series) -> bool:
        """Return whether the interval in `scores`, a row of scores.tsv, is above chance."""
        return bool(scores[f"{self.metric}_low"] > self.chance)

    def format_score(self, scores: pd.Series, site_column: str | None = None) -> str:
        """Format the primary metric of `scores`: 'AUC within sites 0.7, 95% CI 0.6 to 0.8'."""
        scope = " within sites" if site_column else ""
        return f"{self.metric_name}{scope} {format_interval(scores, self.metric)}"

    def describe_errors(self, scores: pd.Series) -> str:
        """Return a sentence on BrainGNN's other metrics in `scores`; empty if it has none."""
        if not self.classes:
            return (
                f"BrainGNN's mean absolute error is {format_interval(scores, 'mae', '.3g')}, and "
                f"its R² is {format_interval(scores, 'r2')}."
            )
        if len(self.classes) > 2:
            aucs = scores[[f"auc_class_{name}" for name in self.classes]].astype(float)
            pairs = zip(self.stratum_names, aucs, strict=True)
            parts = (f"{auc:.3f} for {name}" for name, auc in pairs if pd.notna(auc))
            return f"BrainGNN's AUC for one class against the rest is {format_list(parts)}."
        if "sensitivity" not in scores:
            return ""
        return (
            f"BrainGNN's sensitivity is {format_interval(scores, 'sensitivity', '.2f')}, and its "
            f"specificity is {format_interval(scores, 'specificity', '.2f')}."
        )


def build_wording(result: SupervisedData) -> TargetWording:
    """Return the wording for the target of `result`."""
    return TargetWording(result.options.target, list(count_classes(result)))


def count_classes(result: SupervisedData) -> dict[str, int]:
    """Return the number of scans in each class, in the order of the codes."""
    if not isinstance(result, ClassificationData):
        return {}
    findings = result.findings
    return findings.class_counts or {
        str(findings.negative): findings.n_negative or 0,
        str(findings.positive): findings.n_positive or 0,
    }


def get_model_name(result: SupervisedData, model: str) -> str:
    """Return the display name of a `model` of the scores table."""
    if model != "motion_site":
        return MODEL_NAMES[model]
    columns = {"motion": result.findings.motion_column, "site": result.findings.site_column}
    return f"{format_list(name for name in columns if columns[name])} alone".capitalize()
