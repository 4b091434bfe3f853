"""Results of any size with known findings, built from random numbers without fitting a model."""

from itertools import combinations_with_replacement

import msgspec
import numpy as np
import pandas as pd
import pytest

from connectra.results.schema.families import list_correlation_families
from connectra.workflows.result import ClassificationResult, RegressionResult

MODELS = ["braingnn", "svm", "logistic_pearson", "logistic_tangent"]
PAIR_COLUMNS = ["region_a", "region_b", "region_c", "region_d"]


def build_atlas(names, has_coordinates=True, network_count=3):
    """Assign functional networks in rotation, so that display order differs from atlas order."""
    points = np.random.default_rng(0).uniform([-50, -80, -20], [50, 45, 55], (len(names), 3))
    atlas = pd.DataFrame(points if has_coordinates else points * np.nan, columns=["x", "y", "z"])
    networks = None
    if network_count:
        networks = [f"System {index % network_count + 1}" for index in range(len(names))]
    return atlas.assign(region=names, label=np.arange(len(names)) + 1, network=networks)


def get_region_names(regions):
    return [f"Region {k + 1}" for k in range(regions)] if isinstance(regions, int) else regions


def assemble_result(result_class, atlas, tables, options, findings, arrays):
    cohort = {"subjects": 60, "regions": len(atlas), "input": "series"}
    cohort |= {"shrinkage": 0.125, "shrinkage_given": False}
    run = {
        "format_version": 1,
        "kind": result_class.kind,
        "seed": 7,
        "versions": {"connectra": "0.1.0"},
        "checksums": {},
        "timings": {},
        "notes": [],
        "options": options | {"seed": 7},
        "findings": findings,
        "cohort": cohort | {"estimator": "shrinkage", "lengths": [100, 150, 200]},
    }
    row = {"kind": "subject", "name": "sub-99", "code": "missing_value", "reason": "age is missing"}
    return result_class(run, tables | {"atlas": atlas, "exclusions": pd.DataFrame([row])}, arrays)


