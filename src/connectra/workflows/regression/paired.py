"""The paired effect sizes of the effects that vary within persons."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from connectra._utils.arrays import map_rows, release_pages
from connectra.inference.paired import PairedModel
from connectra.inference.response_tests import average_by_code
from connectra.inference.weighting import map_edge_blocks
from connectra.results.schema.contrasts import ContrastSpec
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.sample import Sample
from connectra.workflows.regression.variables import match_conditions, read_factor


def compute_paired_effect_sizes(
    values: np.ndarray,
    sample: Sample,
    persons: np.ndarray | None,
    comparisons: Family,
    families: Mapping[str, np.ndarray | None],
    invert_link: Callable[[np.ndarray], np.ndarray],
) -> dict[str, np.ndarray]:
    """Return each family's d_z, of shape (effects, members); NaN for an effect between persons.

    `values`, `families` and `invert_link` are as in `run_response_tests`.
    """
    contrasts = comparisons.build_effect_contrasts(sample.matrix.shape[1]).values()
    models = {
        row: model
        for row, (effect, contrast) in enumerate(zip(comparisons.effects, contrasts, strict=True))
        if (model := _build_model(effect.spec.contrast, contrast, sample, persons))
        and model.is_estimable
    }

    def compute_family(codes: np.ndarray | None) -> np.ndarray:
        member_count = values.shape[1] if codes is None else codes.max() + 1
        sizes = np.full((len(contrasts), member_count), np.nan)
        if not models:
            return sizes
        members, convert = values, invert_link
        if codes is not None:
            average, out = (
                partial(average_by_code, codes=codes),
                np.empty((len(values), member_count)),
            )
            members = map_rows(lambda rows: average(invert_link(rows)), values, out)
            convert = np.asarray

        def compute_block(block: slice) -> None:
            converted = convert(members[:, block])
            for row, model in models.items():
                sizes[row, block] = model.compute_effect_sizes(converted)

        map_edge_blocks(compute_block, members.shape)
        release_pages(members)
        return sizes

    return {name: compute_family(codes) for name, codes in families.items()}


def _build_model(
    spec: ContrastSpec, contrast: np.ndarray, sample: Sample, persons: np.ndarray | None
) -> PairedModel | None:
    """Return the model of the scans in the levels that `spec` names, if it is within persons."""
    parts = spec, *spec.by
    within = [part for part in parts if part.is_within]
    if persons is None or not within:
        return None
    is_compared = match_conditions(sample, spec.conditions)
    for part in parts:
        if part.kind == "levels":
            is_compared &= read_factor(sample, part.variable).isin([part.low, part.high]).to_numpy()
    if any(part.kind != "levels" for part in within):
        rows = np.flatnonzero(is_compared)
        return PairedModel.from_deviations(persons, rows, 2 ** len(within), sample.matrix, contrast)
    signs = [np.where(read_factor(sample, p.variable) == p.high, 1, -1) for p in within]
    return PairedModel.from_cells(
        persons, (np.array(signs) * is_compared).T, sample.matrix, contrast
    )
