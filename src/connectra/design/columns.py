"""Interpretation of a participants table's columns: numbers, factor levels and missing values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.exceptions import InputError

MISSING_WORDS = (
    *("", "n/a", "na", "n.a.", "nan", "<na>", "nat", "null", "missing", ".", "-", "--", "?"),
    *("#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"),  # spreadsheets
)
MISSING_CODES = (-9999, -999)
# Numbers that questionnaires reserve for "unknown" or "refused": 9, 99, 998, 777, 999.9, -1.
_SENTINEL = re.compile(r"-?((\d)\2{2,}|9+[5-9]|77|88|9)(\.9+)?|-\d")
_MIN_ROWS_FOR_RANGE = 10
# Grades such as +, ++, +/- and 1+. In a column that has one, - and -- are grades too.
_POSITIVE_GRADE = re.compile(r"[-/( ]*[+±][-+/) ]*|1\+")
_RAW_CALL = re.compile(r"\s*raw\(\s*`?(.+?)`?\s*\)\s*")
_NUMBER_WITH_UNIT = r"[<>~]?[-+]?\d+(?:[.,]\d+)?\s*\D{1,7}"
_MAX_LEVELS_WITH_UNIT = 10
_WORD_SEPARATOR = re.compile(r"(?<=[^\W\d_])[_-](?=[^\W\d_])")
_MIN_NEGATIVE_CODE_DISTANCE = 6
_ALLELE_PAIRS = re.compile(r"(?i:([a-z])/?\1)+|[a-z][A-Z]")
# The first two are the spellings that BIDS defines for sex and for handedness.
_ABBREVIATIONS = (
    {"m": "male", "man": "male", "f": "female", "woman": "female", "o": "other"},
    {"l": "left", "r": "right", "a": "ambidextrous"},
    {"y": "yes", "n": "no"},
)
TABLE_TITLE = "title"  # the key in `DataFrame.attrs` of another table's name in messages


def find_column(participants: pd.DataFrame, name: str) -> pd.Series:
    """Return the column `name`, ignoring letter case and spaces if there is no exact match."""
    name = unwrap_raw(participants, name)
    names = [str(column) for column in participants.columns.tolist()]
    matches = [i for i, column in enumerate(names) if column == name] or [
        i
        for i, column in enumerate(names)
        if _fold_case_and_spaces(column) == _fold_case_and_spaces(name)
    ]
    if len(matches) == 1:
        return participants.iloc[:, matches[0]].rename(name)
    if matches:
        raise InputError(f"The participants table has {len(matches)} columns called '{name}'.")
    hint = f"Its columns are: {format_truncated_list(names, 30)}."
    if similar := get_close_matches(name, names, n=1):
        hint = f"Did you mean '{similar[0]}'?"
    title = participants.attrs.get(TABLE_TITLE, "participants table")
    raise InputError(f"The {title} has no column '{name}'. {hint}")


def has_column(participants: pd.DataFrame, name: str) -> bool:
    """Return whether a column matches `name`, ignoring letter case and spaces."""
    return _fold_case_and_spaces(name) in map(_fold_case_and_spaces, participants.columns)


def unwrap_raw(participants: pd.DataFrame, name: str) -> str:
    """Return ``x`` for the name ``raw(x)``, which selects the column x without checks for codes."""
    match = _RAW_CALL.fullmatch(name)
    return match[1] if match and not has_column(participants, name) else name


def find_sentinel_codes(numbers: pd.Series) -> np.ndarray:
    """Return a mask of the codes such as 999 that lie far outside the range of other `numbers`."""
    candidates = numbers[numbers == numbers.round(3)].unique()
    codes = [value for value in candidates if _SENTINEL.fullmatch(_format_level(value))]
    others = numbers[~numbers.isin(codes)].dropna()
    if not codes or len(others) < _MIN_ROWS_FOR_RANGE:
        return np.zeros(len(numbers), dtype=bool)
    low, high = others.min(), others.max()
    lower_limit = low - max(high - low, abs(low) / 2, 1)
    upper_limit = high + max(high - low, abs(high) / 2, 1)
    if low >= 0:  # -7, -8 and -9 are codes in any column that is otherwise non-negative
        lower_limit = max(lower_limit, min(0, low - _MIN_NEGATIVE_CODE_DISTANCE))
    return ((numbers < lower_limit) | (numbers > upper_limit)).to_numpy()


def normalize_heading(heading: object) -> str:
    """Return a column heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(heading).casefold())


