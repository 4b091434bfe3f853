"""Scans that are stored as one vector of edges: a file each, or the rows of one table."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from connectra._utils.arrays import ArraySpool, iter_released
from connectra.data.limits import check_regions, check_scans, is_triangular_number
from connectra.data.matrices import KINDS, MAX_FISHER_Z, is_matrix
from connectra.data.quality_control import MIN_VOLUMES
from connectra.exceptions import InputError
from connectra.io.readers.edge_kinds import check_one_kind, resolve_kind
from connectra.io.readers.edge_layout import list_plausible_layouts, select_layout
from connectra.io.readers.edge_names import NamedEdges, parse_edge_names, select_measure
from connectra.io.readers.raw_scan import RawScan
from connectra.io.readers.variables import is_id_name, is_region_variable

# The `kind` of `split_edge_table` for edges whose kind of value is not stated.
EDGES = "edges"
_SAMPLE_SIZE = 100
_VISIT_HEADING = re.compile(r"(?i)(ses|session|visit|event|timepoint|wave)_?(id|name)?")
# Denoised series have no mean. Edges have means of this fraction of their deviation or more.
_MIN_MEAN_RATIO = 0.4

Labels = Mapping[str, tuple[str, ...]]


@dataclass
class EdgeScan(RawScan):
    """A vector of shape (1, n_values), until `expand_edge_vectors` replaces it by its matrix."""

    named_edges: NamedEdges | None = None


def find_edge_columns(headings: Sequence[str], source: object) -> np.ndarray | None:
    """Return the columns of named pairs, or of a numbered series of triangular length."""
    if edges := parse_edge_names(headings, source):
        return np.unique(edges.columns[edges.columns >= 0])
    patterns = [re.sub(r"\d+", "#", heading) for heading in headings]
    counts = Counter(patterns)
    count = max(counts.values())
    measures = [pattern for pattern in counts if counts[pattern] == count]
    pattern = select_measure(measures) or ""
    is_majority = 2 * count * len(measures) >= len(headings)
    if "#" not in pattern or not is_triangular_number(count) or not is_majority:
        return None
    numbers = {
        index: [*map(int, re.findall(r"\d+", heading))]
        for index, heading in enumerate(headings)
        if patterns[index] == pattern
    }
    return np.array(sorted(numbers, key=numbers.__getitem__))


def has_row_ids(vectors: Labels) -> bool:
    """Return whether the rows are of several participants, as those of a series are not."""
    return any(
        is_id_name(name)
        and len(set(cells)) > min(1, len(cells) - 1)
        and len(cells) < MIN_VOLUMES * len(set(cells))
        for name, cells in vectors.items()
    )


def has_text_ids(columns: Mapping[int, Sequence]) -> bool:
    """Return whether a column of text is all distinct, and one is not first, unlike in a series."""
    texts = {
        index: cells
        for index, cells in columns.items()
        if isinstance(cells[0], str) and re.search(r"[^\d.,+-]", cells[0])
    }
    return max(texts, default=0) > 0 and any(len(set(c)) == len(c) for c in texts.values())


def find_session_labels(vectors: Labels) -> list[str] | None:
    """Return each row's session, without punctuation, if a heading of `vectors` denotes one."""
    visits = next((v for name, v in vectors.items() if _VISIT_HEADING.fullmatch(name)), None)
    return [re.sub(r"^ses-|[\W_]", "", cell) for cell in visits] if visits else None


def split_edge_table(
    scan: RawScan, labels: Labels, kind: str | None, table_row_count: int | None
) -> list[RawScan] | None:
    """Return one scan per vector of edges in `scan`, or None if it is a series or a matrix.

    `labels` are the file's other columns or variables. See `read_scans` for the rest.
    """
    if kind == "series":
        return None
    transposed = replace(scan, values=scan.values.T, names=scan.row_labels, row_labels=scan.names)
    tables = [scan, transposed]
    if len(scan.values) != scan.values.shape[1] == table_row_count:
        tables.reverse()
    for table in [table for table in tables if table.values.shape[1] > 1]:
        table = _select_edge_columns(_drop_fisher_z_copies(table), labels)
        named_edges = parse_edge_names(table.names or (), scan.source)
        if named_edges or _has_edge_rows(table, kind, table_row_count):
            return _split_rows(table, named_edges, labels)
    return None


