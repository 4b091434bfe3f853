"""Inference of the position in the matrix, and the kind, of the values of edge vectors."""

import math
from dataclasses import dataclass

import numpy as np

from connectra.connectome.estimation import ROUNDING_TOLERANCE
from connectra.data.matrices import MAX_FISHER_Z, MIN_ACCEPTED_EIGENVALUE
from connectra.exceptions import InputError

# By columns, each triangle of a symmetric matrix is the other triangle by rows.
EDGE_ORDERS = ("lower-by-row", "upper-by-row")
ORDER_HINT = (
    "Set `edge_order=lower-by-row` (NumPy's tril_indices, nilearn, R's upper.tri, MATLAB's triu) "
    "or `edge_order=upper-by-row` (triu_indices, squareform, R's lower.tri, MATLAB's tril)"
)
# nilearn's sym_matrix_to_vec divides the diagonal by this.
_NILEARN_SCALE = math.sqrt(2)
MAX_ROUNDING_DEFICIT = 0.02
_MIN_DEFICIT_RATIO = 3


@dataclass(frozen=True)
class EdgeLayout:
    """The conversion of a vector to a matrix.

    Attributes
    ----------
    columns : ndarray of int of shape (n_regions, n_regions)
        Each entry's index in the vector.
    kind : str or None
        The kind of value. Unless it is "correlation" or "fisher-z", the diagonal is stored.
    order : str or None
        One of `EDGE_ORDERS`, or None if the edges are named.
    diagonal_scale : float
        The factor of a stored diagonal.
    """

    columns: np.ndarray
    kind: str | None
    order: str | None = None
    diagonal_scale: float = 1.0

    def build_matrix(self, vector: np.ndarray) -> np.ndarray:
        """Return the matrix (n_regions, n_regions) of one vector."""
        matrix = vector.take(self.columns)
        diagonal = np.einsum("kk->k", matrix)
        if self.kind in ("correlation", "fisher-z"):
            diagonal[:] = self.kind == "correlation"
        else:
            diagonal *= self.diagonal_scale
        return matrix

    def measure_deficit(self, sample: np.ndarray) -> float:
        """Return how far the smallest eigenvalue of the correlations in `sample` is below zero."""
        deficit = 0.0
        for vector in sample:
            matrix = self.build_matrix(np.nan_to_num(vector, posinf=0, neginf=0))
            is_valid = np.count_nonzero(matrix, axis=0) > 1
            matrix = matrix[np.ix_(is_valid, is_valid)]
            if self.kind == "fisher-z":
                matrix = np.tanh(matrix) + np.eye(len(matrix))
            if (variances := np.diagonal(matrix)).min(initial=1) <= 0:
                return math.inf
            matrix = matrix / np.sqrt(np.outer(variances, variances))
            deficit = max(deficit, -np.linalg.eigvalsh(matrix).min(initial=0))
            if deficit > 1 - _MIN_DEFICIT_RATIO * MIN_ACCEPTED_EIGENVALUE:
                break
        return deficit


def list_plausible_layouts(
    sample: np.ndarray, peak: float, kind: str | None, named_columns: np.ndarray | None = None
) -> list[EdgeLayout]:
    """Return the layouts that the values do not refute.

    Parameters
    ----------
    sample : ndarray of shape (n_sampled_scans, n_values)
        Some of the vectors.
    peak : float
        The largest finite magnitude in all vectors.
    kind : str or None
        The kind of value, if it is stated.
    named_columns : ndarray of shape (n_regions, n_regions), optional
        The `columns` of named edges.
    """
    candidates: dict[str | None, np.ndarray] = {None: named_columns}  # type: ignore[dict-item]
    if named_columns is None:
        candidates = {order: _index_triangle(sample.shape[1], order, True) for order in EDGE_ORDERS}
    with_diagonal = {order: c for order, c in candidates.items() if np.diagonal(c).min() >= 0}
    edge_kind = kind or ("fisher-z" if peak > 1 + ROUNDING_TOLERANCE else "correlation")
    for order, columns in with_diagonal.items():
        diagonal = sample[:, np.diagonal(columns)]
        if kind != "covariance" and _is_placeholder_diagonal(diagonal, sample):
            is_z = kind is None and np.isinf(diagonal).any()
            return [EdgeLayout(columns, "fisher-z" if is_z else edge_kind, order)]
    if named_columns is None:
        candidates = {o: _index_triangle(sample.shape[1], o, False) for o in EDGE_ORDERS}
    layouts = [EdgeLayout(c, edge_kind, o) for o, c in candidates.items() if kind != "covariance"]
    if named_columns is not None and (kind in ("correlation", "fisher-z") or not with_diagonal):
        return layouts
    layouts = [] if named_columns is not None else _select_semidefinite(layouts, sample)
    if len(layouts) == 1 or kind in ("correlation", "fisher-z"):
        return layouts
    for scale in (1.0, _NILEARN_SCALE):
        covariances = [EdgeLayout(c, kind, order, scale) for order, c in with_diagonal.items()]
        covariances = [c for c in covariances if c.measure_deficit(sample) < MAX_ROUNDING_DEFICIT]
        if covariances:
            return covariances
    return layouts