def is_missing(values: pd.Series, levels: Sequence[str] = ()) -> pd.Series:
    """Return a mask of the cells that are empty or in `MISSING_WORDS` or `MISSING_CODES`.

    A minus sign is not missing if `values` or the known `levels` contain a grade such as ``+``.
    """
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.to_numpy(float, na_value=np.nan)
        mask = np.isnan(numbers) | np.isin(numbers, MISSING_CODES)
        return pd.Series(mask, values.index, name=values.name)
    cells = list(map(str, values.tolist()))
    missing_cells = set(filter(_is_missing_text, set(cells)))
    signs = {cell for cell in missing_cells if "-" in cell and not cell.strip("- ")}
    if signs and any(map(_POSITIVE_GRADE.fullmatch, {*cells, *levels})):
        missing_cells -= signs
    return values.isna() | np.array([cell in missing_cells for cell in cells], dtype=bool)


def describe_row(participants: pd.DataFrame, row: int) -> str:
    """Identify the row at position `row` by its first column, for a message."""
    return f"{participants.columns[0]} {participants.iloc[row, 0]}"


def parse_factor(participants: pd.DataFrame, column: str) -> pd.Series:
    """Read a column as a factor.

    Equivalent spellings ('Patient' and 'patient', 'M' and 'male', '1' and '1.0') are one level,
    which takes the most frequent spelling. Letter case distinguishes genotypes such as 'Aa'.

    Parameters
    ----------
    participants : pandas.DataFrame
        One row per scan.
    column : str
        The column's name.

    Returns
    -------
    pandas.Series of shape (n_rows,)
        A categorical with sorted string levels, and NaN for missing cells.
    """
    values = find_column(participants, column)
    cells = _format_cells(values)
    counts = Counter(cell for cell in cells if cell is not None)
    spellings = sorted(counts, key=lambda spelling: (-counts[spelling], spelling))
    get_key = _create_key_function(spellings)
    level_by_key = {get_key(spelling): spelling for spelling in reversed(spellings)}
    levels = sorted(level_by_key.values(), key=lambda level: (level.casefold(), level))
    if pd.notna(pd.to_numeric(levels, errors="coerce")).all():
        levels.sort(key=float)
    factor = pd.Categorical.from_codes(_find_level_indices(cells, levels, get_key), levels)
    return pd.Series(factor, values.index, name=values.name)


