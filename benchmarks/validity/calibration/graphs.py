"""The designs and outcomes of `regress --graph-measures`.

More noise, or any change of the edges, changes the expected graph measures. So the designs with
effects or unequal variances draw from a finite population of scans, whose truth is computed.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.validity.calibration import designs
from benchmarks.validity.calibration.datasets import (
    RESIDUAL_SCALE,
    Dataset,
    Rng,
    build_participants,
    load_abide,
)
from benchmarks.validity.calibration.regress import FLIP_COUNT, Outcomes
from benchmarks.validity.calibration.table import LEVEL, Output
from connectra import Cohort
from connectra._utils.parallel import Runner
from connectra.connectome.fisher import extract_lower_triangle
from connectra.graphs.measures import compute_graph_measures
from connectra.graphs.settings import (
    DEFAULT_DENSITIES,
    GLOBAL_MEASURES,
    MEASURES,
    REGIONAL_MEASURES,
    resolve_graph_options,
)
from connectra.options import RegressionOptions
from connectra.workflows.regression.analysis import RegressionRun
from connectra.workflows.regression.families import build_term_family
from connectra.workflows.regression.harmonization import select_harmonized_sample
from connectra.workflows.regression.responses import graph_measures
from connectra.workflows.regression.responses.graph_measures import UNADJUSTED, GraphMeasures
from connectra.workflows.regression.sample import select_sample

REGION_COUNT = 30
NETWORKS = np.arange(REGION_COUNT) // 6
ATLAS = pd.DataFrame({"region": [f"r{k}" for k in range(REGION_COUNT)], "network": NETWORKS})
PREFIXES = {"graph_measures": "", UNADJUSTED: f"{UNADJUSTED}_"}


@dataclass(frozen=True)
class GraphDataset:
    """A `dataset`, the function that replaces `compute_graph_measures`, and the true effects.

    `truth` has each model's effect of `label` on every value. By default all effects are 0.
    """

    dataset: Dataset
    compute: object = compute_graph_measures
    truth: dict[str, np.ndarray] | None = None


def compute_at_full_scale(edges, *arguments):
    """Undo `RESIDUAL_SCALE`, at which all scans would have nearly the same graph."""
    mean = edges[:].mean(axis=0)
    return compute_graph_measures(mean + (edges[:] - mean) / RESIDUAL_SCALE, *arguments)


def draw_shared_design(rng: Rng, name: str) -> GraphDataset:
    return GraphDataset(designs.DESIGNS[name](rng, REGION_COUNT), compute_at_full_scale)


def draw_sites(rng: Rng, harmonize: str | None) -> GraphDataset:
    dataset = designs.draw_abide_sites(designs.Sampler(rng, REGION_COUNT))
    return GraphDataset(replace(dataset, harmonize=harmonize))


@cache
def build_population(module_weight: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return ABIDE's matrices, mixed with a matrix of perfect modules, and their measures."""
    regions = np.linspace(0, load_abide()[0].shape[1] - 1, REGION_COUNT).astype(int)
    matrices = load_abide()[0][:, regions][:, :, regions]
    matrices = (1 - module_weight) * matrices + module_weight * (NETWORKS[:, None] == NETWORKS)
    edges = extract_lower_triangle(matrices)
    return matrices, compute_graph_measures(edges, MEASURES, DEFAULT_DENSITIES, NETWORKS)