def convert_to_edge_scan(scan: RawScan) -> RawScan:
    """Return one vector of a list as an `EdgeScan`, or unchanged if it cannot be edges."""
    (vector,) = split_edge_table(scan, {}, None, None) or [scan]
    return replace(
        vector,
        id=scan.id,
        vectors=scan.vectors,
        condition=scan.condition,
        position=scan.position,
        position_count=scan.position_count,
    )


def expand_edge_vectors(
    scans: Sequence[RawScan], edge_order: str | None, kind: str | None, notes: list[str]
) -> None:
    """Convert the vectors among `scans` to matrices in place, with one order for all."""
    groups: dict[tuple, list[EdgeScan]] = {}
    for scan in scans:
        if isinstance(scan, EdgeScan):
            key = scan.values.size, scan.named_edges and id(scan.named_edges)
            groups.setdefault(key, []).append(scan)
    if not groups:
        return
    unnamed = [group for (_, named), group in groups.items() if not named]
    if len(unnamed) > 1:
        first, second = (group[0] for group in sorted(unnamed, key=len)[:2])
        raise InputError(
            f"{first.source} has {first.values.size:,} edges and {second.source} has "
            f"{second.values.size:,}. Select the files of one `atlas`.",
            "atlas",
        )
    vectors = [scan for group in groups.values() for scan in group]
    peaks = np.array(list(map(_find_peak, iter_released(scan.values for scan in vectors))))
    peak, layouts = peaks.max(), []
    for group in groups.values():
        named = group[0].named_edges
        sample = _sample_vectors([scan.values[0] for scan in group])
        candidates = list_plausible_layouts(sample, peak, kind, named and named.columns)
        layout = select_layout(candidates, edge_order, peak, group[0].source)
        layouts.append(layout if kind else resolve_kind(layout, group, sample))
    if kind is None:
        pairs = zip(layouts, groups.values(), strict=True)
        check_one_kind([layout for layout, group in pairs for _ in group], vectors, peaks)
    for layout, group in zip(layouts, groups.values(), strict=True):
        spool = ArraySpool(len(group) * layout.columns.size * group[0].values.itemsize)
        for scan, vector in zip(group, iter_released(s.values for s in group), strict=True):
            scan.values, scan.kind = spool.append(layout.build_matrix(vector[0])), layout.kind
            scan.names = scan.names if len(scan.names or ()) == len(layout.columns) else None
    order = f"in the order {layout.order}" if layout.order else "by their names"
    reason = ", which alone gives valid matrices" if layout.order and not edge_order else ""
    notes.append(f"Vectors of {layout.kind or 'matrix'} values were read {order}{reason}.")
    if kind is None and layout.kind == "correlation":
        notes.append("No edge exceeds 1. If they are Fisher z values, set the kind option.")


