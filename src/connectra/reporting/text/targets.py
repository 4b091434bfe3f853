"""The words for a prediction target, its models and its views."""

from dataclasses import dataclass

import pandas as pd

from connectra.models.registry import get_model
from connectra.reporting.text.formatting import format_interval, format_list
from connectra.results.schema.supervised import (
    ClassificationData,
    SupervisedData,
    name_class_auc_columns,
)

MAX_CODE_LENGTH = 4  # a class name up to this length is a code, such as 1 or F
ERROR_REFERENCES = {
    "mean": "the training mean",
    "site means": "the training mean of each scan's site",
    "some site means": "the training mean of each scan's site (or of all sites, for a new one)",
    "block means": "each block's own mean",
}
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
    """The words for the target `column`.

    Attributes
    ----------
    column : str
    classes : list of str
        In the order of their codes; empty for a continuous target.
    site_column : str or None
        Scans were compared within its levels.
    adjusted : list of str
        The terms that were removed from the features.
    error_reference : str
        A key of `ERROR_REFERENCES`.
    """

    column: str
    classes: list[str]
    site_column: str | None
    adjusted: list[str]
    error_reference: str

    @property
    def metric(self) -> str:
        """The column of the primary metric in the tables of scores."""
        return "auc" if self.classes else "r"

    @property
    def metric_name(self) -> str:
        """The display name of the primary metric."""
        return {0: "r", 2: "AUC"}.get(len(self.classes), "macro AUC")

    @property
    def scope(self) -> str:
        """Sentences on what the primary metric leaves out; empty if it is a plain one."""
        sentences = ["Scans are compared within a site only."] if self.site_column else []
        if self.adjusted and not self.classes:
            sentences.append(
                f"For a model of the connectome r is semi-partial: {format_list(self.adjusted)} "
                "was removed from its features, but not from the target."
            )
        return " ".join(sentences)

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

    @property
    def class_auc_columns(self) -> list[str]:
        """The column of scores.tsv with each class's AUC against the rest."""
        return name_class_auc_columns(self.classes)

    def describe_task(self, is_past: bool = False) -> str:
        """Return what a model does, as a gerund or in the past tense."""
        if not self.classes:
            return f"{'predicted' if is_past else 'predicting'} {self.column}"
        verb, names = "distinguished" if is_past else "distinguishing", self.stratum_names
        if len(names) == 2:
            return f"{verb} {names[1]} from {names[0]}"
        return f"{verb} {format_list(names, 4)}"

    def is_above_chance(self, scores: pd.Series) -> bool:
        """Return whether the interval in `scores`, a row of scores.tsv, is above chance."""
        return bool(scores[f"{self.metric}_low"] > self.chance)

    def format_score(self, scores: pd.Series) -> str:
        """Format the primary metric of `scores`: 'AUC within sites 0.7, 95% CI 0.6 to 0.8'."""
        is_semipartial = (
            self.adjusted and not self.classes and get_model(scores.name).role != "nuisance"
        )
        name = "semi-partial r" if is_semipartial else self.metric_name
        scope = " within sites" if self.site_column else ""
        return f"{name}{scope} {format_interval(scores, self.metric)}"

    def describe_errors(self, scores: pd.Series) -> str:
        """Return a sentence on BrainGNN's other metrics in `scores`; empty if it has none."""
        if not self.classes:
            reference = ERROR_REFERENCES[self.error_reference]
            scope = " after removing each block's mean error" * (
                self.error_reference == "block means"
            )
            partial = ""
            if pd.notna(scores.get("r_partial")):
                partial = (
                    f" With {format_list(self.adjusted)} also removed from {self.column}, the "
                    f"partial r is {format_interval(scores, 'r_partial')}."
                )
            return (
                f"BrainGNN's mean absolute error{scope} is "
                f"{format_interval(scores, 'mae', '.3g')}, and its R² against {reference} is "
                f"{format_interval(scores, 'r2')}.{partial}"
            )
        if len(self.classes) > 2:
            aucs = scores.reindex(self.class_auc_columns).astype(float)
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
    findings, classes = result.findings, list(count_classes(result))
    return TargetWording(
        result.options.target,
        classes,
        findings.scored_site_column,
        findings.adjusted,
        findings.error_reference,
    )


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
        return get_model(model).label
    columns = {"motion": result.findings.motion_column, "site": result.findings.site_column}
    return f"{format_list(name for name in columns if columns[name])} alone".capitalize()
