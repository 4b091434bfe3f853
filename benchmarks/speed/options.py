"""The options of the analyses, `inspect`, `simulate` and storage. None of them has a peer."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import Case
from connectra import classify, decode, inspect, load_cohort, load_result, regress, simulation_study
from connectra.simulate.cohorts import planted_cohort

SIZES = ((60, 20), (120, 100))  # scans, and regions of the first atlas
REGRESSION = {"test": "group", "permutations": 4, "bootstraps": 4, "flips": 999}
SIMULATION = {"replicates": 1, "permutations": 20, "bootstraps": 20}
# The analysis, the row's name and the keyword arguments, which are also the command's options.
VARIANTS = (
    (inspect, "`inspect`", {}),
    (
        regress,
        "`regress` with `pairwise`, `harmonize` and `groups`, 8 refits",
        REGRESSION | {"pairwise": "group", "harmonize": "site", "groups": "family"},
    ),
    (
        classify,
        "`classify` three classes with `leave_out` and `adjust`",
        {"target": "group", "leave_out": "site", "adjust": "age"},
    ),
    (
        classify,
        "`classify` with the paper architecture and `holdout`, 1 epoch",
        {"target": "group", "architecture": "paper", "holdout": "age > 50", "max_epochs": 1},
    ),
    (
        decode,
        "`decode` with two atlases and `harmonize`, 2 folds",
        {"target": "age", "harmonize": "site", "folds": 2},
    ),
)


def iter_cases(work_directory):
    for index, (scan_count, region_count) in enumerate(SIZES):
        directory = write_cohort(work_directory / str(index), scan_count, region_count)
        table, size = directory / "participants.tsv", f"{scan_count} scans, {region_count} regions"
        cohorts = {atlas: load_cohort(directory, table, atlas=atlas) for atlas in ("a", "b")}
        for analysis, feature, keywords in VARIANTS:
            data, atlas = (cohorts, "a,b") if analysis is decode else (cohorts["a"], "a")
            command = [analysis.__name__, directory, "--participants", table, "--atlas", atlas]
            command += _format_options(keywords)
            call = partial(analysis, data, **keywords)
            # The small input's run has paid for the imports, so the large one is timed once.
            yield Case(feature, size, call, command=command, repeats=0 if index else 1)
        result, saved = regress(cohorts["a"], **REGRESSION), work_directory / f"saved-{index}"
        yield Case("`save` a regression", size, partial(result.save, saved, True), repeats=1)
        yield Case("`load_result`", size, partial(load_result, saved))
    for subjects in (100, 1000):
        keywords = SIMULATION | {"subjects": subjects}
        yield Case(
            "`simulate` three methods, 40 refits each",
            f"{subjects:,} subjects",
            partial(simulation_study, **keywords),
            command=["simulate", *_format_options(keywords)],
            repeats=1,
        )


def write_cohort(directory, scan_count, region_count):
    """Write the series of the atlas "a", those of "b" with half as many regions, and a table."""
    series = planted_cohort(n_subjects=scan_count, n_regions=region_count, length=100).series
    rows = np.arange(scan_count)
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-{row:03}" for row in rows],
            "group": np.array(["control", "mild", "severe"])[rows % 3],
            "site": np.where(rows < scan_count // 2, "north", "south"),
            "family": rows // 2,
            "age": np.random.default_rng(0).uniform(20, 60, scan_count),
        }
    )
    directory.mkdir()
    table.to_csv(directory / "participants.tsv", sep="\t", index=False)
    for name, scan in zip(table["participant_id"], series, strict=True):
        np.save(directory / f"{name}_atlas-a_timeseries.npy", scan)
        np.save(directory / f"{name}_atlas-b_timeseries.npy", scan[:, ::2] + scan[:, 1::2])
    return directory


def _format_options(keywords):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in keywords.items()]
    return [*options, "-o", "{out}"]
