"""Both architectures and the deep models of ml4fmri on the same folds of cobre_series.

python -m benchmarks.validity.braingnn_peers [MODEL[:MAX_EPOCHS] ...] [--trials 1]

It prints each model's AUC and CPU seconds, and the regions that each architecture selects.
"""

import argparse
from time import process_time

import numpy as np
import pandas as pd
import torch
from ml4fmri import models
from sklearn.model_selection import train_test_split

from benchmarks.validity.braingnn_accuracy import (
    FOLD_COUNT,
    STUDIES,
    build_labels,
    load_study_cohort,
    tabulate_scores,
)
from connectra import BrainGNN
from connectra.evaluation.splits import make_folds
from connectra.features.scans import prepare_scans
from connectra.features.views import fit_views
from connectra.inference.view_tests import TargetTest
from connectra.io.tables.atlases import read_atlas

ARCHITECTURES = {"braingnn": "regional", "paper": "paper"}
BATCH_SIZES = {"BolT": 16}  # at the default of 64, its activations take over 10 GB


def predict_with_peer(name, max_epochs, series, y, fold) -> np.ndarray:
    """Train as ml4fmri's cvbench does, with a fifth of the training scans for early stopping."""
    torch.manual_seed(fold.seed)
    splits = train_test_split(fold.train, test_size=0.2, stratify=y[fold.train], random_state=0)
    model = getattr(models, name)(input_size=series.shape[2], output_size=2)
    batch_size = BATCH_SIZES.get(name, 64)
    loaders = [
        model.prepare_dataloader(series[rows], y[rows], batch_size, shuffle=rows is splits[0])
        for rows in (*splits, fold.test)
    ]
    return model.train_model(*loaders, epochs=max_epochs or 200, device="cpu")[2]["p_1"].to_numpy()


def cross_validate_architecture(name, max_epochs, series, y, folds, regions) -> list[np.ndarray]:
    scans, explanations = prepare_scans(series), []
    for fold in folds:
        model = BrainGNN(ARCHITECTURES[name], max_epochs, random_state=fold.seed)
        model.fit(scans.take_rows(fold.train), y[fold.train])
        explanations.append(model.explain(scans.take_rows(fold.test)))
    selected = np.concatenate([explanation.regions for explanation in explanations])
    kept = pd.Series(np.bincount(selected.ravel(), minlength=len(regions)) / len(selected), regions)
    print(name, "selects", kept.nlargest(23).round(2).to_dict())
    return [explanation.predictions for explanation in explanations]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["paper", "meanMLP", "BNT", "BolT"])
    parser.add_argument("--trials", type=int, default=1)
    options, study = parser.parse_args(), STUDIES["cobre_series"]
    cohort, regions = load_study_cohort(study), read_atlas("aal")["region"].tolist()
    series, labels = np.array(cohort.series), build_labels(study, cohort.participants)["diagnosis"]
    result = TargetTest(labels.y[:, None] * 1.0).test_views(fit_views(series).iter_unscaled())
    p_fwer = pd.Series(result.atlases[0].region_p_fwer, regions).sort_values()
    print("significant regions", p_fwer[p_fwer <= 0.05].round(3).to_dict())
    folds, predictions = make_folds(labels, folds=FOLD_COUNT, trials=options.trials), {}
    torch.optim.Adam([torch.zeros(1)])  # imports its dependencies outside the timed sections
    for specification in ["braingnn", *options.models]:
        name, _, limit = specification.partition(":")
        arguments, start = (name, int(limit) if limit else None, series, labels.y), process_time()
        if name in ARCHITECTURES:
            predictions[name] = cross_validate_architecture(*arguments, folds, regions)
        else:
            predictions[name] = [predict_with_peer(*arguments, fold) for fold in folds]
        print(f"{specification}: {process_time() - start:.1f} CPU seconds")
        print(tabulate_scores(labels, folds, predictions).tail(1).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
