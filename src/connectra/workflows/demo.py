"""A simulated study with planted effects, written as ordinary files and analysed both ways."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from connectra._utils.random_streams import create_replicate_rng
from connectra.io.loader import load_cohort
from connectra.reporting.text.formatting import (
    SIGNIFICANCE_LEVEL,
    format_interval,
    format_list,
    format_p_value,
)
from connectra.results.output_directory import OutputDirectory
from connectra.results.tsv import write_table
from connectra.simulate.cohorts import planted_cohort
from connectra.workflows.regression.workflow import regress
from connectra.workflows.result import ClassificationResult, RegressionResult
from connectra.workflows.supervised.classification import classify

SCAN_COUNT, VOLUME_COUNT = 120, 150
REGIONS = [
    f"{name}_{side}"
    for name in (
        *("Precentral", "Frontal_Mid", "Frontal_Med_Orb", "Insula", "Cingulum_Post", "Hippocampus"),
        *("Calcarine", "Parietal_Sup", "Precuneus", "Thalamus"),
    )
    for side in "LR"
]
COUPLED_REGIONS = ["Frontal_Med_Orb_L", "Cingulum_Post_L", "Precuneus_L", "Precuneus_R"]
AGE_REGIONS = ["Precentral_L", "Precentral_R"]


class DemoResult(NamedTuple):
    """The results of both analyses, and a comparison of their findings with the planted effects."""

    regression: RegressionResult
    classification: ClassificationResult
    summary: list[str]


def run_demo(
    directory: Path | str = "demo",
    *,
    seed: int = 0,
    jobs: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> DemoResult:
    """Write `series/` and `participants.tsv` in `directory`, then `regress/` and `classify/`."""
    directory = Path(directory)
    participants, series = simulate_study(seed)
    files = [f"series/{name}.tsv" for name in participants["participant_id"]]
    run_id = f"demo {seed}"  # Identifies the invocation, so that an interrupted demo can resume.
    with (
        OutputDirectory(
            directory, overwrite, ["participants.tsv", *files], ["demo", run_id]
        ) as data,
        OutputDirectory(
            directory / "regress", overwrite, invocation=["regress", run_id]
        ) as regress_output,
        OutputDirectory(
            directory / "classify", overwrite, invocation=["classify", run_id]
        ) as classify_output,
    ):
        (data.staging / "series").mkdir()
        write_table(participants, data.staging / "participants.tsv")
        for file, scan in zip(files, series, strict=True):
            write_table(pd.DataFrame(scan.round(4), columns=REGIONS), data.staging / file)
        data.publish({"kind": "demo", "seed": seed})

        cohort = load_cohort(directory / "series", directory / "participants.tsv", regions="aal")
        test, adjust = "diagnosis + age + sex", "site + motion"
        regression = regress(cohort, test, adjust, seed=seed, jobs=jobs, progress=progress)
        classification = classify(
            cohort, "diagnosis", "patient", folds=5, seed=seed, jobs=jobs, progress=progress
        )
        for result, output in ((regression, regress_output), (classification, classify_output)):
            result.write(output)
            result.add_report(output)
    return DemoResult(regression, classification, _summarize_findings(regression, classification))


def simulate_study(seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a participants table and series of shape (SCAN_COUNT, VOLUME_COUNT, regions)."""
    rng = create_replicate_rng(seed, "demo")
    planted = planted_cohort(
        "coupling",
        n_subjects=SCAN_COUNT,
        n_regions=len(REGIONS),
        length=VOLUME_COUNT,
        planted=[REGIONS.index(name) for name in COUPLED_REGIONS],
        strength=0.5,
        seed=seed,
    )
    age = rng.uniform(20, 70, SCAN_COUNT)
    age_loadings = np.sqrt((70 - age[:, None, None]) / 100) * np.isin(REGIONS, AGE_REGIONS)
    series = planted.series + age_loadings * rng.standard_normal((SCAN_COUNT, VOLUME_COUNT, 1))
    participants = {
        "participant_id": [f"sub-{i + 1:03}" for i in range(SCAN_COUNT)],
        "diagnosis": np.array(["control", "patient"])[planted.labels],
        "age": age.round(1),
        "sex": rng.choice(["F", "M"], SCAN_COUNT),
        "site": rng.choice(["east", "north", "west"], SCAN_COUNT),
        "motion": rng.lognormal(-2, 0.4, SCAN_COUNT).round(3),
    }
    return pd.DataFrame(participants), series


def _summarize_findings(
    regression: RegressionResult, classification: ClassificationResult
) -> list[str]:
    scores = classification.scores.set_index("model")
    best = classification.findings.best_baseline
    regions = classification.regions
    is_planted = regions["region"][regions["p_fwer"] <= SIGNIFICANCE_LEVEL].isin(COUPLED_REGIONS)
    return [
        f"Planted in {SCAN_COUNT} simulated participants with {len(REGIONS)} AAL regions:",
        f"  diagnosis: in patients, {format_list(COUPLED_REGIONS)} are more strongly coupled.",
        f"  age: the coupling of {format_list(AGE_REGIONS)} weakens.",
        "  sex, site and motion: nothing.",
        "Found by regress:",
        _describe_term(regression, "diagnosis", COUPLED_REGIONS),
        _describe_term(regression, "age", AGE_REGIONS),
        _describe_term(regression, "sex", []),
        "Found by classify:",
        f"  BrainGNN has a held-out AUC of {format_interval(scores.loc['braingnn'], 'auc')}; "
        f"the best baseline has {scores.at[best, 'auc']:.3f}.",
        f"  Significant regions: {is_planted.sum()} of the {len(COUPLED_REGIONS)} planted, and "
        f"{(~is_planted).sum()} elsewhere.",
    ]


def _describe_term(regression: RegressionResult, term: str, planted: list[str]) -> str:
    p, edges = regression.covariates.set_index("term").at[term, "p"], regression.edges
    columns = regression.findings.terms[term]
    significant = edges[edges["term"].isin(columns) & (edges["r_p_fwer"] <= SIGNIFICANCE_LEVEL)]
    true_count = significant[["region_a", "region_b"]].isin(planted).all(axis=1).sum()
    other_count = len(significant) - true_count
    outcome = "significant" if p <= SIGNIFICANCE_LEVEL else "not significant"
    pair_count = len(planted) * (len(planted) - 1) // 2
    edge_summary = (
        f"{true_count} of the {pair_count} planted, and {other_count} elsewhere"
        if pair_count
        else len(significant)
    )
    return f"  {term}: {outcome} (p = {format_p_value(p)}); significant edges: {edge_summary}."
