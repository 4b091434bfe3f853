"""Splits inside a training set, and the response that a model is fitted to."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from connectra._utils.validation import parse_column
from connectra.connectome.confounds import fit_confounds, remove_confounds
from connectra.exceptions import InputError
from connectra.targets.base import Target

MIN_GROUPS_PER_STRATUM = 2  # one to hold out and one to fit to


@dataclass(frozen=True)
class TrainingLabels:
    """The `target`, its encoded values `y` and the group code of each training scan."""

    target: Target
    y: np.ndarray
    groups: np.ndarray

    @classmethod
    def from_values(cls, target: Target, y: np.ndarray, groups: Any) -> Self:
        """Encode `groups`, or raise `InputError` if a stratum of `y` has too few of them."""
        codes = np.arange(len(y))
        if groups is not None:
            codes = pd.factorize(parse_column(groups, len(y), "groups"))[0]
        strata = target.assign_strata(y)
        for stratum, name in enumerate(target.stratum_names):
            count = len(np.unique(codes[strata == stratum]))
            if count < MIN_GROUPS_PER_STRATUM:
                raise InputError(
                    f"'{name}' has {count} independent subjects to train on, and the model needs "
                    f"at least {MIN_GROUPS_PER_STRATUM}."
                )
        return cls(target, y, codes)

    def split_folds(self, fold_count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Return a Boolean mask (n_scans,) of held-out scans per fold, for at most `fold_count`."""
        order = self._shuffle_groups(rng)
        parts = np.array_split(order, min(fold_count, len(order)))
        return [np.isin(self.groups, part) for part in parts]

    def split_validation(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return a Boolean mask (n_scans,) of about `size` validation scans, in whole groups."""
        order = self._shuffle_groups(rng)
        counts = np.bincount(self.groups)[order]
        is_held_out = np.isin(self.groups, order[counts.cumsum() - counts < size])
        if not self.covers_strata(~is_held_out):
            raise InputError(
                f"Holding out {size} of {len(self.y)} scans for validation leaves too few to train "
                "on. Decrease `validation_size`.",
                "validation_size",
            )
        return is_held_out

    def covers_strata(self, mask: np.ndarray) -> bool:
        """Return whether the scans that `mask` selects include every stratum."""
        strata = self.target.assign_strata(self.y)
        return bool(np.isin(strata, strata[mask]).all())

    def adjust_response(self, rows: np.ndarray, confounds: np.ndarray) -> np.ndarray:
        """Return the response of `rows` with `confounds` removed and the overall mean restored.

        Views that are orthogonal to a confound over all training scans are anticorrelated with it
        between two subsets. A fit to the raw response would learn that artefact.
        """
        response = self.target.build_response(self.y)
        coefficients = fit_confounds(response[rows], confounds[rows])
        return remove_confounds(response[rows], confounds[rows], coefficients) + response.mean(0)

    def _shuffle_groups(self, rng: np.random.Generator) -> np.ndarray:
        """Return the group codes in a random order in which the strata are evenly interleaved."""
        first_rows = np.unique(self.groups, return_index=True)[1]
        order = rng.permutation(len(first_rows))
        strata = self.target.assign_strata(self.y)[first_rows[order]]
        by_stratum = pd.Series(strata).groupby(strata)
        quantiles = (by_stratum.cumcount() + 0.5) / by_stratum.transform("size")
        return order[np.argsort(quantiles.to_numpy(), kind="stable")]
