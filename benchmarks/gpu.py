"""Training on a GPU: one step against PyTorch Geometric, and the paper's 190 trials by the command.

python -m benchmarks.gpu [ARCHITECTURE ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.harness import HEADER, measure_case, time_command
from benchmarks.speed.braingnn import iter_step_cases
from connectra.simulate.cohorts import planted_cohort

PROTOCOL = ["--folds", 19, "--trials", 10, "--validation-size", 80, "--train-per-class", 100]
SCAN_COUNT, REGION_COUNT, LENGTH = 311, 116, 160  # the size of the paper's cohort


def time_trials(architecture: str, directory: Path) -> None:
    truth = planted_cohort("rhythm", n_subjects=SCAN_COUNT, n_regions=REGION_COUNT, length=LENGTH)
    series, table, output = (directory / name for name in ("series", "labels.csv", "output"))
    series.mkdir()
    ids = pd.Index([f"sub-{index:03}" for index in range(SCAN_COUNT)], name="participant_id")
    for name, scan in zip(ids, truth.series, strict=True):
        np.save(series / name, scan)
    pd.DataFrame({"label": truth.labels}, ids).to_csv(table)
    options = ["--participants", table, "--target", "label", "--positive", 1, *PROTOCOL]
    options += ["--device", "cuda"]
    seconds, _ = time_command(
        ["classify", series, *options, "--architecture", architecture, "-o", output]
    )
    auc = pd.read_csv(output / "scores.tsv", sep="\t", index_col="model")["auc"]
    print(f"{architecture}: 190 trials in {seconds:.0f} s, AUC {auc['braingnn']:.3f}", flush=True)


def main(architectures: list[str]) -> None:
    print(torch.cuda.get_device_name(), flush=True)
    for architecture in architectures:
        with tempfile.TemporaryDirectory() as directory:
            time_trials(architecture, Path(directory))
    print(HEADER)
    for model_count in (1, 24):
        for case in iter_step_cases(REGION_COUNT, LENGTH, torch.device("cuda"), model_count):
            print(measure_case(case), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["paper"])
