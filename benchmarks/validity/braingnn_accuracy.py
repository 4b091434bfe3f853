"""Cross-validated accuracy of the default model and its baselines on the real cohorts.

python -m benchmarks.validity.braingnn_accuracy [STUDY ...] [--trials 3]

The targets of one study share its folds, which are stratified by the first, and so share the views.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.cohorts import SHARED, abide
from connectra import BrainGNN, Cohort, load_cohort
from connectra.braingnn.sparse_linear import predict_sparse_linear
from connectra.evaluation.kernel_ridge import predict_kernel_ridge
from connectra.evaluation.kernels import compute_tuned_predictions, fit_logistic_path
from connectra.evaluation.metrics import collect_held_out, compare_models
from connectra.evaluation.splits import make_folds
from connectra.features.scans import prepare_scans
from connectra.features.views import fit_views
from connectra.targets.estimates import compute_t_interval
from connectra.targets.labels import Labels

FOLD_COUNT = 5
TRIAL_COUNT = 3
VIEW_BASELINES = {"sparse_linear": predict_sparse_linear, "kernel_ridge": predict_kernel_ridge}


@dataclass(frozen=True)
class Study:
    """`targets` maps a column to its positive value."""

    cohort: str
    targets: dict[str, object]
    atlas: str | None = None
    where: str | None = None
    groups: str | None = None
    site: str | None = None


STUDIES = {
    "cobre": Study("cobre", {"subject_type": "Patient"}),
    "cobre_series": Study(
        "cobre_series", {"diagnosis": "Schizophrenia"}, where="diagnosis != 'Schizoaffective'"
    ),
    "eyes": Study("eyes", {"eyes": "open"}, groups="person"),
    "cni": Study("cni", {"diagnosis": "ADHD", "sex": "M"}, atlas="aal"),
    "abide": Study("abide", {"DX_GROUP": 1, "SEX": 1}, site="SITE_ID"),
}


def load_study_cohort(study: Study) -> Cohort:
    if study.cohort == "abide":
        cohort = abide()
    else:
        directory = SHARED / study.cohort
        data = directory / ("networks.npz" if study.cohort == "cobre" else "series")
        cohort = load_cohort(data, directory / "participants.tsv", atlas=study.atlas)
    return cohort.filter(study.where) if study.where else cohort


def build_labels(study: Study, table: pd.DataFrame) -> dict[str, Labels]:
    groups = pd.factorize(table[study.groups])[0] if study.groups else None
    blocks = pd.factorize(table[study.site])[0] if study.site else None
    return {
        column: Labels(
            (table[column].astype(str) == str(positive)).to_numpy(int), groups, blocks=blocks
        )
        for column, positive in study.targets.items()
    }


def predict_fold(scans, labels_by_column, fold, confounds):
    """Yield the column, the model name and the predictions for the test rows of `fold`."""
    train = fit_views(scans.take_rows(fold.train), confounds[fold.train])
    test = train.transformer.transform(scans.take_rows(fold.test), confounds[fold.test])
    features = np.vstack([train.tangent_features, test.tangent_features]).astype(float)
    gram, fold_confounds = features @ features.T, np.vstack([train.confounds, test.confounds])
    for column, labels in labels_by_column.items():
        target, y, groups = labels.target, labels.y[fold.train], labels.units[fold.train]
        network = BrainGNN(random_state=fold.seed).fit(train, y, groups)
        yield column, "braingnn", network.explain(test).predictions
        for name, predict in VIEW_BASELINES.items():
            yield column, name, predict(train, test, target, y, groups, fold.seed)
        arguments = (target, gram, y, fold.inner, fold_confounds)
        yield column, "logistic_tangent", compute_tuned_predictions(fit_logistic_path, *arguments)


def tabulate_scores(labels: Labels, folds, predictions) -> pd.DataFrame:
    """Return each model's AUC, and the margin of braingnn over it, with 95% intervals."""
    held_out, rows = collect_held_out(labels, folds), {}
    for model, by_fold in predictions.items():
        score = labels.target.estimate_primary_metric(held_out, np.concatenate(by_fold))
        margin = compare_models(labels, folds, predictions["braingnn"], by_fold)
        rows[model] = [*compute_t_interval(score, held_out, 0, 1), *margin]
    columns = ["auc", "low", "high", "margin", "margin_low", "margin_high"]
    return pd.DataFrame(rows, columns).T


def run_study(study: Study, trial_count: int) -> pd.DataFrame:
    cohort = load_study_cohort(study)
    table, scans = cohort.participants, prepare_scans(cohort)
    labels = build_labels(study, table)
    confounds = np.empty((len(table), 0))
    if study.site:
        confounds = pd.get_dummies(table[study.site]).to_numpy(float)
    folds = make_folds(next(iter(labels.values())), folds=FOLD_COUNT, trials=trial_count)
    predictions = {column: defaultdict(list) for column in labels}
    for fold in folds:
        for column, model, values in predict_fold(scans, labels, fold, confounds):
            predictions[column][model].append(values)
    tables = {name: tabulate_scores(labels[name], folds, predictions[name]) for name in labels}
    return pd.concat(tables).assign(scans=len(scans))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--trials", type=int, default=TRIAL_COUNT)
    options = parser.parse_args()
    for name in options.studies or STUDIES:
        scores = run_study(STUDIES[name], options.trials)
        print(name, scores.round(3).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
