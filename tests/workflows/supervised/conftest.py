"""A simulated study with a target of each type and two atlases."""

import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, classify, decode


class Study:
    """`score` sets the coupling of regions 1 to 3. `dx` and `grade` are its halves and thirds."""

    def __init__(self, scan_count=48, seed=0):
        rng, rows = np.random.default_rng(seed), np.arange(scan_count)
        rank = rng.permutation(scan_count) / scan_count
        signal = rng.standard_normal((scan_count, 80, 1)) * 1.6 * rank[:, None, None]
        fine = rng.standard_normal((scan_count, 80, 8)) + signal * (np.arange(8) < 3)
        self.series = {"fine": list(fine), "coarse": list(fine[..., :5] + fine[..., 3:])}
        self.table = pd.DataFrame({
            "participant_id": [f"s{row:03}" for row in rows],
            "score": 20 + 40 * rank,
            "dx": np.where(rank < 0.5, "control", "patient"),
            "grade": np.array(["low", "medium", "high"])[(3 * rank + 1e-9).astype(int)],
            "age": rng.uniform(20, 60, scan_count),
            "city": np.array(["Lima", "Oslo", "Pune"])[rows % 3],
            "release": np.where(rows < 2 * scan_count // 3, "first", "second"),
        })  # fmt: skip

    def build_cohort(self, atlas="fine"):
        return Cohort(self.series[atlas], participants=self.table)

    def build_cohorts(self):
        return {atlas: self.build_cohort(atlas) for atlas in self.series}

    def run_analysis(self, target, cohort=None, **options):
        cohort = self.build_cohort() if cohort is None else cohort
        options = {"folds": 3, "max_epochs": 2, "jobs": 1} | options
        if target == "score":
            return decode(cohort, target, **options)
        return classify(cohort, target, "patient" if target == "dx" else None, **options)


@pytest.fixture
def study():
    return Study()


@pytest.fixture(scope="session")
def make_study():
    return Study
