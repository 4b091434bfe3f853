"""The part of run.json that every kind of result shares."""

from typing import Any, Literal

from msgspec import Struct, field

# The variables with which the table `demographics` begins if persons are repeated.
PERSON_COUNT, SCAN_COUNT = "number of people", "number of scans"


class FilterSummary(Struct, frozen=True):
    """A condition that selected scans."""

    expression: str | None  # None for a Boolean mask
    input_count: int  # number of scans that were tested
    excluded_count: int  # number that failed


class CohortSummary(Struct, frozen=True, kw_only=True):
    """The cohort that was analysed, after exclusions."""

    subjects: int  # number of scans
    regions: int
    shrinkage: float  # weight of the identity matrix in every connectome, in [0, 1]
    shrinkage_given: bool  # True if `shrinkage` was an option, False if it was estimated
    estimator: str
    input: Literal["series", "matrices"]
    lengths: tuple[int, int, int] | None  # minimum, median and maximum number of volumes
    filters: list[FilterSummary] = field(default_factory=list)  # in the order of application
    region_filters: list[str] = []  # the conditions that selected regions


class RunRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is needed to interpret and repeat a run."""

    format_version: int
    kind: str
    options: Any  # a struct of the module for `kind`
    seed: int | None
    versions: dict[str, str]  # by library
    checksums: dict[str, str]  # by input file
    timings: dict[str, float]  # seconds, by step
    notes: list[str]
    findings: Any  # a struct of the module for `kind`
    cohort: CohortSummary | None = None
    command: list[str] = []  # empty unless the run came from the command line
