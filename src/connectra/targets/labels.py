"""The target and the groups of some scans, and their random splits inside a training set."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from connectra.connectome.confounds import fit_confounds, remove_confounds
from connectra.exceptions import InputError
from connectra.targets.base import Target
from connectra.targets.binary import BinaryTarget


@dataclass(frozen=True)
class Labels:
    """The target of every scan, and the structure that splits and scores must respect.

    Attributes
    ----------
    y : ndarray of shape (n_scans,)
        The encoded target.
    groups : ndarray of int, shape (n_scans,), optional
        A code that dependent scans share. No split divides a group.
    target : Target
        The type of `y`.
    blocks : ndarray of int, shape (n_scans,), optional
        A code that comparable scans share. Scores and tests compare scans within a block only.
    sites : ndarray of str, shape (n_scans,), optional
        For a continuous target, the sites whose means are restored in the predictions.
    confounds : ndarray of shape (n_scans, n_confounds), optional
        For a continuous target, the columns that its partial correlation adjusts for.
    """

    y: np.ndarray
    groups: np.ndarray | None = None
    target: Target = field(default_factory=BinaryTarget)
    blocks: np.ndarray | None = None
    sites: np.ndarray | None = None
    confounds: np.ndarray | None = None

    @property
    def units(self) -> np.ndarray:
        """The independent unit (n_scans,) of each scan: its group, or else its own index."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    @property
    def strata(self) -> np.ndarray:
        """The stratum index (n_scans,) of each scan."""
        return self.target.assign_strata(self.y)

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return the labels of `rows`. Their strata depend on no other scan."""
        arrays = {key: value for key, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{key: cast(Any, array[rows]) for key, array in arrays.items()})

    def fit_site_offsets(self, train: np.ndarray) -> dict[str, float]:
        """Return each site's mean of `y` minus the overall mean, among the rows `train`.

        A model whose features have the site regressed out predicts every site at the overall mean.
        """
        if self.sites is None:
            return {}
        y = pd.Series(self.y[train])
        return (y.groupby(self.sites[train]).mean() - y.mean()).to_dict()

    def center_sites(self, train: np.ndarray) -> Self:
        """Return the labels of the rows `train`, with their sites' offsets subtracted from `y`."""
        return replace(self.take_rows(train), y=self.y[train] - self.compute_offsets(train, train))

    def compute_offsets(self, train: np.ndarray, rows: np.ndarray) -> np.ndarray | int:
        """Return the offsets of `rows` that are fitted to the rows `train`."""
        sites = None if self.sites is None else self.sites[rows]
        return get_site_offsets(self.fit_site_offsets(train), sites)

    def find_smallest_stratum(self) -> tuple[int, str]:
        """Return the unit count and the description of the stratum with the fewest units."""
        strata = self.strata
        return min(
            (len(np.unique(self.units[strata == index])), self.target.describe_stratum(index))
            for index in range(len(self.target.stratum_names))
        )

    def split_folds(self, fold_count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return a Boolean mask (n_scans,) of held-out scans per fold, for at most `fold_count`."""
        units, order = self._shuffle_units(rng)
        parts = np.array_split(order, min(fold_count, len(order)))
        return [np.isin(units, part) for part in parts]

    def split_validation(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return a Boolean mask (n_scans,) of about `size` validation scans, in whole groups."""
        units, order = self._shuffle_units(rng)
        counts = np.bincount(units)[order]
        is_held_out = np.isin(units, order[counts.cumsum() - counts < size])
        if not self.covers_strata(~is_held_out):
            raise InputError(
                f"Holding out {size} of {len(self.y)} scans for validation leaves too few to train "
                "on. Decrease `validation_size`.",
                "validation_size",
            )
        return is_held_out

    def covers_strata(self, mask: np.ndarray) -> bool:
        """Return whether the scans that `mask` selects include every stratum."""
        return set(self.strata[mask]) == set(self.strata)

    def adjust_response(self, rows: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        """Return the response of `rows` with `confounds` removed and the overall mean restored.

        Views that are orthogonal to a confound over all training scans are anticorrelated with it
        between two subsets. A fit to the raw response would learn that artefact.
        """
        response = self.target.build_response(self.y)
        coefficients = fit_confounds(response[rows], confounds[rows])
        return remove_confounds(response[rows], confounds[rows], coefficients) + response.mean(0)

    def _shuffle_units(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each scan's unit code, and a random order of the codes that interleaves strata."""
        units = pd.factorize(self.units)[0]
        order = rng.permutation(units.max() + 1)
        strata = self.strata[np.unique(units, return_index=True)[1][order]]
        by_stratum = pd.Series(strata).groupby(strata)
        quantiles = (by_stratum.cumcount() + 0.5) / by_stratum.transform("size")
        return units, order[np.argsort(quantiles.to_numpy(), kind="stable")]


def get_site_offsets(offsets: dict[str, float], sites: np.ndarray | None) -> np.ndarray | int:
    """Return the offset of each of `sites`, which is 0 for an unknown site and without offsets."""
    return (
        np.array([offsets.get(site, 0.0) for site in sites]) if offsets and sites is not None else 0
    )
