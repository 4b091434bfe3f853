"""Reading of one or more participants tables into a single table."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.design.columns import encode_equivalent_cells, normalize_heading
from connectra.exceptions import InputError
from connectra.io.id_matching import normalize_id
from connectra.io.table_join import VISIT_HEADINGS, normalize_session
from connectra.io.tables.delimited import WORKBOOK_SUFFIXES
from connectra.io.tables.participants import describe_table, move_id_column_first, read_participants

TableSource: TypeAlias = str | os.PathLike | pd.DataFrame


def list_table_sources(
    participants: TableSource | Sequence[TableSource] | None,
) -> list[TableSource]:
    """Return the `participants` parameter as a list of paths and DataFrames."""
    if participants is None:
        return []
    sources = list(participants) if isinstance(participants, list | tuple) else [participants]
    if not all(isinstance(source, TableSource) for source in sources):
        message = "`participants` must be a DataFrame, a path, or a list of these."
        raise InputError(message, "participants")
    return sources


def read_tables(sources: Sequence[TableSource], id: str, sheet: str | None) -> pd.DataFrame:
    """Stack the tables that have the same columns, and join the others by `id`.

    Parameters
    ----------
    sources : sequence of path-like or pandas.DataFrame
        At least one table.
    id : str
        The ID column. A session column that two tables share is also a key of their join.
    sheet : str or None
        The worksheet to read from each workbook.

    Returns
    -------
    pandas.DataFrame
        The rows of the first table, followed by the rows that only later tables have.
    """
    has_workbook = any(str(s).lower().endswith(WORKBOOK_SUFFIXES) for s in sources)
    tables_by_columns = defaultdict(list)
    headings: dict[str, str] = {}  # the first spelling of each heading, by its lower case
    for source in sources:
        if isinstance(source, pd.DataFrame):
            table = move_id_column_first(source, id)
        else:
            ignores_sheet = has_workbook and Path(source).suffix.lower() not in WORKBOOK_SUFFIXES
            table = read_participants(Path(source), id, None if ignores_sheet else sheet)
        if len(sources) == 1:
            return table
        if len({str(name).lower() for name in table}) == table.shape[1]:
            table.columns = [headings.setdefault(str(name).lower(), name) for name in table]
        if not table.columns.is_unique:
            raise InputError(
                f"{describe_table(table)} repeats a column name, so it cannot be merged."
            )
        tables_by_columns[frozenset(table.columns)].append(table)
    stacks = [
        _set_source(pd.concat(group, ignore_index=True), group)
        for group in tables_by_columns.values()
    ]
    merged = stacks[0]
    for table in stacks[1:]:
        merged = _set_source(_join_tables(merged, table, id), [merged, table])
    return merged


def _set_source(table: pd.DataFrame, parts: list[pd.DataFrame]) -> pd.DataFrame:
    table.attrs["source"] = " and ".join(map(describe_table, parts))
    return table


def _join_tables(left: pd.DataFrame, right: pd.DataFrame, id: str) -> pd.DataFrame:
    """Return the outer join, in which a shared column takes the value of whichever side has one."""
    sources = f"{describe_table(left)} and {describe_table(right)}"
    if id not in left or id not in right:
        message = f"{sources} have different columns, so both need the column '{id}'. Set `id`."
        raise InputError(message, "id")
    shared_columns = [name for name in left.columns if name in right]
    session_columns = [name for name in shared_columns if normalize_heading(name) in VISIT_HEADINGS]
    left, right = _align_rows(left, right, id, session_columns, sources)
    if shared_columns == [id] and not (left[id].notna() & right[id].notna()).any():
        left_ids, right_ids = (format_truncated_list(list(t[id].dropna())) for t in (left, right))
        raise InputError(f"{sources} have no {id} in common: {left_ids} versus {right_ids}.")
    for name in shared_columns:
        first, second = left[name], right[name]
        if name not in (id, *session_columns):
            codes = encode_equivalent_cells(pd.concat([first, second], ignore_index=True))
            first_codes, second_codes = codes.reshape(2, -1)
            first, second = first.mask(first_codes < 0), second.mask(second_codes < 0)
            if (conflicts := first.notna() & second.notna() & (first_codes != second_codes)).any():
                row = conflicts.idxmax()
                raise InputError(
                    f"{sources} conflict: the {name} of {left[id][row]} is {first[row]} and "
                    f"{second[row]}. Correct the value, or rename one of the columns."
                )
        left[name] = first.astype(object).where(first.notna(), second).infer_objects()
    return left.join(right.drop(columns=shared_columns))


def _align_rows(
    left: pd.DataFrame, right: pd.DataFrame, id: str, session_columns: list[str], sources: str
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return both tables with one row per matched pair or unmatched row, in the order of `left`."""
    left, right = (t[t[id].notna()].drop_duplicates().reset_index(drop=True) for t in (left, right))
    # If one table has both sub-1 and sub-01, they are different participants and spelling matters.
    is_literal = any(t[id].map(normalize_id).nunique() < t[id].nunique() for t in (left, right))

    def build_keys(table: pd.DataFrame, side: str) -> pd.DataFrame:
        ids = table[id] if is_literal else table[id].map(normalize_id)
        keys = table[session_columns].map(normalize_session)
        return keys.assign(id=ids, **{side: table.index})

    pairs = build_keys(left, "left").merge(build_keys(right, "right"), how="outer")
    pairs = pairs.sort_values(["left", "right"])
    matched = pairs.dropna()
    is_ambiguous = matched["left"].duplicated(keep=False) & matched["right"].duplicated(keep=False)
    if is_ambiguous.any():
        name = left[id][matched["left"][is_ambiguous].iloc[0]]
        raise InputError(f"{sources} both have several rows for {name}. Add a column 'session'.")
    return (
        left.reindex(pairs["left"]).reset_index(drop=True),
        right.reindex(pairs["right"]).reset_index(drop=True),
    )
