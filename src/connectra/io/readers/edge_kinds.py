"""Evidence on whether vectors of edges contain correlations, Fisher z values, or both."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from connectra._utils.arrays import iter_released
from connectra.connectome.estimation import ROUNDING_TOLERANCE
from connectra.data.matrices import MAX_FISHER_Z, MIN_ACCEPTED_EIGENVALUE
from connectra.exceptions import InputError
from connectra.io.readers.edge_layout import MAX_ROUNDING_DEFICIT, EdgeLayout, is_unit_diagonal
from connectra.io.readers.edge_names import parse_kind_label
from connectra.io.readers.raw_scan import RawScan

_MAX_RUN_P = 0.001
_MAX_MIXTURE_LOG_RATIO = 6
_EM_ITERATION_COUNT = 30
# With fewer regions, the Fisher z values of a weakly connected scan are often valid correlations.
_MIN_DECISIVE_REGION_COUNT = 40
_MAX_TESTED_VECTORS = 100


def resolve_kind(layout: EdgeLayout, scans: Sequence[RawScan], sample: np.ndarray) -> EdgeLayout:
    """Return `layout` with the kind that labels state; raise `InputError` if it is ambiguous."""
    if layout.kind not in ("correlation", "fisher-z"):
        return layout
    is_labelled_z = np.array([parse_kind_label(s.value_label) == "fisher-z" for s in scans])
    diagonal = np.diagonal(layout.columns)
    if has_diagonal := diagonal.min() >= 0:
        vectors = iter_released(scan.values for scan in scans)
        is_one = np.array([is_unit_diagonal(values[0, diagonal]).any() for values in vectors])
        if is_one.all():
            return layout
        if is_one.any():
            other = scans[int(is_one.argmin())].source
            problem = (
                f"{scans[int(is_one.argmax())].source} has a diagonal of 1, but {other} does not"
            )
            raise _build_mixture_error(problem)
    if layout.kind == "fisher-z" or is_labelled_z.all():
        return replace(layout, kind="fisher-z")
    if is_labelled_z.any():
        first, second = (
            scans[int(is_labelled_z.argmax())].source,
            scans[int(is_labelled_z.argmin())].source,
        )
        raise _build_mixture_error(f"{first} is labelled as Fisher z, but {second} is not")
    if has_diagonal:
        evidence = "their diagonal is zero or missing, as is usual for Fisher z values"
    elif all(parse_kind_label(scan.file_stem) == "fisher-z" for scan in scans):
        evidence = "the file name suggests Fisher z values"
    elif _is_valid_only_as_fisher_z(layout, sample):
        evidence = "they are indefinite as correlations and valid as their arctanh"
    else:
        return layout
    raise InputError(
        f"{scans[0].source} and the other vectors are within [-1, 1], but {evidence}. "
        "Set `kind=fisher-z` or `kind=correlation`.",
        "kind",
    )


def check_one_kind(
    layouts: Sequence[EdgeLayout], scans: Sequence[RawScan], peaks: np.ndarray
) -> None:
    """Raise `InputError` if some of apparent Fisher z vectors are probably correlations.

    Each scan has an item of `layouts`, and its largest finite magnitude in `peaks`.
    """
    is_bounded = peaks <= 1 + ROUNDING_TOLERANCE
    if layouts[0].kind != "fisher-z" or is_bounded.all() or not is_bounded.any():
        return
    index = _find_bounded_run(is_bounded)
    if index is None and _compute_mixture_log_ratio(peaks[peaks > 0]) > _MAX_MIXTURE_LOG_RATIO:
        index = int((peaks * is_bounded).argmax())
    if index is None and len(layouts[0].columns) >= _MIN_DECISIVE_REGION_COUNT:
        index = _find_valid_correlations(layouts, scans, peaks)
    if index is not None:
        other = scans[int(is_bounded.argmin())].source
        raise _build_mixture_error(
            f"No edge exceeds 1 in {scans[index].source} ({is_bounded.sum():,} of {len(scans):,} "
            f"vectors), as for correlations, but edges in {other} do"
        )


def _build_mixture_error(problem: str) -> InputError:
    return InputError(
        f"{problem}. Correlations appear to be mixed with Fisher z values. Convert the vectors to "
        "one kind, or set `kind=fisher-z` if all contain Fisher z values.",
        "kind",
    )


def _is_valid_only_as_fisher_z(layout: EdgeLayout, sample: np.ndarray) -> bool:
    if np.allclose(sample, sample.round(2), rtol=0, atol=1e-6, equal_nan=True):
        return False  # Coarse rounding also makes correlations indefinite.
    as_fisher_z = replace(layout, kind="fisher-z")
    return (
        layout.measure_deficit(sample)
        > MAX_ROUNDING_DEFICIT
        > 10 * as_fisher_z.measure_deficit(sample)
    )


def _find_bounded_run(is_bounded: np.ndarray) -> int | None:
    """Return the start of a run of bounded vectors that is too long for a random order."""
    from scipy.stats import hypergeom

    unbounded = np.flatnonzero(~is_bounded)
    starts = np.r_[0, unbounded + 1]
    lengths = np.r_[unbounded, len(is_bounded)] - starts
    p_bound = len(starts) * hypergeom.pmf(0, len(is_bounded), len(unbounded), lengths.max())
    return int(starts[lengths.argmax()]) if p_bound < _MAX_RUN_P else None


def _compute_mixture_log_ratio(peaks: np.ndarray) -> float:
    """Return the log likelihood ratio of mixed z and tanh(z) to z alone, for log-normal z."""
    is_bounded = peaks < 1
    r = np.where(is_bounded, peaks, 0.5)
    logs = np.log([peaks.clip(max=MAX_FISHER_Z), np.arctanh(r)])
    jacobians = np.exp(-logs) * [np.ones(len(r)), is_bounded / (1 - r**2)]

    def maximize_log_likelihood(is_correlation: np.ndarray) -> float:
        weights = np.array([~is_correlation, is_correlation], float)
        for _ in range(_EM_ITERATION_COUNT):
            squares = (logs - np.average(logs, weights=weights)) ** 2
            variance = np.average(squares, weights=weights) + 1e-4
            densities = jacobians * np.exp(-squares / (2 * variance)) / np.sqrt(variance)
            densities *= weights.mean(axis=1, keepdims=True)
            totals = densities.sum(axis=0) + 1e-300
            weights = densities / totals
        return float(np.log(totals).sum())

    return maximize_log_likelihood(is_bounded) - maximize_log_likelihood(np.zeros_like(is_bounded))


def _find_valid_correlations(
    layouts: Sequence[EdgeLayout], scans: Sequence[RawScan], peaks: np.ndarray
) -> int | None:
    """Return the index of a vector that is valid as correlations, if most are far from valid."""

    def measure_deficit(index: int) -> float:
        layout = replace(layouts[index], kind="correlation")
        return layout.measure_deficit(scans[index].values.astype(np.float64))

    is_bounded = peaks <= 1 + ROUNDING_TOLERANCE
    unbounded = np.flatnonzero(~is_bounded)
    deficits = list(map(measure_deficit, unbounded[:: len(unbounded) // 10 + 1]))
    if np.median(deficits) < -MIN_ACCEPTED_EIGENVALUE:
        return None
    # Correlations like those of the other scans reach at least tanh(1).
    candidates = np.flatnonzero(is_bounded & (peaks > np.tanh(1)))
    candidates = candidates[np.argsort(-peaks[candidates])[:_MAX_TESTED_VECTORS]].tolist()
    return next((i for i in candidates if measure_deficit(i) < ROUNDING_TOLERANCE), None)
