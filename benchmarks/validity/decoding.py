"""Accuracy of `decode` on real traits, and the gain from reading two atlases together.

python -m benchmarks.validity.decoding [STUDY ...]
"""

import argparse
from functools import cache

import pandas as pd

from benchmarks.cohorts import SHARED, abide
from connectra import Cohort, classify, decode, load_cohort

FOLD_COUNT = 5
# The cohort, its atlases and the target column of each study.
STUDIES = {
    "cobre_series-age": ("cobre_series", [None], "age"),
    **{f"cni-aal-{column}": ("cni", ["aal"], column) for column in ("age", "iq", "sex")},
    "abide-age": ("abide", [None], "AGE_AT_SCAN"),
    "abide-iq": ("abide", [None], "FIQ"),
    **{
        f"cni-{name}-{column}": ("cni", atlases, column)
        for name, atlases in {"cc200": ["cc200"], "both": ["aal", "cc200"]}.items()
        for column in ("age", "iq", "sex")
    },
}


@cache
def load_study_cohort(name: str, atlas: str | None) -> Cohort:
    if name == "abide":
        return abide()
    return load_cohort(SHARED / name / "series", SHARED / name / "participants.tsv", atlas=atlas)


def run_study(name: str, jobs: int | None) -> pd.DataFrame:
    """Return each model's r or AUC with its interval, and its difference from the best baseline."""
    cohort_name, atlases, column = STUDIES[name]
    cohorts = [load_study_cohort(cohort_name, atlas) for atlas in atlases]
    if column == "sex":
        result = classify(cohorts, column, "M", folds=FOLD_COUNT, jobs=jobs)
    else:
        result = decode(cohorts, column, folds=FOLD_COUNT, jobs=jobs)
    scores = result.scores.set_index("model").filter(
        regex="^(r|auc)(_difference)?(_low|_high)?$|^mae$|^r2$"
    )
    return scores.assign(scans=result.cohort.subjects)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for name in options.studies or STUDIES:
        print(name, run_study(name, options.jobs).round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
