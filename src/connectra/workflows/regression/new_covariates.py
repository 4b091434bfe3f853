"""The connectomes that a saved regression predicts for new covariates."""

from time import perf_counter

import numpy as np
import pandas as pd

from connectra._utils.memory import require_memory
from connectra.connectome.fisher import extract_lower_triangle, from_fisher
from connectra.design.columns import find_column, has_column
from connectra.design.formula import iter_column_names
from connectra.design.matrix import build_design_matrix
from connectra.exceptions import InputError
from connectra.results.schema.supervised import PredictionFindings, PredictionOptions
from connectra.results.storage import SavedModel
from connectra.workflows.regression.edge_names import get_edge_regions
from connectra.workflows.result import PredictionResult, build_result

_MAX_TABLE_ROWS = 5_000_000  # of predictions.tsv; networks.npz has no such limit


def predict_connectomes(
    model: SavedModel, participants: pd.DataFrame, id: str, jobs: int | None
) -> PredictionResult:
    """Predict the connectome of each row of `participants`, in Fisher and in correlation space."""
    start_time, row_count = perf_counter(), len(participants)
    if "edge_indices" in model.tensors:
        raise InputError(
            "The model was fitted with seed regions, so it has only their entries of the matrix "
            "logarithm, and a connectome depends on all entries. Fit it without seed regions."
        )
    if not row_count:
        raise InputError("The participants table has no rows. Specify one per prediction.")
    has_ids = id != "participant_id" or has_column(participants, id)
    ids = np.array(find_column(participants, id) if has_ids else range(1, row_count + 1), dtype=str)
    try:
        regions, tensors = list(model.config["regions"]), model.tensors
        scale = 1 / (1 - model.config["shrinkage"])
        matrix, notes = _build_covariates(model, participants)
        required_bytes = 32 * row_count * len(regions) ** 2
        require_memory(required_bytes, f"Predicting {row_count:,} connectomes", "Use fewer rows.")
        fisher = tensors["intercept"] + matrix @ tensors["coef"]
        fisher = fisher.reshape(row_count, len(regions) * (len(regions) - 1) // 2)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError):
        raise InputError("The model's files are corrupt. Fit the model again.") from None
    matrices = from_fisher(fisher, jobs)
    matrices *= scale  # from the shrunk connectomes that were modelled to Pearson's scale
    np.clip(matrices, -1, 1, out=matrices)
    np.einsum("nkk->nk", matrices)[:] = 1

    tables = {}
    if fisher.size <= _MAX_TABLE_ROWS:
        region_a, region_b = get_edge_regions(
            regions, np.tile(np.arange(fisher.shape[1]), row_count)
        )
        tables["predictions"] = pd.DataFrame(
            {
                "participant_id": pd.Index(ids).repeat(fisher.shape[1]),
                "region_a": region_a,
                "region_b": region_b,
                "fisher": fisher.flatten(),
                "correlation": extract_lower_triangle(matrices).ravel(),
            },
            copy=False,
        )
    files = "networks.npz and predictions.tsv" if tables else "networks.npz"
    arrays = {"ids": ids, "regions": np.array(regions), "fisher": fisher, "correlation": matrices}
    summary = f"Predicted {row_count:,} connectomes of {len(regions):,} regions: {files}."
    if "harmonize" in model.config:
        notes.append("The model was fitted after ComBat, so it predicts harmonised connectomes.")
    return build_result(
        PredictionResult,
        None,
        PredictionOptions(id=id),
        tables,
        findings=PredictionFindings(model="connreg"),
        notes=[summary, *notes],
        timings={"predict": perf_counter() - start_time},
        arrays={"networks": arrays},
    )


def _build_covariates(
    model: SavedModel, participants: pd.DataFrame
) -> tuple[np.ndarray, list[str]]:
    """Return the design matrix of new rows, and notes. Absent adjustment terms keep their means."""
    config = model.config
    matrix = np.tile(model.tensors["column_means"], (len(participants), 1))
    ends, absent_terms = np.cumsum([0, *config["widths"]]), []
    for index, term in enumerate(config["recipe"]):
        variables = (name for node in term.values() for name in iter_column_names(node))
        if index < config["tested_terms"] or any(has_column(participants, n) for n in variables):
            matrix[:, ends[index] : ends[index + 1]] = build_design_matrix([term], participants)
        else:
            absent_terms.append(":".join(term))
    note = f"Not in the table, so fixed at the fitted cohort's mean: {', '.join(absent_terms)}."
    return matrix, [note] if absent_terms else []
