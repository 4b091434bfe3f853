"""The immutable cohort: the scans that pass quality control, joined to a participants table."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connectra._utils.arrays import iter_row_slices
from connectra._utils.validation import check_choice
from connectra.connectome.matrix_stack import MatrixStack
from connectra.connectome.shrinkage import MAX_INTENSITY, Shrinkage
from connectra.data.exclusions import ExclusionCode, build_exclusion_table
from connectra.data.filters import RowFilter
from connectra.data.matrices import check_nearly_semidefinite
from connectra.data.participant_ids import encode_participants
from connectra.data.provenance import Provenance
from connectra.data.regions import name_regions
from connectra.data.scan_set import ScanSet, build_scan_set
from connectra.data.selection import Selection
from connectra.exceptions import InputError

ESTIMATORS = ("shrinkage", "pearson")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Cohort:
    """Scans and their participants, in the order of the table's rows.

    Quality control first excludes scans that are too short or that duplicate another scan, then
    regions that are constant or missing in more than 10% of the scans, and then the scans that
    still have such a region. A cohort is immutable: its methods return a new cohort.

    Parameters
    ----------
    series : sequence of array-like of shape (n_volumes, n_regions), optional
        One array or DataFrame per scan. Pass either `series` or `networks`.
    networks : array-like of shape (n_scans, n_regions, n_regions), optional
        Connectivity matrices.
    participants : pandas.DataFrame, optional
        One row per scan, in the same order.
    regions : sequence of str or pandas.DataFrame, optional
        Region names, or an atlas table with a `region` column.
    id : str, default="participant_id"
        The column of IDs in `participants`.
    kind : {"correlation", "fisher-z", "covariance"}, optional
        What `networks` contains. By default it is inferred, and ambiguous values are an error.
    estimator : {"shrinkage", "pearson"}, default="shrinkage"
        Whether correlations of `series` are shrunk by their median Ledoit-Wolf intensity, or only
        if one is nearly singular.
    shrinkage : float, optional
        A fixed shrinkage intensity in [0, 1) that replaces the estimate.
    min_volumes : int, optional
        The minimum number of usable volumes. The default is half the median length, clipped to
        the range 10 to 30.
    volumes : str or array-like of shape (n_scans,), optional
        The number of volumes from which each matrix was computed, or the column that contains it.
        By default it is a column with a heading such as `n_volumes`; "none" ignores lengths.
    where : str or array-like of bool of shape (n_scans,), optional
        A condition that selects scans before quality control; see `filter`.
    keep_regions : str, optional
        A condition that selects regions before quality control; see `filter_regions`.
    provenance : Provenance, optional
        The loader's record of the input files.
    jobs : int, optional
        The number of threads that convert and check the scans. By default, one per core.

    Attributes
    ----------
    estimator : str
        The `estimator` parameter.
    fixed_shrinkage : float or None
        The `shrinkage` parameter.
    """

    estimator: str
    fixed_shrinkage: float | None
    _provenance: Provenance
    _selection: Selection

    def __init__(
        self,
        series: Iterable[Any] | None = None,
        networks: Iterable[Any] | None = None,
        participants: pd.DataFrame | None = None,
        *,
        regions: pd.DataFrame | Sequence[str] | None = None,
        id: str = "participant_id",
        kind: str | None = None,
        estimator: str = "shrinkage",
        shrinkage: float | None = None,
        min_volumes: int | None = None,
        volumes: str | ArrayLike | None = None,
        where: str | ArrayLike | None = None,
        keep_regions: str | None = None,
        provenance: Provenance | None = None,
        jobs: int | None = None,
    ) -> None:
        check_choice("estimator", estimator, ESTIMATORS)
        items = networks if series is None else series
        if items is None or (series is not None and networks is not None):
            raise InputError("A Cohort takes either series or networks.")
        scans = build_scan_set(
            items, series is not None, participants, regions, id, kind, volumes, jobs
        )
        selection = Selection.screen_scans(scans, where, keep_regions, min_volumes)
        self._initialize_fields(
            estimator, shrinkage, deepcopy(provenance or Provenance()), selection
        )

    def __len__(self) -> int:
        return len(self._selection.rows)

    def __repr__(self) -> str:
        content = "series" if self.has_series else "matrices"
        return f"<Cohort of {len(self)} {content}, {len(self._selection.columns)} regions>"

    @property
    def has_series(self) -> bool:
        """Whether the scans are series rather than matrices."""
        return self._scans.has_series

    @property
    def jobs(self) -> int | None:
        """The `jobs` parameter."""
        return self._scans.store.jobs

    @property
    def filters(self) -> tuple[RowFilter, ...]:
        """The conditions that were applied, in order, with their counts."""
        return self._selection.filters

    @property
    def region_filters(self) -> tuple[str, ...]:
        """The conditions that selected regions, in order."""
        return self._selection.region_filters

    @cached_property
    def ids(self) -> list[str]:
        """Each scan's ID."""
        return [self._scans.ids[row] for row in self._selection.rows]

    @cached_property
    def participants(self) -> pd.DataFrame:
        """The participants table, with one row per scan."""
        return self._scans.participants.iloc[self._selection.rows].reset_index(drop=True)

    @cached_property
    def persons(self) -> np.ndarray | None:
        """Each scan's participant, from IDs, file names and the table; None if none repeats."""
        scans = self._scans
        input_codes = encode_participants(
            scans.ids, self._provenance.participant_ids, scans.participants
        )
        codes, distinct = pd.factorize(input_codes[self._selection.rows])
        return _set_read_only(codes) if len(distinct) < len(self) else None

    @cached_property
    def atlas(self) -> pd.DataFrame:
        """One row per region: name, label, coordinates in mm and functional network."""
        return self._scans.atlas.iloc[self._selection.columns].reset_index(drop=True)

    @cached_property
    def regions(self) -> list[str]:
        """The region names, in the order of the data."""
        return self.atlas["region"].tolist()

    @property
    def input_regions(self) -> list[str]:
        """The region names of the input, including the excluded regions."""
        return self._scans.atlas["region"].tolist()

    @property
    def file_regions(self) -> list[str]:
        """`input_regions` as the files name them: by their header, or by number from 1."""
        return name_regions(self._scans.header, len(self._scans.atlas), None)["region"].tolist()

    @cached_property
    def lengths(self) -> np.ndarray | None:
        """The number of usable volumes (n_scans,); None for matrices without `volumes`."""
        lengths = self._scans.lengths
        return (
            None if lengths is None else _set_read_only(lengths[self._selection.rows].astype(int))
        )

    @property
    def ignores_lengths(self) -> bool:
        """Whether `volumes` is "none"."""
        return self._scans.ignores_lengths

    @cached_property
    def series(self) -> list[np.ndarray] | None:
        """Standardized float32 arrays (n_volumes, n_regions) in which a NaN row is a gap."""
        if not self.has_series:
            return None
        series = self._scans.store.select_series(self._selection.rows, self._selection.columns)
        return [_set_read_only(scan) for scan in series]

    @property
    def amplitudes(self) -> np.ndarray | None:
        """Standard deviations (n_scans, n_regions) in the input's unit; None for matrices."""
        amplitudes = self._scans.amplitudes
        indices = np.ix_(self._selection.rows, self._selection.columns)
        return None if amplitudes is None else amplitudes[indices]

    @cached_property
    def matrices(self) -> MatrixStack:
        """A view of the stored float32 edges, which analyses read in blocks."""
        return self._scans.store.select_matrices(self._selection.rows, self._selection.columns)

    @cached_property
    def correlations(self) -> np.ndarray:
        """Unshrunk Pearson correlation matrices (n_scans, n_regions, n_regions), in memory."""
        return self._build_matrices(0.0)

    @cached_property
    def ledoit_wolf_intensities(self) -> np.ndarray | None:
        """Each scan's Ledoit-Wolf shrinkage intensity (n_scans,); None for matrices."""
        if not self.has_series:
            return None
        rows, columns = self._selection.rows, self._selection.columns
        return _set_read_only(self._scans.store.compute_intensities(rows, columns))

    @cached_property
    def shrinkage(self) -> float:
        """The weight of the identity matrix in `networks`."""
        if self.fixed_shrinkage is not None:
            if not self._uses_ledoit_wolf:
                Shrinkage(self.fixed_shrinkage).check_conditioning(*self._most_singular)
            return self.fixed_shrinkage
        if self._uses_ledoit_wolf:
            return Shrinkage.fit(self.matrices, self.ledoit_wolf_intensities).intensity
        return Shrinkage.fit(self._most_singular[0]).intensity

    @cached_property
    def networks(self) -> np.ndarray:
        """`correlations` after shrinkage, which makes them positive definite."""
        return self._build_matrices(self.shrinkage) if self.shrinkage else self.correlations

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 digest of each input file, by path."""
        return dict(self._provenance.checksums)

    @property
    def atlas_image(self) -> Path | None:
        """The label image, if the regions were read from one."""
        return self._provenance.atlas_image

    @property
    def exclusions(self) -> pd.DataFrame:
        """One row per excluded scan or region: `kind`, `name`, `code` and `reason`."""
        return build_exclusion_table(
            self._provenance.exclusions + self._selection.list_exclusions()
        )

    @property
    def excluded_participants(self) -> pd.DataFrame:
        """The participants' row of each row of `exclusions`; NaN for regions and unjoined scans."""
        start = len(self._provenance.exclusions) + len(self._selection.excluded_regions)
        rows = [-1] * start + sorted(self._selection.excluded_rows)
        return self._scans.participants.reindex(rows).reset_index(drop=True)

    @property
    def notes(self) -> list[str]:
        """Sentences that describe how the data was read and converted."""
        notes = [*self._provenance.notes, *self._scans.notes]
        series, rows = self._scans.store.series, self._selection.rows
        if series and (gap_count := np.sum(self.lengths != [len(series[row]) for row in rows])):
            notes.append(
                f"{gap_count} of {len(self)} scans have gaps (censored volumes or boundaries "
                "between runs), which are excluded from correlations and lags."
            )
        if self.persons is not None:
            notes.append(
                f"The {len(self)} scans are of {self.persons.max() + 1} participants; "
                "by default, one participant's scans are grouped together."
            )
        if self.fixed_shrinkage is None and not self._uses_ledoit_wolf and self.shrinkage:
            notes.append(
                "Some matrices are singular or slightly indefinite, so all were shrunk towards "
                f"the identity by {self.shrinkage:.3g}."
            )
        elif self.fixed_shrinkage is None and self.shrinkage == MAX_INTENSITY:
            notes.append(
                f"The regions are nearly uncorrelated; shrinkage was capped at {MAX_INTENSITY}."
            )
        return notes

    def filter(self, where: str | ArrayLike) -> Self:
        """Return the cohort that loading only the selected scans would give.

        Quality control and shrinkage are repeated on the selection, so a region or scan that was
        excluded may return.

        Parameters
        ----------
        where : str or array-like of bool of shape (n_scans,)
            A condition on the participants' columns, such as ``"mean_fd < 0.2 and sex == 'M'"``,
            or a mask. A scan is excluded if a missing value leaves the condition undecided.

        Returns
        -------
        Cohort
            The selected scans. The others are in its `exclusions`, with the code `filtered`.
        """
        return self._replace_selection(self._selection.filter_rows(where))

    def filter_regions(self, keep_regions: str) -> Self:
        """Return the cohort that loading only the selected regions would give.

        The shrinkage is estimated again, and a scan that is constant or missing only in the other
        regions returns.

        Parameters
        ----------
        keep_regions : str
            A condition on the columns of `atlas`, such as ``"network == 'Default'"``. A region is
            excluded if a missing value leaves the condition undecided.

        Returns
        -------
        Cohort
            The selected regions. The others are in its `exclusions`, with the code `filtered`.
        """
        return self._replace_selection(self._selection.filter_regions(keep_regions))

    def exclude_rows(self, reasons: Mapping[int, str], code: ExclusionCode) -> Self:
        """Return the cohort without some scans. Quality control is not repeated.

        Parameters
        ----------
        reasons : mapping of int to str
            The reason for each exclusion, by row index in this cohort.
        code : ExclusionCode
            The code that `exclusions` records for them.
        """
        if not reasons:
            return self
        return self._replace_selection(self._selection.exclude_rows(reasons, code))

    def crop_series(self, length: int) -> Self:
        """Return the cohort with each series cut after its first `length` usable volumes."""
        return self._replace_selection(self._selection.crop_series(length))

    def select_regions(self, names: Sequence[str], shrinkage: float | None = None) -> Self:
        """Return the cohort with the regions of a saved model.

        Parameters
        ----------
        names : sequence of str
            The regions, in the required order. They may include regions that quality control
            excluded; the scans in which one is constant or missing are then excluded instead.
        shrinkage : float, optional
            A shrinkage intensity that replaces `fixed_shrinkage`.
        """
        return self._replace_selection(self._selection.select_regions(names), shrinkage)

    def rename_regions(self, names: Sequence[str]) -> Self:
        """Return the cohort with `input_regions` replaced by `names`."""
        return self._replace_selection(self._selection.rename_regions(names))

    def _initialize_fields(
        self, estimator: str, shrinkage: float | None, provenance: Provenance, selection: Selection
    ) -> None:
        vars(self).update(
            estimator=estimator,
            fixed_shrinkage=shrinkage,
            _provenance=provenance,
            _selection=selection,
        )
        if not self.has_series:  # Invalid matrices raise here, before any long computation.
            self._scans.store.check_entries(selection.rows, selection.columns, self._sources)
            check_nearly_semidefinite(*self._most_singular)
            _ = self.shrinkage

    def _replace_selection(self, selection: Selection, shrinkage: float | None = None) -> Self:
        cohort = object.__new__(type(self))
        shrinkage = self.fixed_shrinkage if shrinkage is None else shrinkage
        cohort._initialize_fields(self.estimator, shrinkage, self._provenance, selection)
        return cohort

    @property
    def _scans(self) -> ScanSet:
        return self._selection.scans

    @property
    def _sources(self) -> list[str]:
        return [self._scans.sources[row] for row in self._selection.rows]

    @property
    def _uses_ledoit_wolf(self) -> bool:
        return self.has_series and self.estimator == "shrinkage"

    @cached_property
    def _most_singular(self) -> tuple[np.ndarray, list[str]]:
        """The matrix with the smallest eigenvalue and its source, in stacks of one or of none."""
        index = self._scans.store.find_most_singular(self._selection.rows, self._selection.columns)
        rows = slice(0) if index is None else slice(index, index + 1)
        return self.matrices[rows].astype(np.float64), self._sources[rows]

    def _build_matrices(self, intensity: float) -> np.ndarray:
        matrices = np.empty(self.matrices.shape)
        for rows in iter_row_slices(matrices.shape):
            matrices[rows] = Shrinkage(intensity).transform(self.matrices[rows].astype(np.float64))
        return _set_read_only(matrices)


def _set_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
