"""The sites of scans, and the blocks within which held-out scans are compared."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from connectra.data.cohort import Cohort
from connectra.data.nuisance import find_site_column
from connectra.design.columns import encode_levels, has_column, parse_factor
from connectra.exceptions import InputError
from connectra.workflows.supervised.lengths import find_length_bins

NO_SITE = "none"


@dataclass(frozen=True)
class Blocks:
    """The `codes` (n_scans,) of each combination of a site and one of its length bins."""

    codes: np.ndarray
    site_column: str | None
    length_bin_count: int


def resolve_site_column(
    table: pd.DataFrame, site: str | None, target_column: str, harmonize: str | None = None
) -> str | None:
    """Return the column that `site` names, or else one found by its heading, or `harmonize`."""
    if site is not None:
        return None if site.casefold() == NO_SITE else site
    return find_site_column(drop_column(table, target_column), "site") or harmonize


def drop_column(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `table` without `column`, in any letter case."""
    return table.loc[:, table.columns.astype(str).str.casefold() != column.casefold()]


def read_levels(table: pd.DataFrame, column: str) -> np.ndarray:
    """Return the level of each row as a string. Missing cells form the level "n/a"."""
    return parse_factor(table, column).to_numpy(dtype=object, na_value="n/a").astype(str)


def match_levels(table: pd.DataFrame, column: str, known_levels: list[str]) -> np.ndarray:
    """Return each row's spelling in `known_levels`, or "" if it or `column` is absent."""
    if not has_column(table, column):
        return np.full(len(table), "")
    levels = read_levels(table, column)
    matches = np.array([*known_levels, ""])[encode_levels(pd.Series(levels), known_levels)]
    return np.where(np.isin(levels, known_levels), levels, matches)  # "n/a" can be a known level


def encode_sites(table: pd.DataFrame, site_column: str | None) -> np.ndarray:
    """Return the site code (n_scans,) of each row; all zero without a site column."""
    if site_column is None:
        return np.zeros(len(table), dtype=int)
    return pd.factorize(read_levels(table, site_column))[0]


def find_validation_blocks(cohort: Cohort, response: np.ndarray, site_column: str | None) -> Blocks:
    """Return the blocks of scans that a fitted model is validated on.

    `response` (n_scans, output_size) chooses the length bins, and changes no prediction.
    """
    codes = encode_sites(cohort.participants, site_column)
    control = find_length_bins(cohort.lengths, response, codes)
    if control is None:
        raise InputError(
            "The lengths of the validation scans almost determine their target, so a score could "
            "reflect length alone. Give scans of similar length."
        )
    return Blocks(control.blocks, site_column if np.ptp(codes) else None, control.bin_count)
