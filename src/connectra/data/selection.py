"""The scans and regions of a cohort's input that remain after filters and quality control."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from numpy.typing import ArrayLike

from connectra._utils.text import format_truncated_list
from connectra.data.exclusions import Exclusion, ExclusionCode
from connectra.data.filters import RowFilter, apply_filter, apply_region_filter
from connectra.data.quality_control import (
    QUALITY_CODES,
    ExclusionCauses,
    check_selection_size,
    find_incomplete_scans,
    screen_cohort,
)
from connectra.data.scan_set import ScanSet
from connectra.exceptions import InputError


@dataclass(frozen=True, eq=False)
class Selection:
    """A subset of a `ScanSet`, with at least one scan and two regions.

    Attributes
    ----------
    scans : ScanSet
        All input scans. Rows and columns are the indices of its scans and regions.
    min_volumes : int or None
        The parameter of quality control.
    filters : tuple of RowFilter
        The conditions that were applied, in order.
    screened_rows : ExclusionCauses
        The scans that are excluded whichever regions are selected.
    excluded_regions : ExclusionCauses
        The excluded regions.
    fixed_columns : list of int or None
        The regions of a saved model, which override quality control.
    region_filters : tuple of str
        The conditions that selected regions, in order.
    """

    scans: ScanSet
    min_volumes: int | None
    filters: tuple[RowFilter, ...]
    screened_rows: ExclusionCauses
    excluded_regions: ExclusionCauses
    fixed_columns: list[int] | None = None
    region_filters: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_selection_size(self.scans, self.excluded_rows, len(self.columns))

    @classmethod
    def screen_scans(
        cls,
        scans: ScanSet,
        where: str | ArrayLike | None,
        keep_regions: str | None,
        min_volumes: int | None,
    ) -> Self:
        """Apply the conditions `where` and `keep_regions` to `scans`, and then quality control."""
        filtered_rows: ExclusionCauses = {}
        filters: tuple[RowFilter, ...] = ()
        if where is not None:
            filtered_rows, record = apply_filter(where, scans.participants, range(len(scans.ids)))
            filters = (record,)
        rows, regions = screen_cohort(scans, filtered_rows, min_volumes)
        if keep_regions is None:
            return cls(scans, min_volumes, filters, rows, regions)
        regions = apply_region_filter(keep_regions, scans.atlas, regions)
        return cls(scans, min_volumes, filters, rows, regions, region_filters=(keep_regions,))

    @cached_property
    def columns(self) -> list[int]:
        """The indices of the selected regions."""
        valid = [k for k in range(len(self.scans.atlas)) if k not in self.excluded_regions]
        return valid if self.fixed_columns is None else self.fixed_columns

    @cached_property
    def excluded_rows(self) -> ExclusionCauses:
        """`screened_rows`, and the scans in which a selected region is invalid."""
        return {**find_incomplete_scans(self.scans, self.columns), **self.screened_rows}

    @cached_property
    def rows(self) -> list[int]:
        """The indices of the selected scans."""
        return [row for row in range(len(self.scans.ids)) if row not in self.excluded_rows]

    def list_exclusions(self) -> list[Exclusion]:
        """Return the excluded regions, followed by the excluded scans in row order."""
        names, ids = self.scans.atlas["region"].tolist(), self.scans.ids
        records = [
            Exclusion("region", names[k], *cause)
            for k, cause in sorted(self.excluded_regions.items())
        ]
        id_counts = Counter(ids)
        for row, (code, reason) in sorted(self.excluded_rows.items()):
            source = f" ({self.scans.sources[row]})" if id_counts[ids[row]] > 1 else ""
            records.append(Exclusion("subject", ids[row], code, reason + source))
        return records

    def filter_rows(self, where: str | ArrayLike) -> Self:
        """Apply a further condition and repeat quality control; see `Cohort.filter`."""
        excluded = self.excluded_rows
        # Unlike a mask, an expression also covers the scans that failed quality control.
        if isinstance(where, str):
            excluded = {
                row: cause for row, cause in excluded.items() if cause[0] not in QUALITY_CODES
            }
        rows = [row for row in range(len(self.scans.ids)) if row not in excluded]
        filtered_rows, record = apply_filter(where, self.scans.participants, rows)
        screened_rows, regions = screen_cohort(
            self.scans, {**filtered_rows, **excluded}, self.min_volumes
        )
        regions = {**regions, **self._filtered_regions}
        return replace(
            self,
            filters=(*self.filters, record),
            screened_rows=screened_rows,
            excluded_regions=regions if self.fixed_columns is None else self.excluded_regions,
        )

    def filter_regions(self, condition: str) -> Self:
        """Exclude the regions that fail `condition`; see `Cohort.filter_regions`."""
        regions = apply_region_filter(condition, self.scans.atlas, self.excluded_regions)
        return replace(
            self,
            excluded_regions=regions,
            fixed_columns=self.fixed_columns and [k for k in self.columns if k not in regions],
            region_filters=(*self.region_filters, condition),
        )

    def exclude_rows(self, reasons: Mapping[int, str], code: ExclusionCode) -> Self:
        """Exclude the scans in `reasons`, whose keys are indices into `rows`."""
        causes = {self.rows[index]: (code, reason) for index, reason in reasons.items()}
        return replace(self, screened_rows={**causes, **self.screened_rows})

    def crop_series(self, length: int) -> Self:
        """Cut each series after its first `length` usable volumes. No excluded scan returns."""
        if not self.scans.has_series:
            raise InputError("Matrices cannot be cropped to a common length. Pass the series.")
        return replace(self, scans=self.scans.crop_series(length), screened_rows=self.excluded_rows)

    def select_regions(self, names: Sequence[str]) -> Self:
        """Select the regions of a saved model, in the order of `names`."""
        indices = {name: k for k, name in enumerate(self.scans.atlas["region"])}
        if absent := [name for name in names if name not in indices]:
            raise InputError(
                f"The model needs {len(names)} regions, and the data's {len(indices)} "
                f"({format_truncated_list(list(indices))}) lack {format_truncated_list(absent)}. "
                "Pass scans from the model's atlas, named with the same `regions`.",
                "regions",
            )
        columns = [indices[name] for name in names]
        filtered = self._filtered_regions
        if removed := [name for name in names if indices[name] in filtered]:
            raise InputError(
                f"The model needs the regions {format_truncated_list(removed)}, which "
                "`keep_regions` excludes. Omit it: the model selects its own regions.",
                "keep_regions",
            )
        unused = sorted(set(indices.values()) - set(columns))
        cause = ExclusionCode.UNUSED_REGION, "the model does not use it"
        excluded = dict.fromkeys(unused, cause) | filtered
        return replace(self, fixed_columns=columns, excluded_regions=excluded)

    def rename_regions(self, names: Sequence[str]) -> Self:
        """Replace the names of all input regions."""
        atlas = self.scans.atlas.assign(region=list(names))
        return replace(self, scans=replace(self.scans, atlas=atlas))

    @property
    def _filtered_regions(self) -> dict[int, tuple[ExclusionCode, str]]:
        causes = self.excluded_regions.items()
        return {k: cause for k, cause in causes if cause[0] == ExclusionCode.FILTERED}
