"""Coded records of the scans and regions that are excluded from an analysis."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import pandas as pd


class ExclusionCode(StrEnum):
    """Cause of an exclusion. The values are stored in the `code` column of exclusions.tsv."""

    # Loading
    NO_SCAN = "no_scan"  # a table row without a scan
    NOT_IN_TABLE = "not_in_table"  # a scan without a table row
    FILTERED = "filtered"  # a row or a region that fails the user's condition
    # Quality control
    DUPLICATE_SCAN = "duplicate_scan"
    TOO_FEW_VOLUMES = "too_few_volumes"
    INVALID_REGION = "invalid_region"  # a constant or missing region, or a scan that has one
    # Analysis
    MISSING_VALUE = "missing_value"  # in a column that the analysis uses
    UNUSED_LEVEL = "unused_level"  # a factor level outside the comparison
    UNUSED_REGION = "unused_region"  # a region that a saved model does not use
    # Extraction
    HIGH_MOTION = "high_motion"
    LOW_COVERAGE = "low_coverage"
    EXTRACTION_FAILED = "extraction_failed"
    UNSPECIFIED = "unspecified"  # read from a table that has no `code` column


@dataclass(frozen=True)
class Exclusion:
    """One excluded scan or region.

    Attributes
    ----------
    kind : {"subject", "region"}
        Whether a scan or a region is excluded.
    name : str
        The scan's ID or the region's name.
    code : ExclusionCode
        The cause, for programs.
    reason : str
        The cause with its values, for readers.
    """

    kind: Literal["subject", "region"]
    name: str
    code: ExclusionCode
    reason: str


def build_exclusion_table(exclusions: Iterable[Exclusion]) -> pd.DataFrame:
    """Return one row per exclusion, with the text columns `kind`, `name`, `code` and `reason`."""
    rows = [(item.kind, item.name, item.code.value, item.reason) for item in exclusions]
    return pd.DataFrame(rows, columns=["kind", "name", "code", "reason"], dtype=str)
