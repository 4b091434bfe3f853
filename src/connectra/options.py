"""The options of each analysis: their names, types, defaults, limits and help, declared once.

A field is a keyword of the Python function, an option of the command and a key of run.json.
"""

import sys
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct, structs

from connectra._utils.option_structs import OptionSpec as Option
from connectra.exceptions import InputError

MIN_TR, MAX_TR = 0.05, 30.0  # seconds
# The titles of the panels of a command's help.
RUNNING, STUDY, DESIGN = "Running", "Study", "Design (commas list several values)"
_VALIDATION, _NETWORK, _INFERENCE = "Validation", "Neural network", "Inference"
_CLEANING, _EXCLUSION = "Cleaning (0 disables a step)", "Excluding scans (0 disables a limit)"
_FRACTION_RANGE = (0, 1, "a fraction up to 1")
_CUTOFF_RANGE = (1e-4, 10, "a frequency from 0.0001 to 10 Hz")
_RANGES: dict[str, tuple[float, float, str]] = {
    "smoothing": (0, 100, "a width of up to 100 mm"),
    "high_pass": _CUTOFF_RANGE,
    "low_pass": _CUTOFF_RANGE,
    "min_coverage": _FRACTION_RANGE,
    "min_region_coverage": _FRACTION_RANGE,
}

Adjust = Annotated[str | None, Option("FORMULA", 'Terms to adjust for, such as "site + motion".')]
Groups = Annotated[
    str | None,
    Option("COLUMNS", "Dependent scans, such as family,person, or none (default: inferred)."),
]
Harmonize = Annotated[str | None, Option("COLUMN", "Remove these sites' effects with ComBat.")]
Seed = Annotated[int, Option("N", "Random seed.", RUNNING, minimum=0)]
Device = Annotated[str | None, Option("NAME", "cpu or cuda (default: cpu).", RUNNING)]
Jobs = Annotated[int | None, Option("N", "Number of cores (default: all).", RUNNING)]
Scheduler = Annotated[str | None, Option("ADDRESS", "Run on this Dask scheduler.", RUNNING)]


def join_group_columns(options: Any) -> None:
    """Convert a list in the field `groups` of the struct `options` to comma-separated text."""
    if isinstance(options.groups, list | tuple):
        structs.force_setattr(options, "groups", ",".join(map(str, options.groups)))


class Execution(Struct, frozen=True, kw_only=True):
    """The arguments of a `Runner`, which do not change a result."""

    jobs: Jobs = None
    scheduler: Scheduler = None
    checkpoints: Annotated[
        Path | str | None, Option("DIR", "Store finished work here, so that a restart skips it.")
    ] = None
    progress: Annotated[bool, Option("", "Whether to show progress bars.")] = False


