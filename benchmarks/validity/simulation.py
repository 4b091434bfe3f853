"""The tables of docs/simulation.md: python -m benchmarks.validity.simulation [STUDY ...].

Each study is one call of `simulation_study`. With --checkpoints, a larger --replicates adds to it.
"""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.cohorts import SHARED
from connectra import load_cohort
from connectra.connreg.model import METHODS
from connectra.workflows.simulation import MEASURES, SETTINGS, simulation_study

FEWER_RESAMPLES = {"permutations": 100, "bootstraps": 50}
STUDIES = {
    "main": {"subjects": [150, 250], "rho": [0.2, 0.5, 0.7, 0.9]},
    "hcp": FEWER_RESAMPLES,
    "sparser": {"rho": [0.2, 0.9], "sparsity": 0.1, **FEWER_RESAMPLES},
    "weaker": {"rho": [0.2, 0.9], "signal": 0.25, **FEWER_RESAMPLES},
    "fewer": {"rho": [0.2, 0.9], "permutations": 50, "bootstraps": 25},
}


def compute_paired_differences(replicates: pd.DataFrame) -> pd.DataFrame:
    """Return the mean and standard error of mSSL minus SLOPE on the same data sets."""
    wide = replicates.set_index(["method", *SETTINGS, "replicate"])
    wide = wide.assign(mse_refit=wide["mse_refit"].fillna(wide["mse"]))
    differences = (wide.loc["mssl", MEASURES] - wide.loc["slope", MEASURES]).drop(
        columns="threshold"
    )
    return differences.groupby(SETTINGS, dropna=False).agg(["mean", "sem"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--method", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--checkpoints", type=Path, help="a directory from which to resume")
    options = vars(parser.parse_args())
    for name in options.pop("only") or STUDIES:
        if name == "hcp" and not SHARED.is_dir():
            print(f"hcp is skipped: no {SHARED}")
            continue
        cohort = load_cohort(SHARED / "hcp" / "networks.npy") if name == "hcp" else None
        result = simulation_study(**STUDIES[name], dependence=cohort, **options)
        tables = [result.measures]
        if {"mssl", "slope"} <= set(options["method"]):
            tables.append(compute_paired_differences(result.replicates).reset_index())
        for table in tables:
            print(name, table.to_string(index=False, float_format="{:.4g}".format), "", sep="\n")


if __name__ == "__main__":
    main()
