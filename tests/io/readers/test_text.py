import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectra import Cohort, InputError, load_cohort
from connectra.io.readers.formats import read_scans
from connectra.io.readers.text import parse_text

VALUES = [[0.5, -1.25, 3.0], [1.5, 2.25, -0.125], [-7.5, 0.75, 0.0625], [2.0, 4.5, 1.75]]
BODY = "0.5\t-1.25\t3\n1.5\t2.25\t-0.125\n-7.5\t0.75\t0.0625\n2\t4.5\t1.75\n"
NAMES = ("Précunéus", "V1 left", "CA1")
TABLE = "\t".join(NAMES) + "\n" + BODY


def read_contents(data_directory, contents):
    path = data_directory / "scan.txt"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    (scan,), _ = read_scans(path)
    return scan


def format_lines(text, pattern):
    return "".join(pattern.format(line, i) for i, line in enumerate(text.splitlines()))


VARIANTS = {
    **{name: TABLE.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
    "cp1252": TABLE.encode("cp1252"),
    "crlf": TABLE.replace("\n", "\r\n"),
    "cr": TABLE.replace("\n", "\r"),
    "doubled cr": TABLE.replace("\n", "\r\r\n"),
    "no last newline": TABLE.rstrip(),
    "blank lines": "\n" + TABLE.replace("\n", "\n\n"),
    "commas": TABLE.replace("\t", ", "),
    "padded cells": TABLE.replace("\t", "  \t "),
    "decimal commas": TABLE.replace("\t", ";").replace(".", ","),
    "quoted": format_lines(TABLE.replace("\t", '","'), '"{}"\n'),
    "trailing tabs": format_lines(TABLE, "{}\t\t\n"),
    "title": f"Resting state, 3 regions\n\n{TABLE}",
    "padded title": f"Resting state\t\t\n\t\t\n{TABLE}",
    "decomposed accents": TABLE.replace("é", "e\u0301"),
    "comments": f"# made by a script\n{TABLE}# the end\n",
    "typographic minus": TABLE.replace("-", "\u2212"),
    "times": "time\t" + format_lines(TABLE, "{1}\t{0}\n")[2:],
    "row names of R": "\t".join(NAMES) + "\n" + format_lines(BODY, '"{1}"\t{0}\n'),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_text_variants_give_equal_values(data_directory, name):
    scan = read_contents(data_directory, VARIANTS[name])
    assert scan.names == NAMES
    assert scan.values.tolist() == VALUES


@pytest.mark.parametrize("above", ["Title\t\t\n\t\t\n", "\t\t\n0\t1\t2\n", "Title\n\n0\t1\t2\n"])
def test_preamble_is_not_read_as_a_volume(data_directory, above):
    assert read_contents(data_directory, above + BODY).values.tolist() == VALUES


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("dead", [0, 2])
def test_empty_region_keeps_its_index(data_directory, index, dead):
    matrix = pd.DataFrame(VALUES, columns=NAMES).corr()
    matrix.iloc[dead] = matrix.iloc[:, dead] = np.nan
    scan = read_contents(data_directory, matrix.to_csv(index=index, header=index))
    np.testing.assert_allclose(scan.values, matrix, rtol=1e-14)


@pytest.mark.parametrize("word", ["n/a", "NaN", "nan", "NA", "", "#N/A"])
def test_missing_value_codes_become_nan(data_directory, word):
    scan = read_contents(data_directory, BODY.replace("0.5", word).replace("1.75", word))
    assert scan.names is None
    assert scan.values.shape == (4, 3)
    assert np.flatnonzero(np.isnan(scan.values)).tolist() == [0, 11]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "is empty"),
        ("a\tb\n", "no rows of numbers"),
        (TABLE.replace("2.25", "2.2.5"), "'2.2.5' on line 3"),
        (TABLE.replace("2.25", "high"), "'high' on line 3"),
        (TABLE.replace("2.25", "2,25"), "'2,25' on line 3"),
        (TABLE.replace(".", ",").replace("2,25", "2.000,25"), "'2.000,25' on line 3"),
        (pd.DataFrame(VALUES).stack().to_csv(header=False), "long format"),
        (pd.DataFrame(VALUES).corr().stack().to_csv(header=["r"]), "long format"),
        (BODY.replace("-1.25", "high"), "'high'"),
        (BODY.replace("-1.25", "1,234.5"), "'1,234.5'"),
        (BODY.replace("0.5", "high"), "'high'"),
        (BODY.replace("0.5", "#DIV/0!"), "'#DIV/0!'"),
        (TABLE.replace("1.5", "#REF!"), "'#REF!' on line 3"),
        (format_lines(BODY, "{}\tchecked\n"), "'checked'"),
        (format_lines(BODY, "0.{1} mm\t{0}\n"), "'0.3 mm'"),
        (TABLE.replace("\t2.25", ""), "2 cells on line 3"),
        (TABLE.replace("2.25", "2.25\t1"), "4 cells on line 3"),
        (TABLE.replace("CA1", "CA1\tCA2"), "4 names above 3 columns"),
        (TABLE.replace("\tCA1", ""), "2 names above 3 columns"),
        (bytes(range(256)), "Save it as TSV or CSV in UTF-8"),
    ],
)
def test_error_names_the_invalid_cell_or_line(data_directory, contents, message):
    with pytest.raises(InputError, match=f"scan.txt.*{message}"):
        read_contents(data_directory, contents)


