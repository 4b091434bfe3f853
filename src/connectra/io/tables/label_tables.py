"""Readers of region lists, label tables and colour lookup tables."""

import re
from itertools import takewhile
from pathlib import Path
from statistics import mode
from xml.etree import ElementTree

import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.data.limits import MAX_REGIONS, check_regions
from connectra.data.network_names import MAX_NETWORK_COUNT, count_canonical_systems
from connectra.design.columns import normalize_heading
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import translate_read_errors
from connectra.io.tables.delimited import (
    NAN_WORDS,
    NUMBER,
    WORKBOOK_SUFFIXES,
    Row,
    build_cell_table,
    detect_separator,
    read_lines,
    read_rows,
    split_line,
)

# The normalised headings of each column, in order of preference.
_HEADINGS = {
    "label": "index|roilabel|labelid|roiid|regionid|id|label|value|number|no|roi|region|parcel",
    "region": "name|names|region|regions|regionname|regionnames|roiname|roinames|labelname|"
    "parcelname|label|labels|roi|rois|parcel|node|description",
    "network": "network|networks|networklabel|networkname|community|system",
    "code": "code",
    **{axis: f"{axis}|{axis}mni|mni{axis}|{axis}cog|{axis}mm|{axis}coord" for axis in "xyz"},
}
# Words within the heading of any other column of functional networks, in order of preference.
_NETWORK_WORDS = ("yeo", "network", "communit", "system", "module")
_INTEGER = re.compile(r"\d{1,9}([.,]0*)?")
_HEX_COLOR = re.compile(r"#[\da-f]{6,8}", re.IGNORECASE)
_UNIT = re.compile(r"\(.*\)|\[.*\]")  # as in "x (mm)"


def read_label_table(path: Path) -> pd.DataFrame:
    """Return a table with `region` and any of `label`, `code`, `x`, `y`, `z` and `network`."""
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    rows = read_rows(path, _is_header) if is_workbook else _read_text_rows(path)
    start = next((i for i, (_, cells) in enumerate(rows[:10]) if _is_header(cells)), None)
    has_label = [len(cells) > 1 and bool(_INTEGER.fullmatch(cells[0])) for _, cells in rows[:2]]
    if start is None and has_label == [False, True]:
        start = 0
    header = [] if start is None else rows[start][1]
    rows = [row for row in rows[start or 0 :] if row[1] != header]
    if not rows:
        raise InputError(f"{path} is empty. Specify one region name per line.")
    if not header:  # repeated tabs only align the columns
        rows = [(number, list(filter(None, cells))) for number, cells in rows]
    elif all(len(cells) == len(header) + 1 and cells[-1] for _, cells in rows):
        header = ["", *header]  # R writes no heading above its row names
    check_regions(len(rows) - 1, path)
    expected_columns = header or ["unnamed"] * mode(len(cells) for _, cells in rows)
    body = build_cell_table(rows, expected_columns, path).astype(str)
    indices = _identify_columns(body, list(map(_parse_heading, header)), path)
    table = pd.DataFrame({name: _parse_column(name, body[i], path) for name, i in indices.items()})
    if "label" in table and not table["label"].is_unique:
        repeated = format_truncated_list(table["label"][table["label"].duplicated()].tolist())
        raise InputError(f"{path} repeats the label {repeated}. Specify one row per label.")
    table.attrs["source"] = str(path)
    return table.reset_index(drop=True)