class RegressionOptions(Struct, frozen=True, kw_only=True):
    """The arguments of `regress` that determine its result."""

    test: Annotated[str, Option("FORMULA", 'What to test, such as "age + diagnosis".')]
    adjust: Adjust = None
    groups: Groups = None
    reference: Annotated[
        dict[str, str] | None, Option("", "Each factor's reference level (default: its first).")
    ] = None
    harmonize: Harmonize = None
    seed_regions: Annotated[
        str | None,
        Option("CONDITION", "Test only the edges of these regions of the atlas.", _INFERENCE),
    ] = None
    measure: Annotated[
        str, Option("NAME", "What an edge measures: correlation or partial.", _INFERENCE)
    ] = "correlation"
    pairwise: Annotated[
        str | None,
        Option(
            "COLUMN", 'Compare all levels of a factor; "session | arm" in each arm.', _INFERENCE
        ),
    ] = None
    graph_measures: Annotated[
        str | None,
        Option("NAMES", "Also test graph measures: all, or as in modularity,degree.", _INFERENCE),
    ] = None
    densities: Annotated[
        str | None,
        Option("LIST", "Their graphs' densities (default: 0.1,0.15,0.2,0.25,0.3).", _INFERENCE),
    ] = None
    cluster: Annotated[
        str | None, Option("NAME", "Also test clusters of edges: nbs or tfce.", _INFERENCE)
    ] = None
    cluster_threshold: Annotated[
        float | None,
        Option("T", "The t that forms clusters (default: nbs 3.1, tfce 1.65).", _INFERENCE),
    ] = None
    method: Annotated[
        str, Option("NAME", "The sparse model: mssl, slope or lasso.", _INFERENCE)
    ] = "mssl"
    refit: Annotated[bool, Option("", "Refit slope or lasso unpenalised.", _INFERENCE)] = False
    flips: Annotated[
        int, Option("N", "Sign flips for the p-values; 0 skips them.", _INFERENCE, 0, 10_000_000)
    ] = 9999
    permutations: Annotated[
        int, Option("N", "Refits for p_paper; 0 skips them.", _INFERENCE, 0, 100_000)
    ] = 250
    bootstraps: Annotated[
        int, Option("N", "Refits for stability; 0 skips them.", _INFERENCE, 0, 100_000)
    ] = 200
    fdr: Annotated[
        float, Option("RATE", "False discovery rate of the stable edges.", _INFERENCE)
    ] = 0.05
    seed: Seed = 0

    def __post_init__(self) -> None:
        join_group_columns(self)

    @property
    def has_logarithm_omnibus(self) -> bool:
        """Whether the omnibus `p` tests the matrix logarithm, and not the edges of `measure`."""
        return self.measure == "correlation"

    @property
    def graph_measure_names(self) -> list[str]:
        """The names in a validated `graph_measures`."""
        return self.graph_measures.split(",") if self.graph_measures else []

    @property
    def density_values(self) -> list[float]:
        """The numbers in a validated `densities`."""
        return [float(text) for text in self.densities.split(",")] if self.densities else []

    @property
    def cluster_thresholds(self) -> dict[str, float]:
        """The threshold by cluster statistic; empty if there is none."""
        if self.cluster is None or self.cluster_threshold is None:
            return {}
        return {self.cluster: self.cluster_threshold}


class SupervisedOptions(Struct, frozen=True, kw_only=True):
    """The arguments of `decode`, all of which `classify` has too, that determine its result."""

    target: Annotated[
        str, Option("COLUMN", "The column to predict; raw(column) accepts outlying values.")
    ]
    groups: Groups = None
    site: Annotated[
        str | None, Option("COLUMN", "The site column, or none (default: found in the table).")
    ] = None
    harmonize: Harmonize = None
    adjust: Adjust = None
    folds: Annotated[int, Option("N", "Number of stratified folds.", _VALIDATION)] = 10
    trials: Annotated[int, Option("N", "Repetitions, each with new folds.", _VALIDATION, 1)] = 1
    leave_out: Annotated[
        str | None, Option("COLUMN", "One fold per value, such as a site.", _VALIDATION)
    ] = None
    holdout: Annotated[
        str | None,
        Option("EXPRESSION", "Score the matching scans; train on the others.", _VALIDATION),
    ] = None
    architecture: Annotated[
        str, Option("NAME", "regional, or paper, which requires time series.", _NETWORK)
    ] = "regional"
    validation_size: Annotated[
        int | None, Option("N", "Training scans reserved for calibration and stopping.", _NETWORK)
    ] = None
    max_epochs: Annotated[
        int | None, Option("N", "Maximum passes over the training set.", _NETWORK, 1)
    ] = None
    seed: Seed = 0
    device: Device = None

    def __post_init__(self) -> None:
        join_group_columns(self)


class ClassificationOptions(SupervisedOptions, frozen=True, kw_only=True):
    """The arguments of `classify`. A result's two classes are None if it has more than two."""

    positive: Annotated[
        str | None, Option("VALUE", "The positive one of two classes (default: use every value).")
    ] = None
    negative: Annotated[
        str | None, Option("VALUE", "The other class, if the column has more values.")
    ] = None
    train_per_class: Annotated[
        int | None, Option("N", "Training scans per class in each fold.", _VALIDATION)
    ] = None


