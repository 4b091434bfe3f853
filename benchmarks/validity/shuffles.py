"""Coverage of the intervals and type I error of the tests of `classify` and `decode`.

python -m benchmarks.validity.shuffles
"""

import argparse

import numpy as np
import pandas as pd

from benchmarks.cohorts import SHARED
from connectra import Cohort, classify, decode
from connectra._utils.parallel import Runner
from connectra._utils.random_streams import create_replicate_rng
from connectra.evaluation.kernels import compute_tuned_predictions, fit_logistic_path
from connectra.evaluation.metrics import score_models
from connectra.evaluation.splits import make_folds
from connectra.simulate.cohorts import planted_cohort
from connectra.targets.labels import Labels

ALPHA = 0.05
FOLD_COUNT = 3
NEW_SUBJECT_COUNT = 1000


def simulate_scans() -> tuple[dict, np.ndarray]:
    """Return 60 people with 20 regions, and the person of each scan."""
    return {"series": planted_cohort(n_subjects=60, n_regions=20).series}, np.arange(60)


def load_eyes_scans() -> tuple[dict, np.ndarray]:
    """Return every sixth region of 30 real people scanned twice, and each scan's person."""
    table = pd.read_csv(SHARED / "eyes" / "participants.tsv", sep="\t").sort_values("person")[:60]
    files = (SHARED / "eyes" / "series" / f"{name}.npy" for name in table["participant_id"])
    return {"series": [np.load(file)[:, ::6] for file in files]}, np.arange(60) // 2


COHORTS = {"simulated": simulate_scans, "eyes": load_eyes_scans}


def run_shuffle(study: tuple[str, dict, np.ndarray], index: int) -> dict[str, np.ndarray]:
    """Run `classify` or `decode` with one random target value per person."""
    target, scans, persons = study
    ranks = create_replicate_rng(index, "shuffle").permutation(persons.max() + 1)[persons]
    skewed = np.exp(2 * ranks / ranks.max())
    table = {"binary": ranks % 2, "three-class": ranks % 3, "continuous": skewed, "person": persons}
    cohort = Cohort(**scans, participants=pd.DataFrame(table))
    options = {"groups": "person", "folds": FOLD_COUNT, "seed": index, "jobs": 1}
    if target == "continuous":
        result, metric, chance = decode(cohort, target, **options), "r", 0
    else:
        positive = 1 if target == "binary" else None
        result, metric, chance = classify(cohort, target, positive, **options), "auc", 0.5
    scores, findings = result.scores.set_index("model"), result.findings
    covers = (scores[f"{metric}_low"] <= chance) & (scores[f"{metric}_high"] >= chance)
    gain_low = scores.at["braingnn", f"{metric}_difference_low"]
    return {f"{model} interval covers chance": covers[model] for model in scores.index} | {
        "mean braingnn score": scores.at["braingnn", metric],
        "braingnn declared above the best baseline": gain_low > 0,
        "any region significant": result.regions["p_fwer"].min() <= ALPHA,
        "any edge significant": result.graph_edges["p_fwer"].min() <= ALPHA,
        "all edges together significant": findings.graph_difference_p <= ALPHA,
        "sparsity significant": findings.sparsity_p <= ALPHA,
    }


def run_signal_replicate(shift: float, index: int) -> dict[str, np.ndarray]:
    """Return whether a linear model's intervals cover its scores on new subjects."""
    y = np.arange(80 + NEW_SUBJECT_COUNT) % 2
    x = create_replicate_rng(index, "signal").standard_normal((len(y), 200)) + shift * y[:, None]
    gram, new_rows = x @ x.T, np.arange(80, len(y))
    labels, held_out, new_probabilities = Labels(y[:80]), [], []
    folds = make_folds(labels, folds=5, seed=index)
    for fold in folds:
        rows = np.concatenate([fold.train, fold.test, new_rows])
        probabilities = compute_tuned_predictions(
            fit_logistic_path, labels.target, gram[np.ix_(rows, rows)], y[fold.train], fold.inner
        )
        held_out.append(probabilities[: len(fold.test)])
        new_probabilities.append(probabilities[len(fold.test) :])
    row = score_models(labels, folds, {"logistic": held_out}, ["logistic"])[0].iloc[0]
    expected = {
        "auc": np.mean([p[1::2, None] > p[::2] for p in new_probabilities]),
        "balanced_accuracy": np.mean((np.array(new_probabilities) > 0.5) == y[new_rows]),
        "brier": np.mean((np.array(new_probabilities) - y[new_rows]) ** 2),
    }
    return {"AUC on new subjects": expected["auc"]} | {
        f"{name} interval covers": row[f"{name}_low"] <= value <= row[f"{name}_high"]
        for name, value in expected.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", choices=[*COHORTS, "signal"], default="simulated")
    parser.add_argument(
        "--target", choices=["binary", "three-class", "continuous"], default="binary"
    )
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    if options.study == "signal":
        studies = {f"shift {shift}": (run_signal_replicate, shift) for shift in (0.1, 0.15, 0.25)}
    else:
        studies = {options.study: (run_shuffle, (options.target, *COHORTS[options.study]()))}
    means = {
        name: pd.DataFrame(Runner(1).map(task, shared, range(options.count), label=name)).mean()
        for name, (task, shared) in studies.items()
    }
    print(pd.DataFrame(means).round(3).to_string())


if __name__ == "__main__":
    main()
