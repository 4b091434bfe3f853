"""Reading of delimited text files and workbooks as rows of cells."""

import csv
import gzip
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import chardet
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.data.limits import MAX_SCANS, MAX_TEXT_BYTES, check_text
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import translate_read_errors

# In order of preference: a comma may be a decimal mark, and a space part of a name.
SEPARATORS = ("\t", ";", "|", ",", " ")
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_WORKBOOK_CELLS = 10_000_000
MAX_PREAMBLE_LINES = 1000
# What programs write for NaN, in lower case. A table's cells may also be `columns.MISSING_WORDS`.
NAN_WORDS = ("", "n/a", "#n/a", "na", "nan", "-nan", "+nan", "null", "none")
# With a decimal point or comma, and with Fortran's exponent marker D.
NUMBER = re.compile(r"[+-]?(?:\d++[.,]?+\d*+|[.,]\d++)(?:[ed][+-]?\d++)?+", re.IGNORECASE)
# Another code page decoded as Windows-1252 yields words without ASCII letters, or symbols in words.
_MOJIBAKE = re.compile(
    r"[^\0-\x7f]{4}|(?<![^\W\d_])[^\0-\x7f]{2,3}(?![^\W\d_])|[¤¦¨¬¯ƒŸ]|[a-z][ŠŽ]|"
    r"[^\W\d_][¡-©±-³¹¼-¿„”][a-z]"
)

Row = tuple[int, list[str]]  # the 1-based line number and the cells
RowPredicate = Callable[[list[str]], bool]