def _read_text_rows(path: Path) -> list[Row]:
    numbered = enumerate((line.rstrip("\n") for line in read_lines(path, 2 * MAX_REGIONS)), 1)
    lines = {n: line for n, line in numbered if line.strip("\t;, \x1a") and line.strip()[0] != "#"}
    texts = list(lines.values())
    if texts and texts[0].lstrip().startswith("<"):
        return _parse_fsl_xml("\n".join(texts), path)
    tokens = [split_line(_HEX_COLOR.sub("", text), " ") for text in texts]
    # Connectome Workbench alternates a name with "key red green blue alpha".
    if len(texts) > 1 and all(len(row) == _count_numbers(row) == 5 for row in tokens[1::2]):
        with translate_read_errors(path, "a Workbench label list"):
            entries = zip(list(lines)[::2], tokens[1::2], texts[::2], strict=True)
            return [(number, [row[0], name.strip()]) for number, row, name in entries]
    if 2 * sum(bool(re.match(r"\s*\d+ +[^\s,;|]", text)) for text in texts) > len(texts):
        return list(zip(lines, _join_name_tokens(tokens), strict=True))
    separator = detect_separator(texts[:200])
    rows = [split_line(text, separator) for text in texts]
    if len(rows) == 1 and sum(_is_header([cell]) for cell in rows[0]) < 2:  # not just a header
        return [(number, [name]) for number in lines for name in rows[0]]
    has_header = any(len(cells) > 1 and _is_header(cells) for cells in rows[:10])
    has_numbers = any(all(NUMBER.fullmatch(cells[i]) for cells in rows[1:]) for i in (0, -1))
    if separator == " ":
        is_table = has_header and not _is_header(texts[:1])
    else:
        is_table = separator == "\t" or has_header or has_numbers
    if not is_table:  # one name per line, which may contain spaces and commas
        rows = [split_line(text.rstrip(",;"), "\t")[:1] for text in texts]
    return list(zip(lines, rows, strict=True))


def _parse_fsl_xml(text: str, path: Path) -> list[Row]:
    """Parse an FSL atlas description. Its coordinates are voxel indices and are not used."""
    with translate_read_errors(path, "FSL atlas XML", "Specify a table of labels and names."):
        root = ElementTree.fromstring(text.strip())
        # A probabilistic atlas indexes volumes from 0; its summary image stores index + 1.
        offset = int(root.findtext("header/type", "").strip().lower() != "label")
        rows = [
            [str(int(label.attrib["index"]) + offset), (label.text or "").strip()]
            for label in root.iterfind("data/label")
        ]
        if not rows:
            raise ValueError("it has no data/label elements")
    return list(enumerate(rows, 1))


def _count_numbers(cells: list[str]) -> int:
    return len(list(takewhile(NUMBER.fullmatch, cells)))


def _join_name_tokens(rows: list[list[str]]) -> list[list[str]]:
    """Rejoin the names in whitespace-separated rows of numbers, a name and more numbers."""
    header = [] if _count_numbers(rows[0]) else rows[:1]
    body = rows[len(header) :]
    if header and len(set(map(len, rows))) == 1:
        return rows
    start = max(1, min(map(_count_numbers, body)))
    suffix_length = min(_count_numbers(row[start + 1 :][::-1]) for row in body)
    names = {tuple(row[start : len(row) - suffix_length]) for row in body}
    if suffix_length not in (0, 3, 4) and len(names) < len(body):
        suffix_length -= 1  # the number in "Area 17" is not a code or a colour
    stops = [len(row) - suffix_length for row in body]
    return header + [
        [*row[:start], " ".join(row[start:stop]), *row[stop:]]
        for row, stop in zip(body, stops, strict=True)
    ]


def _parse_heading(heading: str) -> str:
    return normalize_heading(_UNIT.sub("", heading))


def _is_header(cells: list[str]) -> bool:
    known = {*_HEADINGS["label"].split("|"), *_HEADINGS["region"].split("|")}
    return not known.isdisjoint(map(_parse_heading, cells)) and not _INTEGER.fullmatch(cells[0])


