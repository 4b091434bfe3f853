"""`classify` and `decode` on ABIDE, whose motion is skewed and whose 20 sites differ in age.

python -m benchmarks.validity.abide [motion] [sites] [age]
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.cohorts import abide
from connectra import Cohort, classify, decode


def draw_scans(count: int, seed: int) -> Cohort:
    return abide().filter(np.random.default_rng(seed).permutation(len(abide())) < count)


def run_motion_study() -> pd.DataFrame:
    """Predict whether motion is above its median, adjusted for motion, in 10 samples of 400."""
    rows = []
    for seed in range(10):
        cohort = draw_scans(400, seed)
        table = cohort.participants[["SITE_ID", "func_mean_fd"]].astype({"func_mean_fd": float})
        table["label"] = (table["func_mean_fd"] > table["func_mean_fd"].median()).astype(int)
        cohort = Cohort(cohort.series, participants=table)
        result = classify(cohort, "label", 1, adjust="func_mean_fd", folds=3, seed=seed)
        aucs = result.scores.set_index("model")["auc"].to_dict()
        rows.append(aucs | {"any region": float(result.regions["p_fwer"].min() <= 0.05)})
    return pd.DataFrame(rows).agg(["mean", "max"]).T


def run_site_study() -> pd.DataFrame:
    """Classify 200 scans of 20 sites with 10 folds."""
    scores = classify(draw_scans(200, 0), "DX_GROUP", 1).scores.set_index("model")
    return scores[["auc", "auc_low", "auc_high", "scored_count"]]


def run_age_study() -> pd.DataFrame:
    """Compare each site's mean predicted age with its mean age."""
    result = decode(abide(), "AGE_AT_SCAN")
    rows = result.predictions.query("model == 'braingnn'")
    print(*result.summary(), f"From predictions: {rows['residual'].abs().mean():.4f}", sep="\n")
    sites = pd.Series(abide().participants["SITE_ID"].to_numpy(), abide().ids)
    by_site = rows.groupby(rows["participant_id"].map(sites))
    return by_site[["observed", "predicted", "residual"]].mean()


if __name__ == "__main__":
    studies = {"motion": run_motion_study, "sites": run_site_study, "age": run_age_study}
    for study in sys.argv[1:] or studies:
        print(study, studies[study]().round(3).to_string(), sep="\n", flush=True)
