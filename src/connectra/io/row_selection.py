"""Selection of a scan's row where several rows of the participants table match it."""

import re

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.design.columns import encode_equivalent_cells, normalize_heading
from connectra.design.expressions import ORIGINAL_LEVELS, evaluate_partial_condition
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import ScanEntry
from connectra.io.tables.participants import describe_table


def select_rows(
    entries: list[ScanEntry],
    candidates: list[list[int]],
    table: pd.DataFrame,
    id: str,
    where: str | None,
) -> list[list[int]]:
    """Return the `candidates` of each entry, with its own row first.

    Its other rows must repeat that row or fail `where`. If all of them fail `where`, the cohort's
    filter excludes the scan.
    """
    if all(len(rows) < 2 for rows in candidates):
        return candidates
    candidates = _match_conditions(entries, candidates, table.drop(columns=id))
    contents = _encode_rows(table, id)
    is_selected = np.ones(len(table), dtype=bool)
    if isinstance(where, str) and any(len(set(contents[rows])) > 1 for rows in candidates):
        is_selected = evaluate_partial_condition(where, table)
        table.attrs[ORIGINAL_LEVELS] = {
            normalize_heading(name): cells.dropna().unique().tolist()
            for name, cells in table.items()
            if normalize_heading(name) in normalize_heading(where)
        }
    for entry, rows in zip(entries, candidates, strict=True):
        selected = [row for row in rows if is_selected[row]]
        if len(set(contents[selected])) > 1:
            remedy = "" if "ses" in entry.entities else " and a field such as _ses-1 to the files"
            raise InputError(
                f"{entry.scan.source if entry.scan else entry.path} matches {len(selected)} rows "
                f"of {describe_table(table)}, whose {id} is "
                f"{format_truncated_list(list(table[id].iloc[selected]))}. Set `id` to a column "
                "that identifies each scan, set `where` to a condition that keeps one of these "
                f"rows, or add a column 'session'{remedy}.",
                *("id", "where"),
            )
    return [sorted(rows, key=lambda row: not is_selected[row]) for rows in candidates]


def _match_conditions(
    entries: list[ScanEntry], candidates: list[list[int]], table: pd.DataFrame
) -> list[list[int]]:
    """Narrow `candidates` by a column of words such as open and closed, if each path has one."""
    paths = [f"_{_join_fields(f'{entry.directory}/{entry.stem}')}_" for entry in entries]
    for _, column in table.items():
        if not 1 < column.nunique() <= max(map(len, candidates)):
            continue
        cells = list(map(_join_fields, column))
        words = set(filter(re.compile(r"[^\W\d_]").search, cells))
        found = [[word for word in words if f"_{word}_" in path] for path in paths]
        pairs = list(zip(found, candidates, strict=True))
        is_varying = any(len({cells[row] for row in rows}) > 1 for rows in candidates)
        if is_varying and all(len(own) == 1 for own, rows in pairs if rows):
            candidates = [[row for row in rows if cells[row] in own] for own, rows in pairs]
    return candidates


def _join_fields(value: object) -> str:
    return "_".join(re.findall(r"[^\W_]+", str(value).casefold()))


def _encode_rows(table: pd.DataFrame, id: str) -> np.ndarray:
    """Return integer codes (n_rows,) that are equal for rows of one ID with equivalent cells."""
    codes = [encode_equivalent_cells(cells) for name, cells in table.items() if name != id]
    rows = np.column_stack([pd.factorize(table[id])[0], *codes])
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()