def build_level_tables(terms, names, networks, significant):
    """If `significant`, so are the first term's mean, first network pair and first two regions."""

    def build_table(members, significant_count):
        table = pd.DataFrame({"term": terms}).merge(pd.DataFrame(members), how="cross")
        is_found = significant & (table.index < min(significant_count, len(table) // len(terms)))
        delta_r = np.where(is_found, -0.03, 0.001)
        return table.assign(
            delta_r=delta_r, delta_r_low=delta_r - 0.01, delta_r_high=delta_r + 0.01,
            t=200 * delta_r, statistic=200 * abs(delta_r), p_fwer=np.where(is_found, 0.001, 0.9),
            q=0.9,
        )  # fmt: skip

    pairs = list(combinations_with_replacement(networks, 2))
    return {
        "mean_connectivity": build_table({"name": ["mean"]}, 1),
        "network_pairs": build_table(pd.DataFrame(pairs, columns=["network_a", "network_b"]), 1),
        "regions": build_table({"region": names, "network": None}, 2),
    }


def build_subject_values(term, names, rng):
    age = rng.uniform(20, 70, 60)
    return pd.DataFrame({
        "term": term, "family": "edge", "name_a": names[1], "name_b": names[0], "level": None,
        "value": age, "adjusted_r": 0.002 * age + rng.normal(0, 0.05, 60),
    })  # fmt: skip


def build_regression(regions=10, terms=("age", "sex"), significant=True, **atlas):
    """If `significant`, the first term has r_t = 9 on the first edge and |r_t| >= 5 on 29 more.

    The matrix logarithm has the opposite signs, so that a test can tell the two spaces apart.
    """
    names, rng = np.array(get_region_names(regions)), np.random.default_rng(1)
    rows, columns = np.tril_indices(len(names), -1)
    size, planted_count = len(rows), min(len(rows), 30) if significant else 0
    t = rng.normal(size=size * len(terms)).clip(-3, 3)
    planted = np.append(0, 1 + rng.choice(size - 1, max(planted_count - 1, 0), replace=False))[
        :planted_count
    ]
    t[planted] = np.linspace(9, 5, planted_count) * (-1) ** np.arange(planted_count)
    coef = np.where(abs(t) > 7, -t / 100, 0)
    edges = pd.DataFrame({
        "term": np.repeat(terms, size),
        "region_a": np.tile(names[rows], len(terms)),
        "region_b": np.tile(names[columns], len(terms)),
        "coef": coef, "stability": (abs(t) / 9) ** 3, "stable": coef != 0,
        "delta_r_sparse": 0.8 * coef, "delta_z": coef,
        "estimate": -t / 100, "t": -t, "p_fwer": np.where(abs(t) > 8, 0.001, 0.9),
        "delta_r": t / 100, "delta_r_low": (t - 2) / 100, "delta_r_high": (t + 2) / 100,
        "r_q": 0.9,
        "r_t": t, "r_effect_size": t / 10, "r_p_fwer": np.where(abs(t) > 4, 0.001, 0.9),
    })  # fmt: skip
    first = np.arange(len(terms)) == 0
    covariates = pd.DataFrame({
        "term": terms, "p": np.where(first, 0.001 if significant else 0.3, 0.6), "p_paper": 0.5,
        "edges_selected": first * np.count_nonzero(coef),
        "edges_significant": first * np.count_nonzero(abs(t) > 8),
        "edges_stable": first * np.count_nonzero(coef),
        "p_mean": np.where(first & significant, 0.001, 0.9),
    })  # fmt: skip
    a = rng.permutation(size - 1)[:200]
    pairs = pd.DataFrame(names[np.c_[rows[a], columns[a], rows[a + 1], columns[a + 1]]])
    pairs = pairs.set_axis(PAIR_COLUMNS, axis=1).assign(
        partial_correlation=rng.uniform(-0.5, 0.5, len(a)), stability=rng.uniform(size=len(a))
    )
    diagnostics = {
        "residual_quantiles": np.sort(rng.normal(size=99)),
        "normal_quantiles": np.sort(rng.normal(size=99)),
        "subject_rms": rng.uniform(0.8, 1.2, 60),
        "subject_ids": np.array([f"sub-{i}" for i in range(60)]),
        "dependence_fisher": rng.normal(0, 0.1, 500 * (size > 1)),
        "dependence_correlation": rng.normal(0, 0.2, 500 * (size > 1)),
    }
    options = {"test": " + ".join(terms), "adjust": "site", "groups": None, "method": "mssl"}
    options |= {"refit": False, "permutations": 25, "bootstraps": 20, "flips": 999, "fdr": 0.05}
    options["reference"] = {}
    atlas = build_atlas(list(names), **atlas)
    networks = atlas.fillna({"network": "All"}).groupby("network", sort=False)["region"].agg(list)
    contrasts = [{"kind": "slope", "variable": term, "low": 25.0, "high": 65.0} for term in terms]
    findings = {
        "terms": {term: [term] for term in terms},
        "contrasts": {term: f"{term} at 65 minus at 25" for term in terms},
        "families": msgspec.to_builtins(list_correlation_families(None)),
        "effects": [
            {"name": term, "term": term, "column": term, "contrast": contrast}
            for term, contrast in zip(terms, contrasts, strict=True)
        ],
        "networks": networks.to_dict(), "network_source": "atlas", "block_limit": None,
        "adjusted": ["site"], "length_handling": None, "stability_threshold": 0.5, "groups": None,
    }  # fmt: skip
    tables = {"covariates": covariates, "edges": edges, "edge_pairs": pairs}
    tables |= build_level_tables(terms, names, networks.index, significant)
    tables["details/subject_values"] = build_subject_values(terms[0], names, rng)
    means = {"groups": np.array(["all scans"]), "counts": np.array([60])}
    means["correlation"] = rng.uniform(-0.2, 0.6, (1, len(names), len(names)))
    arrays = {"details/diagnostics": diagnostics, "details/group_means": means}
    return assemble_result(RegressionResult, atlas, tables, options, findings, arrays)


def build_classification(regions=10, auc=0.8, gain=0.0, classes=("control", "patient"), **atlas):
    """Intervals are 0.1 either side. Region 1 and the edge from 2 to 1 are significant."""
    names, rng = np.array(get_region_names(regions)), np.random.default_rng(2)
    size = len(names)
    scores = pd.DataFrame({"model": MODELS, "auc": [auc, 0.6, 0.6, auc - gain]})
    scores = scores.assign(auc_difference=scores["auc"] - auc + gain, brier=0.2)
    for score in ("auc", "auc_difference"):
        scores[f"{score}_low"], scores[f"{score}_high"] = scores[score] - 0.1, scores[score] + 0.1
    scan = np.tile(np.arange(60), 4)
    predictions = pd.DataFrame({
        "participant_id": scan.astype(str), "model": np.repeat(MODELS, 60), "trial": 1,
        "fold": scan % 3 + 1, "label": scan % 2,
        "probability": rng.uniform(0, 0.7, 240) + 0.3 * (scan % 2),
    })  # fmt: skip
    folds = predictions[["model", "trial", "fold"]].drop_duplicates()
    kept = np.linspace(1, 0, size) ** 3
    graphs, t = rng.dirichlet(np.ones(size), (2, size)), rng.normal(size=size**2).clip(-3, 3)
    t[1] = 6
    tables = {
        "scores": scores.assign(balanced_accuracy=0.7),
        "predictions": predictions,
        "fold_scores": folds.assign(auc=rng.uniform(0.5, 0.9, len(folds))),
        "regions": pd.DataFrame(
            {"region": names, "kept": kept, "kept_positive": kept, "kept_negative": kept}
        ).assign(statistic=4 * kept, p_fwer=np.where(kept == 1, 0.001, 0.3), view="tangent"),
        "graph_edges": pd.DataFrame({
            "source": np.tile(names, size), "target": np.repeat(names, size),
            "mean_positive": graphs[1].ravel(), "mean_negative": graphs[0].ravel(),
            "t": t, "p_fwer": np.where(t > 4, 0.001, 0.9),
        }),
    }  # fmt: skip
    options = dict.fromkeys(
        ["groups", "leave_out", "adjust", "train_per_class", "validation_size", "max_epochs"]
    )
    options |= {"target": "group", "architecture": "regional", "folds": 3, "trials": 1}
    options |= {"negative": classes[0], "positive": classes[1], "device": "cpu"}
    findings = {
        "negative": classes[0], "positive": classes[1], "n_positive": 30, "n_negative": 30,
        "best_baseline": "logistic_tangent", "graph_difference_p": 0.001,
        "sparsity_p": 0.4, "groups": None, "adjusted": [], "epoch_count": 5,
        "views": ["tangent", "pearson"], "view_shares": {"tangent": 0.25, "pearson": 0.75},
    }  # fmt: skip
    means = {"graph": graphs, "correlation": rng.uniform(-0.2, 0.6, (2, size, size))}
    atlas = build_atlas(list(names), **atlas)
    scans = {"sparsity": rng.uniform(0.1, 0.3, 60), "label": scan[:60] % 2}
    arrays = {"details/class_means": means, "connectivity": scans}
    return assemble_result(ClassificationResult, atlas, tables, options, findings, arrays)


@pytest.fixture(scope="session")
def make_regression():
    return build_regression


@pytest.fixture(scope="session")
def make_classification():
    return build_classification
