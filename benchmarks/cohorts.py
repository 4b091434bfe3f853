"""The real cohorts that studies read in place. They may not be redistributed with the project."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from connectra import Cohort, load_cohort

SHARED = Path(__file__).parents[2] / "shared" / "data"
ABIDE_TEST, ABIDE_ADJUST = "C(DX_GROUP) + AGE_AT_SCAN + C(SEX)", "SITE_ID + func_mean_fd"


@functools.cache
def hcp() -> tuple[np.ndarray, np.ndarray]:
    """Return the seven covariates, (1003, 7), and the Fisher edges, (1003, 105)."""
    table = pd.read_csv(SHARED / "hcp" / "participants.tsv", sep="\t")
    return table.iloc[:, 1:].to_numpy(), np.load(SHARED / "hcp" / "reference.npz")["edges"]


@functools.cache
def abide() -> Cohort:
    table = next((SHARED / "abide").glob("*.csv"))
    return load_cohort(SHARED / "abide" / "series", table, id="FILE_ID")


@functools.cache
def load_hcp_matrices() -> np.ndarray:
    """Return the correlation matrices, (1003, 15, 15)."""
    return np.load(SHARED / "hcp" / "networks.npy").astype(float)