def select_layout(
    layouts: list[EdgeLayout], edge_order: str | None, peak: float, source: str
) -> EdgeLayout:
    """Return the only one of `layouts` that agrees with `edge_order`, or raise `InputError`."""
    # The two orders coincide for named edges and for three values.
    selected = [
        layout
        for layout in layouts
        if edge_order in (None, layout.order) or not layout.order or layout.columns.max() < 3
    ]
    if len(selected) == 1:
        return selected[0]
    if selected:
        raise InputError(
            f"{source} is a vector of edges, and both orders of the triangle give valid "
            f"matrices. {ORDER_HINT}.",
            "edge_order",
        )
    if layouts:
        raise InputError(
            f"`edge_order={edge_order}` conflicts with {source} and the other vectors, which "
            f"give valid matrices only with `edge_order={layouts[0].order}`.",
            "edge_order",
        )
    causes = "`kind=fisher-z`, thresholding, partial correlations and another order"
    if peak > MAX_FISHER_Z:
        causes = "rescaled z statistics (FSLNets, UK Biobank), which have no known scale"
    raise InputError(
        f"{source} and the other vectors reach {peak:.3g}, and give indefinite matrices in both "
        f"orders of the triangle. Possible causes are {causes}. Pass Pearson correlations or "
        "their arctanh.",
        "kind",
    )


def is_unit_diagonal(diagonal: np.ndarray) -> np.ndarray:
    """Return a mask of the entries of `diagonal` that are 1, or nilearn's scaled 1."""
    return (np.abs(diagonal - 1) <= 0.004) | (np.abs(diagonal - 1 / _NILEARN_SCALE) <= 0.004)


def _index_triangle(value_count: int, order: str, has_diagonal: bool) -> np.ndarray:
    offset = int(not has_diagonal)
    size = (math.isqrt(8 * value_count + 1) - 1) // 2 + offset
    is_lower = order == "lower-by-row"
    entries = np.tril_indices(size, -offset) if is_lower else np.triu_indices(size, offset)
    columns = np.full((size, size), -1)
    columns[entries] = columns[entries[::-1]] = np.arange(value_count)
    return columns


def _is_placeholder_diagonal(diagonal: np.ndarray, sample: np.ndarray) -> bool:
    """Return whether `diagonal` has only values that stand for a correlation of one."""
    is_blank = ~np.isfinite(diagonal) | (np.abs(diagonal) < 1e-12)
    # The arctanh of a rounded 1 is finite. Unlike variances, it is far above all other values.
    is_large = (diagonal > MAX_FISHER_Z) & (diagonal < 19)
    if is_large.sum() < (np.isfinite(sample) & (np.abs(sample) > MAX_FISHER_Z)).sum() or (
        2 * len(np.unique(diagonal[is_large])) > is_large.sum()
    ):
        is_large[:] = False
    return bool((is_unit_diagonal(diagonal) | is_blank | is_large).all())


def _select_semidefinite(layouts: list[EdgeLayout], sample: np.ndarray) -> list[EdgeLayout]:
    """Return the layouts whose matrices are nearly semidefinite, and not far worse than another."""
    if layouts and np.array_equal(layouts[0].columns, layouts[1].columns):  # three regions
        layouts = layouts[:1]
    deficits = [layout.measure_deficit(sample) for layout in layouts]
    limit = _MIN_DEFICIT_RATIO * min(deficits, default=0) + MAX_ROUNDING_DEFICIT
    is_valid = min(deficits, default=0) <= -MIN_ACCEPTED_EIGENVALUE
    return [layout for layout, d in zip(layouts, deficits, strict=True) if is_valid and d <= limit]
