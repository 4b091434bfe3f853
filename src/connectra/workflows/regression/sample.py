"""Selection of the scans and the design, including the correction for unequal scan lengths.

A connectome's bias is proportional to 1 / length, and censoring shortens patients' scans most.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from connectra.connreg.problem import ProjectedDesign
from connectra.data.cohort import Cohort
from connectra.data.exclusions import ExclusionCode
from connectra.data.groups import resolve_persons
from connectra.data.nuisance import find_motion_columns
from connectra.design.matrix import Design, build_design
from connectra.exceptions import InputError

_MAX_CONFOUNDED_FRACTION = 0.5  # A term that retains more of its information is not confounded.
_COLLINEARITY_TOLERANCE = 1e-9  # on the unexplained fraction of the variance of 1 / length


class Sample(NamedTuple):
    """The scans to analyse and their design.

    `matrix` is ``design.matrix``, with a last column of 1 / length if the model adjusts for it.
    `length_note` states how unequal lengths were handled, and is None if they are equal or unknown.
    """

    cohort: Cohort
    design: Design
    matrix: np.ndarray
    length_note: str | None

    @property
    def adjustment_terms(self) -> list[str]:
        """The names of the terms that are adjusted for and not tested."""
        terms = [":".join(term) for term in self.design.spec[len(self.design.terms) :]]
        return terms if self.matrix is self.design.matrix else [*terms, "1/length"]


def select_sample(
    cohort: Cohort,
    test: str,
    adjust: str | None = None,
    reference: Mapping[str, object] | None = None,
    groups: str | None = None,
) -> Sample:
    """Exclude the scans that lack a covariate, build the design and correct for scan length."""
    table, motion_columns = cohort.participants, find_motion_columns(cohort.participants)
    design = build_design(
        table,
        test,
        adjust,
        ids=cohort.ids,
        reference=reference,
        spline_columns=motion_columns,
        persons=resolve_persons(cohort, groups),
    )
    complete = cohort.exclude_rows(design.excluded, ExclusionCode.MISSING_VALUE)
    sample = _correct_lengths(complete, design)
    if len(sample.cohort) < len(complete):  # cropping left a scan with a constant region
        remaining = select_sample(sample.cohort, test, adjust, reference, groups)
        return remaining._replace(length_note=sample.length_note)
    return sample


def _correct_lengths(cohort: Cohort, design: Design) -> Sample:
    """Adjust for 1 / length, or crop the series if that retains more information."""
    lengths, matrix = cohort.lengths, design.matrix
    if lengths is None or lengths.min() == lengths.max():
        return Sample(cohort, design, matrix, None)
    min_length, inverse_lengths = int(lengths.min()), 1 / lengths[:, None]
    prefix = f"Usable scan lengths differ ({min_length:,} to {int(lengths.max()):,} volumes)"

    def compute_unexplained_fraction(columns: np.ndarray) -> float:
        residuals = ProjectedDesign(inverse_lengths, columns).compute_residuals(inverse_lengths)
        return float(residuals.var() / inverse_lengths.var())

    if compute_unexplained_fraction(matrix[:, design.n_tested :]) < _COLLINEARITY_TOLERANCE:
        note = f"{prefix}; the adjustment columns already account for that."
        return Sample(cohort, design, matrix, note)

    # Adjusting retains this fraction of a term's information; cropping, `cropped_fraction`.
    unexplained = compute_unexplained_fraction(matrix)
    cropped_fraction = min_length * inverse_lengths.mean()
    confounded = [
        name
        for name, columns in design.terms.items()
        if unexplained
        < min(cropped_fraction, _MAX_CONFOUNDED_FRACTION)
        * compute_unexplained_fraction(np.delete(matrix, columns, axis=1))
    ]
    is_collinear = unexplained < _COLLINEARITY_TOLERANCE
    if confounded or is_collinear:
        prefix += f" and are confounded with {confounded[0] if confounded else 'the tested terms'}"
        if cohort.has_series:
            note = f"{prefix}, so all were cropped to {min_length:,}."
            return Sample(cohort.crop_series(min_length), design, matrix, note)
    if is_collinear:
        raise InputError(
            f"{prefix}. Length alone would give a significant result, and matrices cannot be "
            "cropped. Specify time series, or matrices computed from equal numbers of volumes."
        )
    note = f"{prefix}, so the model adjusts for 1/length."
    if confounded:
        note += " Time series could be cropped instead, which would give more power."
    return Sample(cohort, design, np.hstack([matrix, inverse_lengths]), note)
