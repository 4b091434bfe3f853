"""Data sets with known effects, built from ABIDE's connectomes."""

import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd

from benchmarks import cohorts
from connectra import Cohort
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle

Rng = np.random.Generator
REGION_COUNT = 12
# The tests do not depend on the residuals' scale. At this one the matrices stay positive definite,
# and arctanh and the matrix logarithm are nearly linear, so that groups with unequal variances
# have equal means on all three scales.
RESIDUAL_SCALE = 0.03


@dataclass(frozen=True)
class Dataset:
    """A cohort, the options that a user would pass, and the true effects.

    The participants table has `label` ("a" or "b") and the numeric `score`. Neither is associated
    with the connectomes, given `confounds`.

    Attributes
    ----------
    test : str
        The formula for `regress`.
    adjust : tuple of str
        The columns to adjust for.
    effects : dict of str to ndarray of shape (M,)
        The change in the correlations per unit of each 0/1 or numeric column that has an effect.
    imbalanced : tuple of str
        The columns that are associated with a tested one, so that their test of balance has no
        true null hypothesis.
    overrides : dict of str to int
        Values that replace constants, by dotted name, while `regress` is measured.
    """

    cohort: Cohort
    test: str = "label + score"
    adjust: tuple[str, ...] = ()
    groups: str | None = None
    harmonize: str | None = None
    pairwise: str | None = None
    effects: dict[str, np.ndarray] = field(default_factory=dict)
    imbalanced: tuple[str, ...] = ()
    overrides: dict[str, int] = field(default_factory=dict)
    design_name: str = ""

    @property
    def confounds(self) -> tuple[str, ...]:
        """The columns to adjust for in an analysis of `label` or `score` alone.

        The values of an effect between(x) are in the column mean_x.
        """
        return (*self.adjust, *(re.sub(r"between\((.*)\)", r"mean_\1", e) for e in self.effects))


@cache
def load_abide() -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return the correlations, their residuals about the site means, and a table of the scans."""
    cohort = cohorts.abide()
    columns = {"SITE_ID": "site", "func_mean_fd": "mean_fd"}
    table = cohort.participants[list(columns)].rename(columns=columns)
    table = table.astype({"mean_fd": float}).assign(volumes=cohort.lengths)
    residuals = cohort.correlations.astype(np.float32)
    for rows in table.groupby("site").indices.values():
        residuals[rows] -= residuals[rows].mean(axis=0)
    return cohort.correlations, residuals, table


class Sampler:
    """Draws ABIDE's scans without replacement, on a random subset of `region_count` regions."""

    def __init__(self, rng: Rng, region_count: int = REGION_COUNT) -> None:
        self.rng = rng
        self._correlations, self._residuals, self._table = load_abide()
        self._regions = np.sort(rng.choice(self._residuals.shape[1], region_count, replace=False))
        self._unused_rows = rng.permutation(len(self._table))
        self.edge_count = region_count * (region_count - 1) // 2
        self.edge_sd = self._select_edges(self._residuals, self._unused_rows[:200]).std(axis=0)

    def draw_residuals(self, count: int) -> np.ndarray:
        """Return residual correlations, shape (`count`, M)."""
        return self._select_edges(self._residuals, self._take_rows(count))

    def draw_scans(self, count: int) -> tuple[np.ndarray, pd.DataFrame]:
        """Return unmodified correlation matrices, and their `site`, `mean_fd` and `volumes`."""
        rows = self._take_rows(count)
        matrices = self._correlations[np.ix_(rows, self._regions, self._regions)]
        return matrices, self._table.iloc[rows].reset_index(drop=True)

    def draw_series(self, count: int, min_length: int) -> list[np.ndarray]:
        """Return unmodified series of at least `min_length` volumes."""
        rows = self.rng.choice(np.flatnonzero(self._table["volumes"] >= min_length), count, False)
        return [cohorts.abide().series[row][:, self._regions] for row in rows]

    def draw_motion(self, count: int) -> np.ndarray:
        """Return values of mean framewise displacement that are independent of the scans."""
        return self.rng.choice(self._table["mean_fd"].to_numpy(), count)

    def build_dataset(
        self, residuals: np.ndarray, columns: dict, effects: dict | None = None, **options
    ) -> Dataset:
        """Add `residuals` and `effects`, in the same unit, to ABIDE's mean connectome.

        `score` and `mean_fd` are independent of everything, and constant within a `person`, unless
        `columns` has them. `options` are fields of `Dataset`.
        """
        units = columns.get("person", np.arange(len(residuals)))
        count = units.max() + 1
        defaults = {"score": self.rng.normal(size=count), "mean_fd": self.draw_motion(count)}
        columns = {name: values[units] for name, values in defaults.items()} | columns
        effects = {name: RESIDUAL_SCALE * values for name, values in (effects or {}).items()}
        edges = extract_lower_triangle(_compute_mean()[np.ix_(self._regions, self._regions)])
        edges = edges + RESIDUAL_SCALE * residuals
        for name, effect in effects.items():
            edges += np.outer(columns[name], effect)
        table = build_participants(columns)
        cohort = Cohort(networks=build_symmetric_matrix(edges, 1.0), participants=table)
        return Dataset(cohort, effects=effects, **options)

    def _take_rows(self, count: int) -> np.ndarray:
        rows, self._unused_rows = np.split(self._unused_rows, [count])
        if len(rows) < count:
            raise ValueError(f"The design needs more than ABIDE's {len(self._table)} scans.")
        return rows

    def _select_edges(self, matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
        first, second = self._regions[np.array(np.tril_indices(len(self._regions), -1))]
        return matrices[rows[:, None], first, second].astype(float)


def build_participants(columns: dict) -> pd.DataFrame:
    """Return a table with IDs, in which the Boolean `label` and integer codes become text."""
    table = {"label": np.where(columns["label"], "b", "a")}
    for name in {"person", "family", "site", "level"} & set(columns):
        table[name] = [f"{name}{code}" for code in columns[name]]
    ids = [f"sub-{index:04d}" for index in range(len(table["label"]))]
    return pd.DataFrame({"participant_id": ids} | columns | table)


@cache
def _compute_mean() -> np.ndarray:
    return load_abide()[0].mean(axis=0, dtype=float)