class StudyOptions(Struct, frozen=True, kw_only=True):
    """The arguments of `simulation_study` that all of its settings and methods share."""

    draws: Annotated[int, Option("N", "Samples per connectome.", DESIGN)] = 1000
    replicates: Annotated[int, Option("N", "Data sets per setting.", STUDY, 1, 100_000)] = 20
    permutations: Annotated[
        int, Option("N", "Refits for power and error; 0 skips them.", STUDY, 0, 100_000)
    ] = 250
    bootstraps: Annotated[
        int, Option("N", "Refits for stability; 0 skips them.", STUDY, 0, 100_000)
    ] = 200
    flips: Annotated[
        int, Option("N", "Sign flips of the partial test; 0 skips it.", STUDY, 0, 10_000_000)
    ] = 999
    seed: Seed = 0


class ExtractionSettings(Struct, frozen=True, kw_only=True):
    """How `extract` cleans and excludes scans. Zero disables a step or a limit."""

    tr: Annotated[
        float | None, Option("SECONDS", "Repetition time (default: the sidecar's or header's).")
    ] = None
    dummy_scans: Annotated[
        int | None,
        Option("N", "First volumes to drop (default: those that fMRIPrep marks).", _CLEANING),
    ] = None
    smoothing: Annotated[float, Option("MM", "Full width at half maximum.", _CLEANING)] = 6.0
    high_pass: Annotated[float, Option("HZ", "Lower edge of the band.", _CLEANING)] = 0.01
    low_pass: Annotated[float, Option("HZ", "Upper edge of the band.", _CLEANING)] = 0.15
    confounds: Annotated[
        str, Option("NAMES", "Columns to regress out, or none for denoised images.", _CLEANING)
    ] = "motion,white_matter,csf"
    censor: Annotated[
        float, Option("MM", "Censor volumes beyond this framewise displacement.", _CLEANING)
    ] = 0.0
    zscore: Annotated[bool, Option("", "Z-score each voxel before averaging.", _CLEANING)] = True
    max_translation: Annotated[float, Option("MM", "Motion along any axis.", _EXCLUSION)] = 3.0
    max_rotation: Annotated[float, Option("DEGREES", "Motion about any axis.", _EXCLUSION)] = 3.0
    min_coverage: Annotated[
        float, Option("FRACTION", "Of the atlas that must have a signal.", _EXCLUSION)
    ] = 0.8
    min_region_coverage: Annotated[
        float, Option("FRACTION", "Of a region that must have a signal, or it is n/a.", _EXCLUSION)
    ] = 0.5
    assume_aligned: Annotated[
        bool, Option("", "Accept images in another space than the atlas's.", _EXCLUSION)
    ] = False

    def __post_init__(self) -> None:
        for name, value in structs.asdict(self).items():
            minimum, maximum, expected = _RANGES.get(name, (0, sys.maxsize, "a positive number"))
            if isinstance(value, int | float) and value != 0 and not minimum <= value <= maximum:
                raise InputError(f"`{name}` must be 0 or {expected}, got {value}.", name)
        if 0 < self.low_pass <= self.high_pass:
            raise InputError(
                f"`high_pass={self.high_pass}` must be below `low_pass={self.low_pass}`: they are "
                "the lower and the upper edge of the pass band, in Hz.",
                "high_pass",
                "low_pass",
            )
        if self.tr is not None and not MIN_TR <= self.tr <= MAX_TR:
            raise InputError(f"`tr` must be the repetition time in seconds, got {self.tr}.", "tr")
        if not self.confounds.strip(", +"):
            raise InputError("`confounds` is empty. Set it to columns or to none.", "confounds")
