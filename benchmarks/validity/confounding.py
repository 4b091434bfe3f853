"""Mean AUC of the default `classify` on random labels that are confounded with the acquisition.

python -m benchmarks.validity.confounding
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.cohorts import SHARED, abide
from connectra import Cohort, InputError, classify
from connectra._utils.random_streams import create_replicate_rng

REGION_STEP = 6  # every sixth region is used, to keep the study short
SITES = ("NYU", "USM")
SCANS_PER_SITE = 50
LONG_LENGTH, SHORT_LENGTH = 170, 60


def draw_repeated_scans(has_person_ids: bool, rng: np.random.Generator) -> Cohort:
    """Return 47 people scanned twice, with one label per person and no group column."""
    table = pd.read_csv(SHARED / "eyes" / "participants.tsv", sep="\t").sort_values("person")
    files = (SHARED / "eyes" / "series" / f"{name}.npy" for name in table["participant_id"])
    persons = pd.factorize(table["person"])[0]
    columns = {"label": (rng.permutation(persons.max() + 1) % 2)[persons]}
    if has_person_ids:
        columns["participant_id"] = [f"sub-{p}_ses-{i % 2 + 1}" for i, p in enumerate(persons)]
    return Cohort([np.load(file)[:, ::REGION_STEP] for file in files], None, pd.DataFrame(columns))


def draw_unequal_lengths(short_share: float, as_matrices: bool, rng: np.random.Generator) -> Cohort:
    """Return scans of one site. A share `short_share` of the short scans is in class 1."""
    series = _draw_site_series(SITES[0], 2 * SCANS_PER_SITE, rng)
    label = np.arange(len(series)) % 2
    is_short = (rng.random(len(label)) < short_share) == label
    lengths = np.where(is_short, SHORT_LENGTH, LONG_LENGTH) - rng.integers(10, size=len(label))
    series = [scan[:length] for scan, length in zip(series, lengths, strict=True)]
    table = pd.DataFrame({"label": label})
    if as_matrices:
        return Cohort(None, [np.corrcoef(scan.T) for scan in series], table, volumes=lengths)
    return Cohort(series, None, table)


def draw_unequal_prevalences(rng: np.random.Generator) -> Cohort:
    """Return scans of two sites, with a prevalence of 0.2 at one and 0.8 at the other."""
    series = [scan for site in SITES for scan in _draw_site_series(site, SCANS_PER_SITE, rng)]
    is_minority = np.arange(SCANS_PER_SITE) % 5 == 0
    label = np.concatenate([is_minority, ~is_minority]).astype(int)
    table = pd.DataFrame({"label": label, "SITE_ID": np.repeat(SITES, SCANS_PER_SITE)})
    return Cohort(series, None, table)


def _draw_site_series(site: str, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    cohort = abide()
    rows = rng.choice(np.flatnonzero(cohort.participants["SITE_ID"] == site), count, replace=False)
    return [cohort.series[row][:, ::REGION_STEP] for row in rows]


SCENARIOS: dict[str, Callable[[np.random.Generator], Cohort]] = {
    "repeats": partial(draw_repeated_scans, True),
    "repeats-anonymous": partial(draw_repeated_scans, False),
    "length": partial(draw_unequal_lengths, 1.0, False),
    "length-matrices": partial(draw_unequal_lengths, 1.0, True),
    "length-overlapping": partial(draw_unequal_lengths, 0.8, False),
    "site": draw_unequal_prevalences,
}


def run_scenario(name: str, run_count: int) -> pd.Series:
    """Return each model's mean AUC, and the number of runs that stopped on each option."""
    aucs, stops = [], []
    for index in range(run_count):
        cohort = SCENARIOS[name](create_replicate_rng(index, "confounding"))
        try:
            result = classify(cohort, "label", 1, folds=3, seed=index, jobs=1)
        except InputError as error:
            stops.append(f"runs stopped on {', '.join(error.parameters)}")
        else:
            aucs.append(result.scores.set_index("model")["auc"])
    return pd.concat([pd.DataFrame(aucs).mean(), pd.Series(stops).value_counts()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--count", type=int, default=20)
    options = parser.parse_args()
    for name in options.scenario:
        print(name, run_scenario(name, options.count).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main()
