"""The findings on repeated measures: the random effects, and estimates that blend two slopes."""

import numpy as np

from connectra.data.nesting import GroupLevels
from connectra.design.formula import compute_person_means, iter_column_names
from connectra.design.persons import iter_person_calls
from connectra.inference.partial_test import prepare_design
from connectra.inference.random_effects import RandomEffects
from connectra.inference.weighting import Groups, normalize_edges
from connectra.results.schema.regression import RandomLevel
from connectra.workflows.regression.sample import Sample

_MIN_VARIANCE_FRACTION = 1e-6  # a smaller part of a column's variance is rounding error
_MAX_SAMPLED_EDGES = 512


def describe_repeated_measures(
    edges: np.ndarray, sample: Sample, levels: GroupLevels, persons: np.ndarray | None
) -> dict[str, object]:
    """Return the findings `random_effects` and `within_shares` for `edges`, (n, M)."""
    if not levels and persons is None:
        return {}
    groups = Groups(np.column_stack(list(levels.values())) if levels else None, len(edges))
    design = prepare_design(sample.matrix, groups)
    edges = normalize_edges(edges[:, :: edges.shape[1] // _MAX_SAMPLED_EDGES + 1], groups)
    model = RandomEffects(edges, design, groups)
    # With slopes, the shares would vary with the covariates, and two visits cannot identify them.
    variances = RandomEffects(edges, design, groups, has_slopes=False).variances
    terms = np.repeat([":".join(term) for term in sample.design.spec], sample.design.widths)
    names = [*terms.tolist(), "1/length"]
    name_by_count = {int(codes.max()) + 1: name for name, codes in levels.items()}
    random_effects = [
        RandomLevel(
            name_by_count[level.count],
            level.count,
            float(variance / (1 + variances.sum())),
            list(dict.fromkeys(names[column] for column in sorted(slopes))),
        )
        for level, variance, slopes in zip(groups.levels, variances, model.slopes, strict=True)
    ]
    shares = {}
    if persons is not None:
        deviations = sample.matrix - compute_person_means(sample.matrix, persons)
        if blended := _find_blended_terms(sample, deviations):
            # The estimate of an effect that exists only within persons, relative to that effect.
            within = groups.rotate_rows(deviations[:, : sample.design.n_tested])
            coef = np.linalg.lstsq(model.whiten_rows(design), model.whiten_rows(within))[0]
            shares = {
                n: float(coef[columns, columns].mean().clip(0, 1)) for n, columns in blended.items()
            }
    return {"random_effects": random_effects, "within_shares": shares}


def _find_blended_terms(sample: Sample, deviations: np.ndarray) -> dict[str, list[int]]:
    """Return the tested main effects that vary within and between persons and are not split."""
    design, matrix = sample.design, sample.matrix
    calls = iter_person_calls(node for term in design.spec for node in term.values())
    split = {name.casefold() for call in calls for name in iter_column_names(call)}
    terms = {}
    for term, (name, columns) in zip(design.spec, design.terms.items(), strict=False):
        if len(term) > 1 or split >= set(map(str.casefold, iter_column_names(term[name]))):
            continue
        fraction = deviations[:, columns].var(axis=0).sum() / matrix[:, columns].var(axis=0).sum()
        # Fixed effects of the persons, or the persons' means, leave only the variation within them.
        others = np.column_stack([np.delete(matrix, columns, axis=1), np.ones(len(matrix))])
        means = matrix[:, columns] - deviations[:, columns]
        unexplained = (means - others @ np.linalg.lstsq(others, means)[0]).var(axis=0).sum()
        if (
            min(fraction, unexplained / matrix[:, columns].var(axis=0).sum())
            > _MIN_VARIANCE_FRACTION
        ):
            terms[name] = columns
    return terms
