"""The options of each analysis: their names, types, defaults, limits and help, declared once.

A field is a keyword of the Python function, an option of the command and a key of run.json.
"""

from pathlib import Path
from typing import Annotated

from msgspec import Struct

from connectra._utils.option_structs import OptionSpec as Option

MIN_TR, MAX_TR = 0.05, 30.0  # seconds
RUNNING = "Running"  # the title of a panel of the command's help
_VALIDATION, _NETWORK, _INFERENCE = "Validation", "Neural network", "Inference"

Adjust = Annotated[str | None, Option("FORMULA", 'Terms to adjust for, such as "site + motion".')]
Groups = Annotated[
    str | None,
    Option("COLUMN", "Groups of dependent scans, such as families, or none (default: inferred)."),
]
Harmonize = Annotated[str | None, Option("COLUMN", "Remove these sites' effects with ComBat.")]
Seed = Annotated[int, Option("N", "Random seed.", RUNNING, minimum=0)]
Device = Annotated[str | None, Option("NAME", "cpu or cuda (default: cpu).", RUNNING)]
Jobs = Annotated[int | None, Option("N", "Number of cores (default: all).", RUNNING)]
Scheduler = Annotated[str | None, Option("ADDRESS", "Run on this Dask scheduler.", RUNNING)]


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
    pairwise: Annotated[
        str | None, Option("COLUMN", "Compare all levels of this tested factor.", _INFERENCE)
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
