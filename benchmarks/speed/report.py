"""Redrawing the report of a saved result."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import Case
from connectra import Cohort, classify, regress
from connectra.io.tables.atlases import read_atlas
from connectra.reporting import write_report
from connectra.simulate.cohorts import planted_cohort


def iter_cases(work_directory: Path) -> Iterator[Case]:
    for size in (15, 111):
        planted = planted_cohort(n_subjects=200, n_regions=size, planted=5, strength=0.8)
        cohort = Cohort(
            list(planted.series),
            participants=pd.DataFrame({"patient": planted.labels}),
            regions=read_atlas("aal").head(size),
        )
        results = (
            regress(cohort, "patient", permutations=0, bootstraps=2, flips=999),
            classify(cohort, "patient", 1, folds=3, max_epochs=1),
        )
        for result in results:
            directory = work_directory / f"{result.kind}-{size}"
            result.save(directory)
            yield Case(
                f"report of {result.kind}",
                f"{size} regions",
                partial(write_report, result, work_directory / "redrawn"),
                command=["report", directory],
                repeats=1,
            )
