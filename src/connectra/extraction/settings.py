"""The settings of an extraction, with their defaults and valid ranges."""

import sys
from dataclasses import dataclass

from connectra.exceptions import InputError
from connectra.options import MAX_TR, MIN_TR

_FRACTION_RANGE = (0, 1, "a fraction up to 1")
_CUTOFF_RANGE = (1e-4, 10, "a frequency from 0.0001 to 10 Hz")
_RANGES: dict[str, tuple[float, float, str]] = {
    "smoothing": (0, 100, "a width of up to 100 mm"),
    "high_pass": _CUTOFF_RANGE,
    "low_pass": _CUTOFF_RANGE,
    "min_coverage": _FRACTION_RANGE,
    "min_region_coverage": _FRACTION_RANGE,
}


@dataclass(frozen=True)
class ExtractionSettings:
    """The options of `connectra.extract`, which documents them. Zero disables a step or a limit."""

    smoothing: float = 6.0
    high_pass: float = 0.01
    low_pass: float = 0.15
    confounds: str = "motion,white_matter,csf"
    zscore: bool = True
    max_translation: float = 3.0
    max_rotation: float = 3.0
    min_coverage: float = 0.8
    min_region_coverage: float = 0.5
    censor: float = 0.0
    dummy_scans: int | None = None
    tr: float | None = None
    assume_aligned: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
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

    @property
    def confound_patterns(self) -> list[str]:
        """The column names and ``*`` patterns in `confounds`, with ``motion`` expanded."""
        from connectra.io.readers.motion import ROTATIONS, TRANSLATIONS  # --help loads no pandas

        aliases = {"motion": (*TRANSLATIONS, *ROTATIONS), "none": ()}
        names = self.confounds.replace(",", " ").replace("+", " ").split()
        return [column for name in names for column in aliases.get(name.lower(), (name,))]
