"""Measurement and storage of the table: one row per command, design and output column."""

from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.validity.calibration.designs import DESIGNS
from connectra._utils.random_streams import create_replicate_rng

# Each function maps a `Dataset` and a seed to a dict of `Output` to outcome.
COMMANDS = {
    "regress": "benchmarks.validity.calibration.regress:measure_outcomes",
    "seed": "benchmarks.validity.calibration.regress:measure_seed_outcomes",
    "partial": "benchmarks.validity.calibration.regress:measure_partial_outcomes",
    "seed_partial": "benchmarks.validity.calibration.regress:measure_seed_partial_outcomes",
    "classify": "benchmarks.validity.calibration.prediction:measure_classification",
    "decode": "benchmarks.validity.calibration.prediction:measure_decoding",
    "graph_measures": "benchmarks.validity.calibration.graphs:measure_outcomes",
}
OWN_DESIGNS = {"graph_measures": "benchmarks.validity.calibration.graphs:DESIGNS"}
LEVEL, MAX_RATE, MIN_COVERAGE = 0.05, 0.075, 0.92
SET_COUNT, RERUN_SET_COUNT = 400, 2000
SEED, TRIAL_SEED = 20_000, 1  # tune methods on TRIAL_SEED only
TABLE_DIRECTORY = Path(__file__).parent / "tables"
KEY_COLUMNS = ["design", "file", "column", "variant"]


class Output(NamedTuple):
    """An output column. An interval is named by its lower bound, which ends in "_low".

    Its outcome in one data set is a false rejection (0 or 1, or the fraction of several tests),
    the fraction of intervals that cover the truth, or NaN if the run omitted it or its null
    hypothesis is false. A finding has the file "run.json" and its dotted path as the column.
    `variant` distinguishes several rows of one column, such as two cluster statistics.
    """

    file: str
    column: str
    variant: str = ""


class Bounds(NamedTuple):
    """An outcome: an estimate with its interval, whose truth is the mean estimate of the cell."""

    value: float
    low: float
    high: float


def get_designs(command: str) -> dict:
    """Return the function that draws a data set of each design of `command`."""
    return resolve_name(OWN_DESIGNS[command]) if command in OWN_DESIGNS else DESIGNS


@threadpool_limits.wrap(1)
def measure_cells(command: str, design: str, indices: range, seed: int = SEED) -> pd.DataFrame:
    """Return the mean outcome of each output over the data sets with these `indices`."""
    measure_outcomes, outcomes = resolve_name(COMMANDS[command]), []
    for index in indices:
        rng = create_replicate_rng(seed, design, index)
        dataset = get_designs(command)[design](rng)
        outcomes.append(measure_outcomes(dataset, int(rng.integers(2**31))))
    rows = []
    for output in dict.fromkeys(output for outcome in outcomes for output in outcome):
        values = pd.Series([outcome[output] for outcome in outcomes if output in outcome])
        if isinstance(values[0], Bounds):
            bounds = pd.DataFrame(list(values)).dropna()
            truth = bounds["value"].mean()
            values = (bounds["low"] <= truth) & (truth <= bounds["high"])
        measure = "coverage" if output.column.endswith("_low") else "rate"
        rows.append((design, *output, measure, round(values.mean(), 4), values.count()))
    return pd.DataFrame(rows, columns=[*KEY_COLUMNS, "measure", "value", "set_count"])


def find_misses(rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the `rows` whose value is beyond its limit."""
    is_coverage = rows["measure"] == "coverage"
    return (rows["value"] < MIN_COVERAGE).where(is_coverage, rows["value"] > MAX_RATE)


def calibrate_design(command: str, design: str) -> pd.DataFrame:
    """Measure the cells of one design, and replace those that miss by a larger, new sample."""
    rows = measure_cells(command, design, range(SET_COUNT)).set_index(KEY_COLUMNS)
    if (is_miss := find_misses(rows)).any():
        indices = range(SET_COUNT, SET_COUNT + RERUN_SET_COUNT)
        rerun = measure_cells(command, design, indices).set_index(KEY_COLUMNS)
        rows.loc[is_miss] = rerun.loc[rows.index[is_miss]]
    return rows.reset_index()


def read_table(command: str) -> pd.DataFrame:
    """Return the committed rows of `command`."""
    path = TABLE_DIRECTORY / f"{command}.tsv"
    return pd.read_csv(path, sep="\t", keep_default_na=False, na_values=["n/a"])


def format_summary(command: str) -> str:
    """Return a Markdown table of each output's mean over the designs, and its worst design."""
    lines = ["| file | column | designs | mean | worst | in |", "|---|---|--:|--:|--:|---|"]
    for (file, column, variant), rows in read_table(command).dropna().groupby(KEY_COLUMNS[1:]):
        is_rate = (rows["measure"] == "rate").all()
        worst = rows.sort_values("value", ascending=not is_rate, kind="stable").iloc[0]
        lines.append(
            f"| `{file}` | `{column}`{variant and ', ' + variant} | {len(rows)} "
            f"| {rows['value'].mean():.3f} | {worst['value']:.3f} | `{worst['design']}` |"
        )
    return "\n".join(lines)


def update_table(command: str, rows: pd.DataFrame) -> None:
    """Replace the committed rows of the designs in `rows`."""
    path = TABLE_DIRECTORY / f"{command}.tsv"
    if path.exists():
        committed = read_table(command)
        rows = pd.concat([committed[~committed["design"].isin(rows["design"])], rows])
    rows.sort_values("design", kind="stable").to_csv(path, sep="\t", index=False, na_rep="n/a")
