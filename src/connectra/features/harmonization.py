"""ComBat inside a model, with its fitted state among the model's arrays."""

import numpy as np

from connectra.connectome.combat import ComBat
from connectra.exceptions import InputError
from connectra.features.scans import Scans


def fit_harmonization(features: np.ndarray, scans: Scans, prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays of ComBat for `features` (n_scans, n_features), or none without sites."""
    if scans.sites is None or not np.ptp(features, axis=0).any():
        return {}
    # The priors are pooled over features, and would give a constant feature a site effect.
    columns = np.flatnonzero(np.ptp(features, axis=0))
    state = ComBat.fit(features[:, columns], scans.sites[scans.rows]).to_arrays()
    state["columns"] = columns
    return {f"{prefix}.combat.{key}": array for key, array in state.items()}


def apply_harmonization(
    features: np.ndarray, scans: Scans, prefix: str, arrays: dict[str, np.ndarray]
) -> np.ndarray:
    """Apply the ComBat in `arrays`, if any. Scans of an unknown site are unchanged."""
    state = select_arrays(arrays, f"{prefix}.combat.")
    if not state or scans.sites is None:
        return features
    columns, sites, harmonized = state.pop("columns"), scans.sites[scans.rows], features.copy()
    harmonized[:, columns] = ComBat.from_arrays(state).transform(features[:, columns], sites)
    return harmonized


def check_sites(scans: Scans, arrays: dict[str, np.ndarray]) -> None:
    """Raise `InputError` if `arrays` contains a ComBat and `scans` has no sites."""
    if scans.sites is None and any(".combat." in key for key in arrays):
        raise InputError("The model harmonises sites. Pass `sites` to prepare_scans.", "sites")


def select_arrays(arrays: dict[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the entries of `arrays` whose keys start with `prefix`, without that prefix."""
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
