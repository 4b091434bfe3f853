"""Recovery of a planted rhythm by the paper architecture of BrainGNN.

python -m benchmarks.validity.classifier
"""

import argparse
from unittest import mock

import torch
from sklearn.metrics import roc_auc_score

from connectra import BrainGNN
from connectra.braingnn import encoder
from connectra.simulate.cohorts import planted_cohort

SIMULATION_SEEDS = (101, 102, 103)  # not used during model development
# The strength of the effect and the training precision of each study.
STUDIES = {
    "paper": (0.6, torch.float32),
    "paper-bfloat16": (0.6, torch.bfloat16),
    "paper-weak": (0.25, torch.float32),
}


def score_paper_architecture(strength: float, precision: torch.dtype, seed: int) -> float:
    """Return the AUC on 200 new subjects, whose rhythm differs by class in 10 of 40 regions."""
    planted = planted_cohort("rhythm", n_subjects=400, n_regions=40, strength=strength, seed=seed)
    model = BrainGNN("paper", 30, random_state=seed)
    with mock.patch.object(encoder, "select_training_dtype", return_value=precision):
        model.fit(planted.series[:200], planted.labels[:200])
    return roc_auc_score(planted.labels[200:], model.decision_function(planted.series[200:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", nargs="+", choices=STUDIES, default=list(STUDIES))
    for name in parser.parse_args().study:
        aucs = (score_paper_architecture(*STUDIES[name], seed) for seed in SIMULATION_SEEDS)
        print(name, *(f"{auc:.3f}" for auc in aucs), flush=True)


if __name__ == "__main__":
    main()