def _find_peak(values: np.ndarray) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def _sample_vectors(vectors: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return evenly spaced vectors, fewer if they are long, since each is then strong evidence."""
    count = min(_SAMPLE_SIZE, max(5, 2**18 // len(vectors[0])))
    return np.array(vectors[:: math.ceil(len(vectors) / count)], dtype=np.float64)


def _drop_fisher_z_copies(table: RawScan) -> RawScan:
    """Return `table` without the columns that are the arctanh of adjacent ones, or of one half."""
    width = table.values.shape[1]
    columns = np.arange(width % 2, width)  # An odd first column may be the IDs.
    if not is_triangular_number(width // 2):
        return table
    sample = _sample_vectors(table.values)
    for halves in (columns.reshape(-1, 2).T, columns.reshape(2, -1)):
        for r, z in (halves, halves[::-1]):
            is_copy = np.isclose(np.tanh(sample[:, z]), sample[:, r], 0, 0.011, equal_nan=True)
            if is_copy.all() and (np.abs(sample[:, z] - sample[:, r]) > 0.011).any():
                kept = np.setdiff1d(np.arange(width), z)
                names = table.names and tuple(table.names[index] for index in kept)
                return replace(table, values=table.values[:, kept], names=names)
    return table


def _select_edge_columns(table: RawScan, labels: Labels) -> RawScan:
    """Return `table` with the edges as `values`, and all labels of its rows as `vectors`."""
    values, names = table.values, table.names
    vectors = {name: cells for name, cells in labels.items() if len(cells) == len(values)}
    is_row_number = table.row_labels == tuple(map(str, range(len(values))))
    if table.row_labels and not is_row_number:
        vectors.setdefault("", table.row_labels)
    columns = find_edge_columns(names, table.source) if names else None
    if columns is None and not is_triangular_number(values.shape[1]) and len(values) > 1:
        has_ids = (values[:, 0] == np.rint(values[:, 0])).all()
        columns = np.arange(has_ids, values.shape[1])
    if columns is not None and not np.array_equal(columns, np.arange(values.shape[1])):
        for index in np.setdiff1d(np.arange(values.shape[1]), columns):
            cells = tuple(f"{number:.15g}" for number in values[:, index].tolist())
            vectors[names[index] if names else ""] = cells
        is_slice = (np.diff(columns) == 1).all()  # which needs no copy
        values = values[:, slice(columns[0], columns[-1] + 1) if is_slice else columns]
        names = names and tuple(names[index] for index in columns)
    return RawScan(values, names, table.source, vectors=vectors, value_label=table.value_label)


def _has_edge_rows(table: RawScan, kind: str | None, table_row_count: int | None) -> bool:
    """Return whether rows without named pairs are vectors of edges rather than volumes."""
    values = table.values
    if not is_triangular_number(values.shape[1]) or is_matrix(values):
        return False
    if len(values) == 1 or has_row_ids(table.vectors) or kind in (*KINDS, EDGES):
        return True
    sample = _sample_vectors(values)
    is_raw_intensity = not (sample < 0).any() and np.median(np.nan_to_num(sample)) > MAX_FISHER_Z
    if values.shape[1] == 3 or is_raw_intensity:
        return False
    finite = np.nan_to_num(sample, posinf=0, neginf=0).clip(-MAX_FISHER_Z, MAX_FISHER_Z)
    has_means = np.abs(finite.mean(axis=0)).mean() > _MIN_MEAN_RATIO * finite.std(axis=0).mean()
    if not (has_means or len(values) == table_row_count):
        return False
    return len(list_plausible_layouts(sample, _find_peak(sample), None)) == 1


def _split_rows(table: RawScan, named_edges: NamedEdges | None, labels: Labels) -> list[RawScan]:
    count, source = len(table.values), table.source
    size = math.isqrt(2 * table.values.shape[1]) + 1
    check_scans(count, source)
    check_regions(size, source)
    vectors = table.vectors if count > 1 else {}
    ids = _find_ids(vectors)
    names = (v for k, v in labels.items() if is_region_variable(k) and len(v) in (size - 1, size))
    regions = named_edges.regions if named_edges else next(names, None)
    regions = None if regions in vectors.values() and not named_edges else regions
    stems = {re.sub(r"\d", "", name) for name in table.names or ()}
    heading = named_edges.affix if named_edges else stems.pop() if len(stems) == 1 else ""
    scans: list[RawScan] = []
    for i in range(count):
        name = f"row {i + 1} of {source}" if count > 1 else source
        scan = EdgeScan(table.values[i : i + 1], regions, name, id=ids[i] if ids else None)
        scan.position, scan.position_count, scan.named_edges = i, count, named_edges
        scan.vectors = vectors if ids in (None, *vectors.values()) else {}
        scan.value_label = f"{table.value_label} {heading}"
        scans.append(scan)
    return scans


def _find_ids(vectors: Labels) -> tuple[str, ...] | None:
    """Return the rows' IDs, followed by their sessions if they repeat."""
    candidates = [cells for name, cells in vectors.items() if is_id_name(name)]
    row_labels = vectors.get("", ())
    if row_labels != tuple(map(str, range(1, len(row_labels) + 1))):
        candidates.append(row_labels)
    if not candidates:
        return None
    ids = candidates[0]
    if len(set(ids)) == len(ids) or not (sessions := find_session_labels(vectors)):
        return ids
    return tuple(f"{name}_ses-{session}" for name, session in zip(ids, sessions, strict=True))