def read_text(path: Path) -> str:
    """Return the contents of a text file in one of `ENCODINGS`, with line feeds as line endings."""
    with translate_read_errors(path, "text"), _open_file(path, "rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1) if _is_gzipped(path) else file.read()
    check_text(len(data), path)
    content = data.replace(b"\x1a", b" ")  # DOS's end-of-file mark does not make a file binary
    result = chardet.detect(content, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
    with translate_read_errors(path, "text", "Save it as TSV or CSV in UTF-8."):
        if (encoding := result["encoding"]) is None:
            raise ValueError("it is binary")
        text = _normalize_characters(io.TextIOWrapper(io.BytesIO(data), encoding).read())
        if "\0" in text or (encoding == "Windows-1252" and _MOJIBAKE.search(text)):
            raise ValueError("it is binary, or not encoded in UTF-8, UTF-16 or Windows-1252")
    return text


def read_lines(path: Path, max_rows: int = MAX_SCANS) -> list[str]:
    """Return the lines of a table. One with over `max_rows` rows is rejected without loading it."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers", ".sav", ".dta", ".rds", ".json"):
        raise InputError(f"The format of {path} is not supported. Save it as TSV, CSV or XLSX.")
    with translate_read_errors(path, "text"), _open_file(path, "rt", encoding="latin-1") as file:
        lines = iter(lambda: file.readline(2**24), "")
        non_empty = (line for line in lines if line.strip("\0\t\n ,;|"))
        if any(islice(non_empty, max_rows + MAX_PREAMBLE_LINES, None)):
            raise InputError(f"{path} exceeds the limit of {max_rows:,} rows. Select a subset.")
    return list(io.StringIO(read_text(path)))


def read_rows(path: Path, is_header: RowPredicate = any, sheet: str | None = None) -> list[Row]:
    """Read the non-empty rows of a delimited text file or a workbook.

    Parameters
    ----------
    path : Path
        A text file, optionally gzipped, or an Excel workbook.
    is_header : callable
        Tests a row's cells. Such a row selects the separator, or one of several visible sheets.
    sheet : str, optional
        The name of the sheet to read, which may be hidden.

    Returns
    -------
    list of (int, list of str)
        The 1-based line number and the stripped cells of each row.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _read_workbook(path, is_header, sheet)
    if sheet is not None:
        raise InputError(f"{path} is not an Excel workbook. Omit `sheet`.", "sheet")
    lines = read_lines(path)
    sample = list(islice(filter(str.strip, lines), 200))
    # Cells such as "a;b" in a CSV file must not outweigh the separator of the header.
    header_separators = [
        separator
        for separator in SEPARATORS
        if any(separator in line and is_header(split_line(line, separator)) for line in sample)
    ]
    separator = header_separators[0] if len(header_separators) == 1 else detect_separator(sample)
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    try:
        for cells in reader:
            # A quoted cell may span lines, but one that contains a whole row is unterminated.
            spanned = max((cell.count(separator) for cell in cells if "\n" in cell), default=0)
            if rows and spanned >= len(rows[-1][1]) - 1 > 0:
                raise csv.Error
            rows.append((reader.line_num, [cell.strip() for cell in cells]))
    except csv.Error as error:
        raise InputError(
            f"{path} has an unclosed quotation mark on line {rows[-1][0] + 1 if rows else 1}. "
            "Remove it, or save the table again."
        ) from error
    return [row for row in rows if any(row[1])]


def detect_separator(lines: Sequence[str], is_row: RowPredicate = bool) -> str:
    """Return the first of `SEPARATORS` that splits half of `lines` into rows of equal width.

    Only rows of several cells that satisfy `is_row` count. If no separator reaches half of the
    lines, the one other than the space with the most such rows is returned.
    """
    row_counts = {}
    for separator in SEPARATORS:
        rows = (split_line(line, separator) for line in lines)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1 and is_row(cells))
        row_counts[separator] = max(widths.values(), default=0)
        if 2 * row_counts[separator] >= len(lines):
            return separator
    return max(SEPARATORS[:-1], key=row_counts.__getitem__)


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells, without their quotes and surrounding whitespace."""
    if '"' in line and len(line) < csv.field_size_limit():
        line = " ".join(line.split()) if separator == " " else line
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    elif separator == " ":
        return line.split() or [""]
    else:
        cells = line.split(separator)
    return list(map(str.strip, cells))


def build_cell_table(rows: Sequence[Row], header: Sequence[str], path: Path) -> pd.DataFrame:
    """Return the cells of `rows`, by line number and column index, padded with "".

    Raise `InputError` if a row lacks a named column or has values beyond `header`.
    """
    width = max(index + 1 for index, heading in enumerate(header) if heading)
    for line_number, cells in rows:
        if len(cells) < width or any(cells[len(header) :]):
            raise InputError(
                f"{path} has {len(cells)} cells on line {line_number}, expected {width}. Use one "
                "separator throughout, write n/a for a missing value, and quote any cell that "
                "contains the separator."
            )
    columns = zip_longest(*(cells for _, cells in rows), fillvalue="")
    return pd.DataFrame(dict(enumerate(columns)), [number for number, _ in rows], dtype=object)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open_file(path: Path, mode: str, encoding: str | None = None) -> Any:
    """Open a file that is within the size limit, through gzip if its suffix is ``.gz``."""
    check_text(path.stat().st_size, path)
    return (gzip.open if _is_gzipped(path) else open)(path, mode, encoding=encoding)


def _normalize_characters(text: str) -> str:
    """Compose accents, and replace the minus sign and the no-break space with ASCII."""
    return unicodedata.normalize("NFC", text).replace("\u2212", "-").replace("\xa0", " ")


def _read_workbook(path: Path, is_header: RowPredicate, sheet: str | None) -> list[Row]:
    import openpyxl

    with translate_read_errors(path, "XLSX"), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # unsupported styles and extensions contain no data
        check_text(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), path)
        worksheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        tables = {
            worksheet.title: _read_worksheet(worksheet, path)
            for worksheet in worksheets
            if worksheet.title == sheet or (sheet is None and worksheet.sheet_state == "visible")
        }
    if not tables:
        titles = format_truncated_list([worksheet.title for worksheet in worksheets], 10)
        raise InputError(f"{path} has no sheet {sheet!r}. Set `sheet` to one of {titles}.", "sheet")
    candidates = [title for title, rows in tables.items() if any(is_header(row) for _, row in rows)]
    candidates = candidates or [title for title, rows in tables.items() if rows]
    if len(candidates) > 1:
        raise InputError(
            f"{path} has tables on several sheets: {format_truncated_list(candidates, 10)}. "
            "Hide all but one, or select the sheet of a participants table with `sheet`.",
            "sheet",
        )
    return tables[candidates[0]] if candidates else []


def _read_worksheet(worksheet: Any, path: Path) -> list[Row]:
    worksheet.reset_dimensions()  # some programs record incorrect dimensions
    rows: list[Row] = []
    width = visited_count = 0
    for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else str(value) for value in values]
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows.append((number, [_normalize_characters(cell).strip() for cell in cells]))
        width, visited_count = max(width, len(cells)), visited_count + len(values)
        if max(visited_count, width * len(rows)) > MAX_WORKBOOK_CELLS:
            raise InputError(
                f"Sheet '{worksheet.title}' of {path} extends to column {max(width, len(values)):,}"
                f" and exceeds the limit of {MAX_WORKBOOK_CELLS:,} cells. Delete the cells outside "
                "the table, or save it as TSV."
            )
    return [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
