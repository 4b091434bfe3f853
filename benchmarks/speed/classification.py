"""Timings of the baselines, `classify`, `decode` and `predict`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC

from benchmarks.cccpm_peer import predict_with_cccpm
from benchmarks.harness import Case
from connectra import Cohort, classify, decode, predict
from connectra._utils.parallel import Runner
from connectra.evaluation.cpm import predict_cpm
from connectra.evaluation.fold_features import FoldFeatures
from connectra.evaluation.kernels import LOGISTIC_COSTS, SVM_COSTS
from connectra.evaluation.splits import Fold, make_folds
from connectra.features.scans import Scans, prepare_scans
from connectra.features.scores import ScoreMap, select_shrinkage
from connectra.features.views import extract_features
from connectra.models.registry import get_model
from connectra.simulate.cohorts import planted_cohort
from connectra.targets.binary import BinaryTarget
from connectra.targets.labels import Labels

SIZES = ((80, 30), (240, 100))  # scans and regions
FOLD_COUNT = 5


def iter_cases(directory: Path) -> Iterator[Case]:
    for scan_count, regions in SIZES:
        planted = planted_cohort(n_subjects=scan_count, n_regions=regions, strength=0.25)
        series, y = planted.series, planted.labels
        table = pd.DataFrame(
            {"participant_id": [f"sub-{i}" for i in range(scan_count)], "patient": y}
        )
        table["score"] = score = y + np.random.default_rng(0).standard_normal(scan_count)
        data, participants, model = (
            directory / f"{scan_count}{suffix}" for suffix in (".npy", ".tsv", "-model")
        )
        np.save(data, series)
        table.to_csv(participants, sep="\t", index=False)
        cohort, folds = Cohort(series, participants=table), make_folds(Labels(y), folds=FOLD_COUNT)
        repeats = int(scan_count == SIZES[0][0])  # the small input has loaded every module
        size = f"{scan_count} scans, {regions} regions"
        run_classify = partial(classify, cohort, "patient", 1, folds=FOLD_COUNT)
        options = ["--target", "patient", "--positive", 1, "--folds", FOLD_COUNT, "-o", "{out}"]
        yield Case(
            "three baselines, 5 folds",
            size,
            partial(_run_baselines, cohort.series, y, folds),
            "nilearn and scikit-learn",
            partial(_run_peer_baselines, series, y, folds),
            repeats=1,
        )
        yield Case(
            "classify, 5 folds",
            size,
            run_classify,
            command=["classify", data, "--participants", participants, *options],
            repeats=repeats,
        )
        yield Case(
            "decode, 5 folds",
            size,
            partial(decode, cohort, "score", folds=FOLD_COUNT),
            command=[
                "decode",
                data,
                "--participants",
                participants,
                "--target",
                "score",
                *options[4:],
            ],
            repeats=repeats,
        )
        edges = np.arctanh(cohort.correlations[:, *np.tril_indices(regions, -1)], dtype=np.float32)
        yield Case(
            "cpm, 5 folds",
            size,
            partial(_run_cpm, predict_cpm, np.ascontiguousarray(edges), score, folds),
            "cccpm",
            partial(_run_cpm, predict_with_cccpm, np.ascontiguousarray(edges), score, folds),
        )
        result = run_classify()
        result.save(model)
        yield Case(
            "predict",
            size,
            partial(predict, result, cohort),
            command=["predict", model, data, "-o", "{out}"],
        )


def _run_baselines(series: list[np.ndarray], y: np.ndarray, folds: list[Fold]) -> object:
    """Fit the baselines alone, of which only `logistic_tangent` needs a view."""
    shared = prepare_scans(series, "cpu"), y
    return Runner().map(_fit_fold_baselines, shared, folds, label="Baselines")


def _fit_fold_baselines(shared: tuple[Scans, np.ndarray], fold: Fold) -> dict[str, np.ndarray]:
    (scans, y), tangents = shared, []
    (atlas,) = scans.atlases
    arrays = {"shrinkage": np.array([select_shrinkage(atlas, fold.train, None)])}
    for rows, is_fitting in ((fold.train, True), (fold.test, False)):
        score_map = ScoreMap(scans.take_rows(rows), atlas, arrays, torch.device("cpu"), is_fitting)
        tangents.append(extract_features(score_map.compute_scores("tangent")))
    matrices = atlas.statistics["correlation"][np.concatenate([fold.train, fold.test])]
    pearson = matrices[:, *np.tril_indices(atlas.layout.region_count, -1)]
    inputs = BinaryTarget(), y[fold.train], fold.inner, pearson, np.vstack(tangents), None
    features, names = FoldFeatures(*inputs), ("svm", "logistic_pearson", "logistic_tangent")
    return {name: get_model(name).predict(features) for name in names}


def _run_cpm(
    predict_fold: Callable, edges: np.ndarray, y: np.ndarray, folds: list[Fold]
) -> list[np.ndarray]:
    return [predict_fold(edges[np.r_[fold.train, fold.test]], y[fold.train]) for fold in folds]


def _run_peer_baselines(series: np.ndarray, y: np.ndarray, folds: list[Fold]) -> object:
    """Fit the same models and grids, one process per fold. Unfitted features are shared."""
    measure = ConnectivityMeasure(
        EmpiricalCovariance(store_precision=False),
        kind="correlation",
        vectorize=True,
        discard_diagonal=True,
    )
    pearson = measure.fit_transform(list(series))
    pearson = (pearson - pearson.mean(axis=0)) / np.sqrt(pearson.var(axis=0).sum())
    jobs = [delayed(_fit_peer_fold)(series, pearson, y, fold) for fold in folds]
    return Parallel(-1, max_nbytes=None)(jobs)


def _fit_peer_fold(series: np.ndarray, pearson: np.ndarray, y: np.ndarray, fold: Fold) -> object:
    train, test, splits = fold.train, fold.test, PredefinedSplit(fold.inner)
    predictions = [
        _fit_peer_tangent(series[train], y[train], splits).predict_proba(list(series[test])),
        _build_peer_logistic(LOGISTIC_COSTS, splits)
        .fit(pearson[train], y[train])
        .predict_proba(pearson[test]),
    ]
    gram = pearson @ pearson.T
    for kernel in (gram, np.exp(2 * gram - gram.diagonal() - gram.diagonal()[:, None])):
        search = GridSearchCV(SVC(kernel="precomputed"), {"C": SVM_COSTS}, cv=splits)
        search.fit(kernel[np.ix_(train, train)], y[train])
        predictions.append(search.decision_function(kernel[np.ix_(test, train)]))
    return predictions


def _fit_peer_tangent(series: np.ndarray, y: np.ndarray, splits: object) -> Pipeline:
    # A tangent vector's squared norm is about regions^2 / (2 volumes), and the grid is for 1.
    _, volumes, regions = series.shape
    logistic = _build_peer_logistic(LOGISTIC_COSTS * 2 * volumes / regions**2, splits)
    tangent = ConnectivityMeasure(kind="tangent", vectorize=True)
    return make_pipeline(tangent, logistic).fit(list(series), y)


def _build_peer_logistic(costs: np.ndarray, splits: object) -> LogisticRegressionCV:
    return LogisticRegressionCV(
        Cs=costs, l1_ratios=(0,), cv=splits, scoring="neg_log_loss", use_legacy_attributes=False
    )
