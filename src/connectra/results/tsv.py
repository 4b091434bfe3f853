"""Result tables as TSV files that are safe to open and round-trip exactly.

A cell that a spreadsheet would evaluate, a terminal would interpret or a parser would read as
missing is written after an apostrophe, with backslash escapes. Numbers keep every digit.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd

from connectra._utils.text import UNPRINTABLE, escape_control_characters

MISSING = "n/a"
ROWS_PER_BLOCK = 20_000
SPREADSHEET_FORMULA = re.compile(r"'|\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?\d*\.?\d+(e[+-]?\d+)?", re.IGNORECASE)


def write_table(table: pd.DataFrame, path: Path) -> dict[str, Any]:
    """Write `table` without its index, and return the schema that `read_table` needs."""
    with path.open("wb") as file:
        file.write(b"\t".join(_encode_cell(name) for name in table.columns) + b"\n")
        for start in range(0, len(table), ROWS_PER_BLOCK):
            block = table.iloc[start : start + ROWS_PER_BLOCK]
            columns = [_encode_column(column) for _, column in block.items()]
            file.write(b"\n".join(map(b"\t".join, zip(*columns, strict=True))) + b"\n")
    return {
        "rows": len(table),
        "bytes": path.stat().st_size,
        "columns": [_describe_column(column) for _, column in table.items()],
    }


def read_table(path: Path, schema: dict[str, Any]) -> pd.DataFrame:
    """Read a table written by `write_table`. Raise ValueError if it does not match `schema`."""
    columns = schema["columns"]
    if not columns:
        return pd.DataFrame()
    table = pd.read_csv(
        path,
        sep="\t",
        dtype=object,  # Some pandas releases do not parse a number to the nearest float.
        na_values=[MISSING],
        keep_default_na=False,
        skip_blank_lines=False,
    )
    if table.shape != (schema["rows"], len(columns)) or path.stat().st_size != schema["bytes"]:
        raise ValueError(f"{path.name} was truncated or edited")
    return pd.DataFrame(
        {
            column["name"]: _decode_column(table.iloc[:, index], column)
            for index, column in enumerate(columns)
        }
    )


def _encode_column(column: pd.Series) -> list[bytes]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "f":
        values = np.ascontiguousarray(column.to_numpy(np.promote_types(column.dtype, np.float32)))
        # orjson prints the shortest exact digits about 20 times faster than `to_csv`.
        digits = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        cells = digits.replace(b"null", MISSING.encode()).split(b",")
        for row in np.flatnonzero(np.isinf(values)):
            cells[row] = str(values[row]).encode()
        return cells
    codes, distinct = pd.factorize(column)
    return np.array([*map(_encode_cell, distinct), MISSING.encode()], dtype=object)[codes].tolist()


def _encode_cell(value: object) -> bytes:
    text = str(value)
    is_formula = SPREADSHEET_FORMULA.match(text) and not NUMBER.fullmatch(text)
    if is_formula or text == MISSING or UNPRINTABLE.search(text):
        text = "'" + escape_control_characters(text.replace("\\", "\\\\"))
    if '"' in text:
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()


def unescape_cell(text: str) -> str:
    """Return the original text of a cell that `write_table` escaped."""
    if not text.startswith("'"):
        return text
    return text[1:].encode("ascii", "backslashreplace").decode("unicode_escape")


_PARSERS: dict[str, Callable[[str], object]] = {
    "Int64": int,
    "boolean": lambda text: text == "True",
    "object": unescape_cell,
}


def _describe_column(column: pd.Series) -> dict[str, Any]:
    description: dict[str, Any] = {"name": column.name, "dtype": str(column.dtype)}
    values = column
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.cat.categories
        description |= {"categories": values.tolist(), "ordered": column.cat.ordered}
    parser_names = {"floating": "float64", "mixed-integer-float": "float64", "integer": "Int64"}
    parser_names["boolean"] = "boolean"
    return description | {"read_as": parser_names.get(pd.api.types.infer_dtype(values), "object")}


def _decode_column(cells: pd.Series, column: dict[str, Any]) -> pd.Series:
    if column["read_as"] == "float64":
        cells = cells.astype("float64")
    else:
        codes, distinct = pd.factorize(cells)
        values = [*map(_PARSERS[column["read_as"]], distinct), np.nan]
        cells = pd.Series(values, dtype=object).take(codes).reset_index(drop=True)
    if "categories" in column:
        return cells.astype(pd.CategoricalDtype(column["categories"], column["ordered"]))
    return cells.astype(column["dtype"])