@given(
    st.lists(st.floats(1e-200, 1e200) | st.floats(-1e3, -1e-3), min_size=1, max_size=200),
    st.sampled_from(["{!r}", "{:.18e}", "{:+.6f}", "{:.3E}", "{:.25g}"]),
)
def test_numbers_are_parsed_to_rounding_error(numbers, pattern):
    words = [pattern.format(number) for number in numbers]
    values = parse_text(["a,b", *(f"0.5,{word}" for word in words)], Path("scan.csv")).values[:, 1:]
    # pandas 2 keeps 17 digits, including the leading zeros of 0.00123.
    np.testing.assert_allclose(values[:, 0], [float(word) for word in words], rtol=1e-12)


def test_gzip_suffix_ignores_case(data_directory):
    Path("SCAN.TSV.GZ").write_bytes(gzip.compress(TABLE.encode()))
    assert read_scans(Path("SCAN.TSV.GZ"))[0][0].values.tolist() == VALUES


def test_decimal_commas_and_fortran_exponents_between_spaces(data_directory):
    contents = BODY.replace("\t", "  ").replace(".", ",").replace("0,5", "5,0D-01")
    assert read_contents(data_directory, contents).values.tolist() == VALUES


VOLUME_NUMBERS = np.delete(np.arange(52), [3, 20, 21, 40])
COUNTERS = {
    "consecutive": np.arange(48),
    "gaps": VOLUME_NUMBERS,
    "seconds with gaps": (0.72 * VOLUME_NUMBERS).round(2),
    "rounded seconds": (0.735 * VOLUME_NUMBERS).round(1),
    "two runs": np.tile(np.arange(24), 2),
    "countdown": np.arange(48)[::-1],
    "remaining seconds": (0.72 * VOLUME_NUMBERS[::-1]).round(2),
    "flags": np.arange(48) % 3 // 2,
    "run numbers": np.repeat([1, 2], 24),
}


@pytest.mark.parametrize("counter", COUNTERS)
@pytest.mark.parametrize("column", [0, 3, 6])
@pytest.mark.parametrize("has_header", [True, False])
def test_volume_counter_is_not_a_region(study, data_directory, counter, column, has_header):
    table = pd.DataFrame(study.series[0], columns=study.names)
    table.insert(column, "Messung", COUNTERS[counter])
    scan = read_contents(data_directory, table.to_csv(index=False, header=has_header))
    assert scan.names == (tuple(study.names) if has_header else None)
    np.testing.assert_allclose(scan.values, study.series[0])


def test_volume_counter_in_an_array_is_not_a_region(study, data_directory):
    np.save("scan.npy", np.c_[VOLUME_NUMBERS, study.series[0]])
    np.testing.assert_array_equal(read_scans(Path("scan.npy"))[0][0].values, study.series[0])


def test_volume_counter_in_a_row_is_not_a_region(study, data_directory, assert_series_equal):
    np.save("scan.npy", np.c_[study.series[0], VOLUME_NUMBERS].T)
    assert_series_equal(load_cohort("scan.npy"), study.series[:1])


def test_volume_counter_in_memory_is_not_a_region(study, assert_series_equal):
    cohort = Cohort([pd.DataFrame(x, columns=study.names).reset_index() for x in study.series])
    assert cohort.regions == study.names
    assert_series_equal(cohort, study.series)


def test_drifting_region_is_not_a_counter(study, data_directory):
    series = np.c_[np.abs(study.series[1][:, 0]).cumsum(), study.series[0]]
    scan = read_contents(data_directory, pd.DataFrame(series).to_csv(index=False, header=False))
    np.testing.assert_allclose(scan.values, series)


@pytest.mark.parametrize("pattern", ["\t{}\n", "\t\t{}\t\n"])
@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("text", [BODY, TABLE, "1\t0.5\t0.2\n0.5\t1\t0.3\n0.2\t0.3\t1\n"])
def test_leading_separator_adds_no_region(data_directory, pattern, separator, text):
    expected = read_contents(data_directory, text)
    scan = read_contents(data_directory, format_lines(text, pattern).replace("\t", separator))
    assert scan.names == expected.names
    np.testing.assert_array_equal(scan.values, expected.values)


def test_empty_first_region_of_one_scan_is_not_a_leading_separator(study, data_directory):
    for index, scan in enumerate(study.series[:3]):
        table = pd.DataFrame(np.where((np.arange(6) == 0) & (index == 1), np.nan, scan))
        table.to_csv(data_directory / f"sub-{index}.csv", header=False, index=False)
    assert load_cohort(data_directory).regions == list("23456")


@pytest.mark.parametrize("fill_value", ["0", "NaN", ""])
@pytest.mark.parametrize("triangle", [np.triu, np.tril])
@pytest.mark.parametrize("has_diagonal", [False, True])
def test_matrix_with_one_triangle_is_mirrored(
    study, data_directory, fill_value, triangle, has_diagonal
):
    expected = [np.corrcoef(scan.T) for scan in study.series[:3]]
    is_stored = triangle(np.ones((6, 6), bool)) & (has_diagonal | ~np.eye(6, dtype=bool))
    for name, matrix in zip(study.ids, expected, strict=False):
        table = pd.DataFrame(matrix).where(is_stored)
        table.to_csv(data_directory / f"{name}.csv", header=False, index=False, na_rep=fill_value)
    cohort = load_cohort(data_directory, kind=None if has_diagonal else "correlation")
    np.testing.assert_allclose(cohort.correlations, expected)


@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("has_column", [False, True])
def test_margins_of_a_matrix_are_not_regions(statistic, has_column, data_directory, study):
    expected = np.corrcoef(study.series[0].T)
    table = pd.DataFrame(expected, study.names, study.names)
    table.loc["All"] = table.agg(statistic)
    if has_column:
        table["All"] = table.agg(statistic, axis=1)
    table.to_csv(data_directory / "sub-01.csv")
    cohort = load_cohort("data")
    assert cohort.regions == study.names
    np.testing.assert_allclose(cohort.correlations[0], expected, atol=1e-6)