@cache
def compute_true_effects(module_weight: float) -> dict[str, np.ndarray]:
    """Return the population's coefficients of `label` for groups of equal size, by model."""
    populations = build_population(0.0), build_population(module_weight)
    measures = {name: np.vstack([p[1][name] for p in populations]) for name in MEASURES}
    values = np.column_stack(
        [measures[name].mean(axis=1) for name in MEASURES if name in GLOBAL_MEASURES]
        + [measures[name] for name in MEASURES if name in REGIONAL_MEASURES]
    )
    means = np.concatenate([extract_lower_triangle(p[0]).mean(axis=1) for p in populations])
    design = np.column_stack([np.repeat([0, 1], len(means) // 2), np.ones(len(means)), means])
    fits = (np.linalg.lstsq(design[:, :count], values)[0][0] for count in (3, 2))
    return dict(zip(PREFIXES, fits, strict=True))


def draw_from_population(
    rng: Rng, count: int, total: int, ratio: float = 1.0, module_weight: float = 0.0
) -> GraphDataset:
    """Give `count` scans stronger modules, or `ratio` times the SD of every measure."""
    (matrices, measures), changed = build_population(0.0), build_population(module_weight)
    rows, label = rng.choice(len(matrices), total, replace=False), np.arange(total) < count
    values = {}
    for name, own in changed[1].items():
        scaled = own.mean(axis=0) + ratio * (own[rows] - own.mean(axis=0))
        values[name] = np.where(label[:, None], scaled, measures[name][rows])
    cohort = Cohort(
        networks=np.where(label[:, None, None], changed[0][rows], matrices[rows]),
        participants=build_participants({"label": label}),
        regions=ATLAS,
    )
    truth = compute_true_effects(module_weight) if module_weight else None
    return GraphDataset(Dataset(cohort, test="label"), lambda *_: values, truth)


_SHARED_DESIGNS = ("independent", "twins_sites_visits")
DESIGNS = {name: partial(draw_shared_design, name=name) for name in _SHARED_DESIGNS} | {
    "harmonized_sites": partial(draw_sites, harmonize="site"),
    "small_group": partial(draw_from_population, count=10, total=60),
    "noisier_minority": partial(draw_from_population, count=15, total=60, ratio=1.5),
    "planted_modules": partial(draw_from_population, count=30, total=60, module_weight=0.08),
}


def prepare_run(dataset: Dataset, seed: int) -> RegressionRun:
    """Return the run of `regress`, without its checks of the table, which take most of its time."""
    arguments = dataset.cohort, dataset.test, " + ".join(dataset.adjust) or None, None
    site, table = dataset.harmonize, dataset.cohort.participants
    sample = select_harmonized_sample(*arguments, site) if site else select_sample(*arguments)
    families = [build_term_family(sample.design, table)]
    columns = dataset.groups.split(",") if dataset.groups else []
    levels = {name: pd.factorize(table[name])[0] for name in columns}
    groups = levels[columns[0]] if columns else None
    options = {"test": dataset.test, "harmonize": site, "flips": FLIP_COUNT, "seed": seed}
    options = RegressionOptions(**options, **resolve_graph_options("all", None))
    return RegressionRun(sample, families, groups, options, None, Runner(1), levels)


def measure_outcomes(drawn: GraphDataset, seed: int) -> Outcomes:
    """Compare the p-values and intervals of each model and level with the truth."""
    run, outcomes = prepare_run(drawn.dataset, seed), {}
    with patch.object(graph_measures, "compute_graph_measures", drawn.compute):
        response = GraphMeasures(run.correlation)
    is_global = response.labels["region"].isna().to_numpy()
    for family in run.families:
        # Random slopes make later visits noisier, which is an effect of time on the graphs.
        rows = np.array([effect.spec.name != "I(time)" for effect in family.effects])[:, None]
        for model, tests in response.run_tests(family, runner=run.runner).families.items():
            truth = drawn.truth[model] if drawn.truth else 0
            is_covered = (tests.ci_low <= truth) & (truth <= tests.ci_high)
            for level, columns in (("global", is_global), ("regional", ~is_global)):
                output = partial(Output, "graph_measures.tsv", variant=level)
                outcomes[output(f"{PREFIXES[model]}ci_low")] = is_covered[rows & columns].mean()
                if drawn.truth is None:
                    is_rejected = (tests.p_fwer[rows & columns] <= LEVEL).any()
                    outcomes[output(f"{PREFIXES[model]}p_fwer")] = float(is_rejected)
    return outcomes