def parse_variable(participants: pd.DataFrame, column: str, check_codes: bool = True) -> pd.Series:
    """Read a column as numbers or, if it contains text, as a factor.

    Parameters
    ----------
    participants : pandas.DataFrame
        One row per scan.
    column : str
        The column's name.
    check_codes : bool, default True
        Whether to reject a code such as 999 that lies far outside the other values.

    Returns
    -------
    pandas.Series of shape (n_rows,)
        Floats, or the categorical of `parse_factor`. Missing cells are NaN.

    Raises
    ------
    InputError
        If a numeric column contains text or a probable missing-value code.
    """
    values = find_column(participants, column)
    if isinstance(values.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(values):
        return parse_factor(participants, column)
    is_present = ~is_missing(values)
    numbers = _coerce_numeric(values).where(is_present)
    is_text = is_present & ~np.isfinite(numbers)
    if not is_text.any():
        if check_codes and unwrap_raw(participants, column) == column:
            _check_sentinel_codes(participants, numbers)
        return numbers
    if _is_text_column(values[is_text].astype(str), numbers[~is_text].dropna()):
        return parse_factor(participants, column)
    row = int(np.argmax(is_text))
    raise InputError(
        f"Column '{column}' is numeric, but its cell for {describe_row(participants, row)} is "
        f"'{values.iloc[row]}'. Write a number or n/a in it; if the values are categories, write "
        f"C({quote_name(column)})."
    )


def encode_levels(values: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Return the index in `levels` of each cell's level; -1 if it is missing or not in `levels`."""
    return _find_level_indices(_format_cells(values, levels), levels, _create_key_function(levels))


def encode_equivalent_cells(values: pd.Series) -> np.ndarray:
    """Return integer codes that are equal for cells that are one number, one level or missing."""
    numbers = _coerce_numeric(values)
    cells = values.astype(object).mask(numbers.notna(), numbers)
    return parse_factor(cells.to_frame("cells"), "cells").cat.codes.to_numpy()


def match_level(factor: pd.Series, value: object) -> str:
    """Return the level of `factor`, a result of `parse_factor`, that is equivalent to `value`."""
    levels = sorted(str(level) for level in factor.dropna().unique())
    (index,) = encode_levels(pd.Series([value], dtype=object), levels)
    if index < 0:
        hint = f"Its values are: {format_truncated_list(levels, 30)}."
        if len(levels) > 30 and (similar := get_close_matches(str(value), levels)):
            hint = f"The most similar of its {len(levels):,} values are: {', '.join(similar)}."
        raise InputError(f"Column '{factor.name}' has no value '{value}'. {hint}")
    return levels[index]


def quote_name(column: str) -> str:
    """Return a column's name in formula syntax, in backticks unless it is an identifier."""
    return column if column.isidentifier() else f"`{column}`"


def _is_missing_text(cell: str) -> bool:
    cell = cell.strip().casefold()
    if cell.startswith("-9"):
        with suppress(ValueError):
            return float(cell) in MISSING_CODES
    return cell in MISSING_WORDS


def _is_text_column(text: pd.Series, numbers: pd.Series) -> bool:
    """Return whether the `text` cells are levels, as opposed to invalid entries among `numbers`."""
    if text[text.str.fullmatch(_NUMBER_WITH_UNIT)].nunique() > _MAX_LEVELS_WITH_UNIT:
        return False
    # Distinct values count too, because a placeholder such as "not tested" can fill most cells.
    return len(text) > len(numbers) and text.nunique() >= numbers.nunique()


def _check_sentinel_codes(participants: pd.DataFrame, numbers: pd.Series) -> None:
    """Raise `InputError` if a value such as 999 lies far outside the range of the others."""
    is_code = find_sentinel_codes(numbers)
    if rows := np.flatnonzero(is_code).tolist():
        low, high = numbers[~is_code].agg(["min", "max"])
        cells = [f"{numbers.iloc[row]:.12g} for {describe_row(participants, row)}" for row in rows]
        raise InputError(
            f"Column '{numbers.name}' has {format_truncated_list(cells, 5)}, far outside its other "
            f"values ({low:g} to {high:g}). Replace missing-value codes with n/a; if these are "
            f"measurements, write raw({quote_name(str(numbers.name))}) in place of the column."
        )


def _create_key_function(spellings: Sequence[str]) -> Callable[[str], str]:
    """Create a function that maps equivalent spellings of a level in one column to one key."""
    genotypes = list(filter(_ALLELE_PAIRS.fullmatch, spellings))
    has_heterozygote = any(not (s.isupper() or s.islower()) for s in genotypes)
    if has_heterozygote or len(genotypes) == len(spellings):
        return str
    folded = {spelling.casefold() for spelling in spellings}
    full_words: dict[str, str] = {}
    for abbreviations in _ABBREVIATIONS:
        expanded = {abbreviations.get(spelling, spelling) for spelling in folded}
        if len(expanded & set(abbreviations.values())) >= min(2, len(expanded)):
            full_words |= abbreviations

    def get_key(spelling: str) -> str:
        key = re.sub(r"^(-?\d+)\.0*$", r"\1", spelling.casefold())
        key = _WORD_SEPARATOR.sub(" ", key)
        return full_words.get(key, key)

    return get_key


def _coerce_numeric(values: pd.Series) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(values):
        values = pd.to_numeric(values.astype(str).str.strip(), errors="coerce")
    return values.astype(float)


def _find_level_indices(
    cells: list[str | None], levels: Sequence[str], get_key: Callable[[str], str]
) -> np.ndarray:
    index_by_key = {get_key(level): index for index, level in enumerate(levels)}
    index_by_cell = {c: -1 if c is None else index_by_key.get(get_key(c), -1) for c in set(cells)}
    return np.array([index_by_cell[cell] for cell in cells], dtype=int)


def _format_cells(values: pd.Series, levels: Sequence[str] = ()) -> list[str | None]:
    cells = zip(values.tolist(), is_missing(values, levels).tolist(), strict=True)
    return [None if missing else _format_level(cell) for cell, missing in cells]


def _format_level(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return " ".join(str(value).split())


def _fold_case_and_spaces(name: object) -> str:
    return " ".join(str(name).split()).casefold()
