"""Unused columns that behave like a site or a scan length, whatever their headings.

Such a column may also be a trait, whose removal would remove the effect of interest. So it is only
reported, and the user decides.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from connectra._utils.arrays import iter_row_slices
from connectra._utils.parallel import map_in_threads
from connectra.data.cohort import Cohort
from connectra.data.nuisance import (
    find_motion_columns,
    find_repetition_time_column,
    has_site_word,
    read_numbers,
    split_heading,
)
from connectra.data.repeats import subsample_indices
from connectra.data.sites import read_levels
from connectra.data.structure import SampleStructure
from connectra.design.columns import normalize_heading, parse_factor
from connectra.exceptions import InputError

ASSOCIATION_LEVEL = 0.05
MIN_SCANS_PER_SITE = 4  # on average
MAX_MISSING_FRACTION = 0.2
# The leave-one-out R squared of a site given the connectomes, and its product with the scan count.
MIN_SITE_R2, MIN_SITE_STATISTIC = 0.2, 14
# Rank correlations with the noise: the smallest that is evidence, and one that suffices alone.
MIN_NOISE_CORRELATION, CLEAR_NOISE_CORRELATION = 0.3, 0.7
MAX_SCANS, MAX_REGIONS = 600, 128  # These bound the cost.
_EIGENVALUE_OFFSET = 0.01  # bounds the logarithm for a singular matrix
_MAX_TRAIT_LEVELS = 5
_TRAIT_WORDS = re.compile(
    r"\b(sex|gender|(fe)?males?|wom[ae]n|age|dx|dsm|icd|controls?|hc|healthy|patients?|cases?|drugs?"
    r"|placebo|meds?|race|severity|stage"
    r"|(diagnos|subtype|disorder|medic(at|in)|treat|handed|ethnic|geno|smok|educat|symptom)\w*)\b"
)
_LENGTH_WORDS = re.compile(
    r"(volumes|vols|frames|points|trs|dof|length|duration|samples|scans|censored|scrubbed)\b"
    r"|\b(min(ute)?|sec(ond)?)s?\b"
)


@dataclass(frozen=True)
class ColumnScreen:
    """Tests of the columns that an analysis does not use, on one scan per group.

    Attributes
    ----------
    cohort : Cohort
    structure : SampleStructure
        That of `cohort`.
    response : ndarray of shape (n_scans, n_responses)
        The target, or the tested columns.
    covariates : ndarray of shape (n_scans, n_covariates)
        The columns that are adjusted for, apart from the sites of `structure`.
    used_columns : collection of str
        The names of the columns that the analysis reads.
    """

    cohort: Cohort
    structure: SampleStructure
    response: np.ndarray
    covariates: np.ndarray
    used_columns: Collection[str]

    def find_site(self) -> tuple[str, float] | None:
        """Return a column that may be a site, and the p-value of its association, or None."""
        for name in self._iter_unused_columns():
            if not 2 <= self._table[name].nunique() <= len(self._rows) / MIN_SCANS_PER_SITE:
                continue
            factor = parse_factor(self._table, name)
            if factor.isna().mean() > MAX_MISSING_FRACTION or _is_trait(factor):
                continue
            levels = read_levels(self._table, name)
            indicators = pd.get_dummies(levels).to_numpy(float)
            if (p := self._test_association(indicators)) <= ASSOCIATION_LEVEL and (
                has_site_word(name)
                or (self._overlaps_response(levels) and self._marks_connectomes(indicators))
            ):
                return name, p
        return None

    def check_lengths(self) -> None:
        """Raise `InputError` if a column may record the unknown lengths of matrices."""
        if self.cohort.lengths is not None or self.cohort.ignores_lengths:
            return
        for name in self._iter_unused_columns():
            values = read_numbers(self._table[name])
            if values is None or len(values) < (1 - MAX_MISSING_FRACTION) * len(self._rows):
                continue
            has_length_word = bool(_LENGTH_WORDS.search(split_heading(name)))
            is_count = values.min() >= 10 and not (values % 1).any()
            if not (has_length_word or (is_count and not _is_trait(values))):
                continue
            ranks = values.reindex(self._table.index).fillna(values.median()).rank().to_numpy()
            if self._test_association(ranks[:, None]) > ASSOCIATION_LEVEL:
                continue
            r = _correlate_residuals(ranks, self._noise_ranks, self._adjustment)
            min_r = max(MIN_NOISE_CORRELATION, 3 / np.sqrt(len(ranks)))
            # Without a heading as evidence, short scans must be noisier at one target value too,
            # unless the target leaves too little variation in length to show it.
            r_within = _correlate_residuals(ranks, self._noise_ranks, self._adjustment_and_response)
            is_evident = has_length_word or r_within < -min_r or r < -CLEAR_NOISE_CORRELATION
            if is_evident and abs(r) > min_r:
                raise InputError(
                    f"Column '{name}' appears to describe the scan length: it is associated with "
                    f"the noise in the matrices (r = {r:.2f}) and with the variable of interest, "
                    "so length alone could give a significant result. Set `volumes` to the column "
                    "that counts each scan's usable volumes, or set `volumes=none` to ignore it.",
                    "volumes",
                )

    def _iter_unused_columns(self) -> Iterator[str]:
        table, columns = self._table, self.structure.site_columns
        used = [*self.used_columns, *find_motion_columns(table), find_repetition_time_column(table)]
        keys = {normalize_heading(name) for name in [*used, columns.site] if name}
        for name in table.columns.drop_duplicates(keep=False):
            if isinstance(name, str) and normalize_heading(name) not in keys:
                yield name

    @cached_property
    def _rows(self) -> np.ndarray:
        """One scan per group, at a different position in each, so that every visit occurs."""
        if (groups := self.structure.groups) is None:
            return np.arange(len(self.cohort))
        order = np.random.default_rng(0).permutation(len(groups))
        return np.sort(order[np.unique(groups[order], return_index=True)[1]])

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self.cohort.participants.iloc[self._rows].reset_index(drop=True)

    @cached_property
    def _adjustment(self) -> np.ndarray:
        sites = np.zeros(len(self.cohort)) if self.structure.sites is None else self.structure.sites
        return np.hstack([pd.get_dummies(sites).to_numpy(float), self.covariates])[self._rows]

    @cached_property
    def _adjustment_and_response(self) -> np.ndarray:
        return np.hstack([self._adjustment, self.response[self._rows]])

    @cached_property
    def _noise_ranks(self) -> np.ndarray:
        """The ranks of the scans' log-determinants, negated, after whitening by their mean.

        Fewer volumes spread the eigenvalues, also where filtering has made the matrices singular.
        """
        regions = subsample_indices(len(self.cohort.regions), MAX_REGIONS // 2)
        stack = self.cohort.matrices.select_regions(regions).select_rows(self._rows)
        blocks = list(iter_row_slices(stack.shape))
        total = sum(stack[rows].sum(axis=0, dtype=np.float64) for rows in blocks)
        variances, vectors = linalg.eigh(total / len(stack))
        whitening = vectors / np.sqrt(variances.clip(_EIGENVALUE_OFFSET))

        def compute_noise(rows: slice) -> np.ndarray:
            whitened = whitening.T @ stack[rows] @ whitening
            scales = np.sqrt(np.einsum("nkk->nk", whitened).clip(_EIGENVALUE_OFFSET))
            eigenvalues = np.linalg.eigvalsh(whitened / (scales[:, :, None] * scales[:, None, :]))
            return -np.log(eigenvalues.clip(0) + _EIGENVALUE_OFFSET).sum(axis=1)

        noise = np.concatenate(map_in_threads(compute_noise, blocks, self.cohort.jobs))
        return pd.Series(noise).rank().to_numpy()

    @cached_property
    def _kernel_spectrum(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A subsample of `_rows`, and the eigenpairs of its kernel given all known columns."""
        indices = subsample_indices(len(self._rows), MAX_SCANS)
        regions = subsample_indices(len(self.cohort.regions), MAX_REGIONS)
        edges = (
            self.cohort.matrices.select_regions(regions).edges[self._rows[indices]].astype(float)
        )
        edges = (edges - edges.mean(axis=0)) / np.maximum(edges.std(axis=0), 1e-9)
        basis = linalg.null_space(self._adjustment_and_response[indices].T)
        eigenvalues, vectors = linalg.eigh(basis.T @ (edges @ edges.T / edges.shape[1]) @ basis)
        return indices, eigenvalues, basis @ vectors

    def _test_association(self, columns: np.ndarray) -> float:
        """Return the Bonferroni p-value of the F-tests of `columns` on each adjusted response."""
        response = self.response[self._rows]
        reduced, reduced_dof = _compute_residuals(response, self._adjustment)
        full, dof = _compute_residuals(response, np.hstack([self._adjustment, columns]))
        varies = reduced.var(axis=0) > 1e-9 * response.var(axis=0)
        if dof in (0, reduced_dof) or not varies.any():
            return 1.0
        ratios = np.minimum(full.var(axis=0)[varies] / reduced.var(axis=0)[varies], 1)
        return float(special.betainc(dof / 2, (reduced_dof - dof) / 2, ratios).min() * len(ratios))

    def _overlaps_response(self, levels: np.ndarray) -> bool:
        """Return whether the response varies within a level, as it does not within a subtype."""
        return bool(
            (pd.DataFrame(self.response[self._rows]).groupby(levels).nunique() > 1).any().any()
        )

    def _marks_connectomes(self, indicators: np.ndarray) -> bool:
        """Return whether ridge regression on the edges predicts `indicators` of left-out scans."""
        indices, eigenvalues, vectors = self._kernel_spectrum
        scores, errors = vectors.T @ indicators[indices], []
        for penalty in (1e6, 10, 1, 0.1):  # The first is the model without the edges.
            weights = 1 / (eigenvalues + penalty)
            diagonal = vectors**2 @ weights
            is_predictable = diagonal > 1e-9 / penalty
            residuals = (
                (vectors * weights)[is_predictable] @ scores / diagonal[is_predictable, None]
            )
            errors.append(np.sum(residuals**2))
        min_r2 = max(MIN_SITE_R2, MIN_SITE_STATISTIC / len(indices))
        return bool(errors[0] > 1e-9 and min(errors) < (1 - min_r2) * errors[0])


def _is_trait(values: pd.Series) -> bool:
    """Return whether the heading or the levels describe the participant, as sex or dx do."""
    distinct = values.dropna().unique()  # Among many levels, one can be a name like Case Western.
    levels = list(map(split_heading, distinct)) if len(distinct) <= _MAX_TRAIT_LEVELS else []
    words = levels if has_site_word(values.name) else [split_heading(values.name), *levels]
    return set(levels) == {"m", "f"} or any(map(_TRAIT_WORDS.search, words))


def _compute_residuals(values: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the least-squares residuals of `values` and their degrees of freedom."""
    coef, _, rank, _ = np.linalg.lstsq(columns, values)
    return values - columns @ coef, len(values) - int(rank)


def _correlate_residuals(first: np.ndarray, second: np.ndarray, columns: np.ndarray) -> float:
    x, y = _compute_residuals(np.column_stack([first, second]), columns)[0].T
    return float(x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), 1e-6))