def _identify_columns(body: pd.DataFrame, headings: list[str], path: Path) -> dict[str, int]:
    """Return the index in `body` of each known column, from its heading or else its values."""
    if {"r", "a", "s"} <= set(headings):  # RAS coordinates; R and A alone are colour channels
        headings = [{"r": "x", "a": "y", "s": "z"}.get(heading, heading) for heading in headings]
    if headings == ["", "x"]:  # R's header of a vector
        headings = ["", "name"]
    # One or a few invalid cells do not change a column's type; they are reported when parsed.
    quorum = max(0.9 * len(body) - 1, len(body) / 2 + 0.5)
    integers = [i for i in body if _match_cells(body[i], _INTEGER).sum() >= quorum]
    is_text = body.map(lambda cell: not (NUMBER.fullmatch(cell) or cell.lower() in NAN_WORDS))
    texts = [i for i in body if i not in integers and is_text[i].any()]
    indices = {}
    for name, spellings in _HEADINGS.items():
        allowed = {"label": integers, "code": integers, "region": texts}.get(name, list(body))
        matches = [headings.index(word) for word in spellings.split("|") if word in headings]
        if matches := [i for i in matches if i in allowed]:
            indices[name] = matches[0]
    # A column with an empty heading is the row number that pandas or R added.
    unused = [i for i in integers if i not in indices.values() and headings[i : i + 1] != [""]]
    if unused and (unused[0] == 0 or body.shape[1] == 2) and body[unused[0]].nunique() >= quorum:
        indices.setdefault("label", unused[0])
    texts = [i for i in texts if i == indices.get("region") or i not in indices.values()]
    candidates = [i for i in texts if body[i].is_unique] or texts or [indices.get("label")]
    if candidates[0] is None:
        raise InputError(f"{path} has no region names. Specify the columns 'index' and 'name'.")
    indices = {"region": candidates[0], **indices}
    others = body.drop(columns=list(indices.values()))
    if "network" not in indices and (index := _find_network_column(others, headings)) is not None:
        indices["network"] = index
    return indices


def _find_network_column(body: pd.DataFrame, headings: list[str]) -> int | None:
    """Return the column that groups the regions by function, by its values and then its heading."""
    ranks = {}
    for index, heading in enumerate(headings):
        if index not in body or body[index].nunique() == 1:
            continue
        cells = body[index][~body[index].str.lower().isin(NAN_WORDS)]
        has_groups = cells.nunique() <= max(len(cells) / 2, min(len(cells) - 1, MAX_NETWORK_COUNT))
        if not has_groups or cells.map(_HEX_COLOR.match).any():
            continue
        is_functional = count_canonical_systems(cells) > 1
        lacks_words = [word not in heading for word in _NETWORK_WORDS]
        if is_functional or not all(lacks_words) or heading == "lobe":
            is_numeric = _match_cells(cells, NUMBER).all()
            ranks[index] = not is_functional, heading == "lobe", is_numeric, lacks_words
    return min(ranks, key=ranks.__getitem__, default=None)


def _match_cells(cells: pd.Series, pattern: re.Pattern[str]) -> pd.Series:
    # If PyArrow is installed, `Series.str.fullmatch` uses RE2, which lacks possessive quantifiers.
    return cells.map(pattern.fullmatch).notna()


def _parse_column(name: str, cells: pd.Series, path: Path) -> pd.Series:
    """Convert one column, indexed by line number, and reject the first invalid cell."""
    is_missing = cells.str.lower().isin(NAN_WORDS)
    if name == "network":
        return cells.str.normalize("NFKC").mask(is_missing)
    if name == "region":
        is_valid, expected = ~cells.isin(["", "n/a"]), "a region name"
    elif name in ("label", "code"):
        is_valid, expected = _match_cells(cells, _INTEGER), f"an integer {name}"
    else:
        is_valid, expected = is_missing | _match_cells(cells, NUMBER), f"a coordinate {name} or n/a"
    if not is_valid.all():
        line_number = is_valid.idxmin()
        cell = cells[~is_valid].iloc[0][:40]
        raise InputError(f"{path} has '{cell}' on line {line_number}, expected {expected}.")
    if name == "region":
        return cells
    numbers = cells.mask(is_missing).replace({",": ".", "[dD]": "e"}, regex=True).astype(float)
    return numbers.astype(int) if name in ("label", "code") else numbers
