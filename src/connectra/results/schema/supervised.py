"""The options, findings and tables of `classify`, `decode` and `predict`."""

from collections.abc import Sequence
from typing import TypeVar

import pandas as pd
from msgspec import Struct

from connectra.options import ClassificationOptions, SupervisedOptions, join_group_columns
from connectra.results.storage import Result


class SupervisedFindings(Struct, frozen=True, kw_only=True):
    """What `classify` and `decode` determined from the data, apart from their tables."""

    groups: int | None  # number of independent groups; None if every scan is independent
    adjusted: list[str]  # the terms that were regressed out in each fold
    best_baseline: str  # the connectivity baseline with the highest AUC or r
    graph_difference_p: float | None  # None if the test is undefined
    sparsity_p: float | None
    site_column: str | None = None  # regressed out
    scored_site_column: str | None = None  # held-out scans are compared within its levels
    motion_column: str | None = None
    length_bin_count: int = 1  # held-out scans are compared within this many bins of length
    length_adjusted: bool = False  # whether 1/length was regressed out
    cropped_length: int | None = None  # volumes to which every series was cropped
    # BrainGNN's AUC or r minus that of the model `motion_site`, with its 95% interval.
    nuisance_difference: tuple[float, float, float] | None = None
    # The values of `leave_out` at which BrainGNN is above chance, corrected for their number.
    significant_folds: list[str] | None = None
    holdout_count: int = 0  # scans that `holdout` selected
    atlases: dict[str, int] = {}  # the region count by atlas name; empty for one atlas
    # A migration sets these to the sentences on methods that have since been replaced.
    earlier_model: list[str] | None = None
    earlier_tests: str | None = None
    # What `r2` is relative to: "mean", "site means", "some site means", or "block means" if `mae`
    # and `r2` omit each block's mean error.
    error_reference: str = "mean"
    splines: list[str] = []  # the terms of `adjusted` that are splines
    views: list[str] = []  # empty if the regions were not tested
    view_shares: dict[str, float] = {}  # of the saved regional model's prediction
    epoch_count: int | None = None  # of the saved model


class ClassificationFindings(SupervisedFindings, frozen=True, kw_only=True):
    """The findings of `classify`. The first four are None if there are more than two classes."""

    positive: str | None = None
    n_positive: int | None = None
    negative: str | None = None
    n_negative: int | None = None
    class_counts: dict[str, int] = {}  # if there are more than two classes


class DecodingFindings(SupervisedFindings, frozen=True, kw_only=True):
    """The findings of `decode`, with the distribution of the target."""

    mean: float
    sd: float
    minimum: float
    maximum: float


class PredictionOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The arguments of `predict`: `id` for a `regress` model, and the others for BrainGNN."""

    id: str | None = None
    target: str | None = None
    groups: str | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        join_group_columns(self)


class ScoringFindings(Struct, frozen=True, kw_only=True):
    """How `predict` scored a model on scans with a known target."""

    target: str
    classes: list[str]  # empty for a continuous target; otherwise in the order of their codes
    architecture: str
    scan_count: int  # scored
    groups: int | None
    group_column: str | None
    adjusted: list[str]
    site_column: str | None  # scans are compared within its levels
    length_bin_count: int
    error_reference: str = "mean"  # as in `SupervisedFindings`


class PredictionFindings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The kind of model that `predict` applied, its two classes if it has two, and its scoring."""

    model: str
    positive: str | None = None
    negative: str | None = None
    threshold: float | None = None  # probability above which a scan is classified as positive
    scoring: ScoringFindings | None = None


OptionsT = TypeVar("OptionsT", bound=SupervisedOptions)
FindingsT = TypeVar("FindingsT", bound=SupervisedFindings)


class SupervisedData(Result[OptionsT, FindingsT]):
    """The stored contents that `classify` and `decode` share.

    With several atlases, `atlas`, `regions` and `graph_edges` have the column `atlas`, and the
    arrays of each atlas have the keys that `format_atlas_key` returns.
    """

    scores: pd.DataFrame
    fold_scores: pd.DataFrame
    predictions: pd.DataFrame
    regions: pd.DataFrame
    graph_edges: pd.DataFrame
    sparsity: pd.DataFrame


class ClassificationData(SupervisedData[ClassificationOptions, ClassificationFindings]):
    """The stored contents of a `classify` result."""

    kind = "classify"
    options_type, findings_type = ClassificationOptions, ClassificationFindings

    confusion: pd.DataFrame


class DecodingData(SupervisedData[SupervisedOptions, DecodingFindings]):
    """The stored contents of a `decode` result."""

    kind = "decode"
    options_type, findings_type = SupervisedOptions, DecodingFindings


class PredictionData(Result[PredictionOptions, PredictionFindings]):
    """The stored contents of a `predict` result.

    Only BrainGNN gives `regions`, and the other tables need the target in the participants table.
    """

    kind = "predict"
    options_type, findings_type = PredictionOptions, PredictionFindings

    predictions: pd.DataFrame
    regions: pd.DataFrame
    scores: pd.DataFrame
    confusion: pd.DataFrame
    unscored: pd.DataFrame


def format_atlas_key(key: str, atlas: str | None) -> str:
    """Return the key of an array of the atlas named `atlas`, which is None for a single atlas."""
    return key if atlas is None else f"{key}_{atlas}"


def name_class_auc_columns(classes: Sequence[str]) -> list[str]:
    """Return the column of scores.tsv for the AUC of each class.

    Underscores are appended to a name that would be a bound of another's interval, as ASD_low is.
    """
    names: dict[str, str] = {}
    for label in sorted(classes, key=len):
        name = f"auc_class_{label}"
        while any(name == other + end for other in names.values() for end in ("", "_low", "_high")):
            name += "_"
        names[label] = name
    return [names[label] for label in classes]
