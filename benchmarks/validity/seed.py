"""Power and specificity of `seed_regions` on ABIDE: python -m benchmarks.validity.seed."""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import cohorts
from benchmarks.validity.calibration.datasets import Rng, build_participants
from benchmarks.validity.calibration.regress import prepare_run
from benchmarks.validity.calibration.table import LEVEL, SEED
from connectra import Cohort
from connectra._utils.random_streams import create_replicate_rng

SCAN_COUNT, FLIP_COUNT, TARGET_COUNT, SHRINKAGE = 60, 199, 10, 0.1


def couple_seed(matrices: np.ndarray, seed: int, weight: float, rng: Rng) -> None:
    """Add `weight` times the mean series of some random regions to the series of `seed`."""
    others = np.delete(np.arange(matrices.shape[1]), seed)
    mixture = np.eye(matrices.shape[1])[seed]
    mixture[rng.choice(others, TARGET_COUNT, replace=False)] = weight / TARGET_COUNT
    rows = matrices @ mixture
    matrices[:, seed] = matrices[:, :, seed] = rows / np.sqrt(rows @ mixture)[:, None]
    matrices[:, seed, seed] = 1


def weaken_others(matrices: np.ndarray, seed: int, fraction: float, rng: Rng) -> None:
    """Reduce the covariances given `seed` by `fraction`. The seed's correlations do not change."""
    conditional = matrices - matrices[:, seed, :, None] * matrices[:, seed, None, :]
    matrices -= fraction * conditional * (1 - np.eye(matrices.shape[1]))


EFFECTS = {"seed": (couple_seed, 0.6), "elsewhere": (weaken_others, 0.2)}


def detect_effect(name: str, size: float, rng: Rng) -> list[bool]:
    """Return whether `p` is significant for the whole brain, and with `seed_regions`."""
    abide = cohorts.abide()
    matrices = abide.matrices[rng.choice(len(abide), SCAN_COUNT, replace=False)].astype(float)
    seed, label = int(rng.integers(matrices.shape[1])), np.arange(SCAN_COUNT) % 2
    EFFECTS[name][0](matrices[1::2], seed, size, rng)
    participants = build_participants({"label": label})
    cohort = Cohort(networks=matrices, participants=participants, shrinkage=SHRINKAGE)
    options = {"flips": FLIP_COUNT, "seed": int(rng.integers(2**31)), "jobs": 1}
    conditions = None, f"region == '{cohort.regions[seed]}'"
    runs = (prepare_run(cohort, "label", seed_regions=c, **options) for c in conditions)
    return [run.test_fisher_edges(1)[2][0].p[0] <= LEVEL for run in runs]


@threadpool_limits.wrap(1)
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("effects", nargs="*", help=", ".join(EFFECTS))
    parser.add_argument("--size", type=float, help="replaces each effect's size")
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--seed", type=int, default=SEED)
    options = parser.parse_args()
    print("| effect | size | whole brain | seed |\n|---|--:|--:|--:|")
    for name in options.effects or EFFECTS:
        size = EFFECTS[name][1] if options.size is None else options.size
        rngs = (create_replicate_rng(options.seed, name, index) for index in range(options.sets))
        whole_brain, seeded = np.mean([detect_effect(name, size, rng) for rng in rngs], axis=0)
        print(f"| {name} | {size:g} | {whole_brain:.3f} | {seeded:.3f} |", flush=True)


if __name__ == "__main__":
    main()
