"""The same scans in one or more atlases."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.data.cohort import Cohort
from connectra.data.exclusions import ExclusionCode
from connectra.data.quality_control import QUALITY_CODES
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import split_entities
from connectra.results.schema.supervised import format_atlas_key
from connectra.workflows.result import Analysis, read_label_image

Cohorts = Cohort | Sequence[Cohort] | Mapping[str, Cohort]


@dataclass(frozen=True)
class AtlasCohorts:
    """One cohort per atlas, with the same scans in the same order.

    Attributes
    ----------
    by_name : dict of str to Cohort
        The only key is None if there is one atlas.
    """

    by_name: dict[str | None, Cohort]

    @classmethod
    def from_input(cls, cohorts: Cohorts) -> Self:
        """Name `cohorts`, without aligning them."""
        is_mapping = isinstance(cohorts, Mapping)
        items: Any = cohorts.values() if isinstance(cohorts, Mapping) else cohorts
        items = list(items) if is_mapping or isinstance(items, list | tuple) else [items]
        if not items or not all(isinstance(item, Cohort) for item in items):
            raise InputError(
                f"Expected a Cohort, or one per atlas in a list or a dict, got "
                f"{type(cohorts).__name__}. Use load_cohort."
            )
        if len(items) == 1:
            return cls({None: items[0]})
        names = list(map(str, cohorts)) if isinstance(cohorts, Mapping) else _name_atlases(items)
        if invalid := [name for name in names if not re.fullmatch(r"[\w+-]+", name)]:
            raise InputError(f"An atlas name may have letters, digits, _ + and -, got {invalid}.")
        return cls(dict(zip(names, items, strict=True)))

    @property
    def first(self) -> Cohort:
        """The first cohort, whose participants table is the one that is used."""
        return next(iter(self.by_name.values()))

    def transform_each(self, function: Callable[[Cohort], Cohort]) -> Self:
        """Return the aligned results of `function`, which may exclude other scans in each atlas."""
        return type(self)({name: function(c) for name, c in self.by_name.items()}).align_scans()

    def exclude_rows(self, reasons: Mapping[int, str], code: ExclusionCode) -> Self:
        """Return the cohorts without some scans. See `Cohort.exclude_rows`."""
        return type(self)({name: c.exclude_rows(reasons, code) for name, c in self.by_name.items()})

    def align_scans(self) -> Self:
        """Exclude from every atlas the scans that fail quality control in one.

        Raises
        ------
        InputError
            If the atlases differ in any other scan, or in the order of their scans.
        """
        if len(self.by_name) == 1:
            return self
        keys = _list_scan_keys(self.by_name)
        aligned = {}
        for name, cohort in self.by_name.items():
            reasons: dict[int, str] = {}
            for other_name, other in self.by_name.items():
                rows = np.flatnonzero(~keys[name].isin(keys[other_name])).tolist()
                _check_quality_exclusions(
                    [cohort.ids[row] for row in rows], name, other_name, other
                )
                reasons |= dict.fromkeys(rows, f"failed quality control in atlas {other_name}")
            aligned[name] = cohort.exclude_rows(reasons, ExclusionCode.INVALID_REGION)
        (first_name, first_keys), *others = _list_scan_keys(aligned).items()
        for name, other_keys in others:
            if not other_keys.equals(first_keys):
                raise InputError(
                    f"The atlases {first_name} and {name} have their scans in different orders. "
                    "Load them with the same `participants`.",
                    "participants",
                )
        return type(self)(aligned)

    def stack_tables(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Join one table per atlas, with the column `atlas` if there are several."""
        if None in self.by_name:
            return tables[0]
        stacked = pd.concat(tables, keys=list(self.by_name), names=["atlas"])
        return stacked.reset_index(level="atlas").reset_index(drop=True)

    def label_arrays(self, key: str, arrays: Sequence[Any]) -> dict[str, np.ndarray]:
        """Return one array per atlas under the stored form of `key`."""
        pairs = zip(self.by_name, arrays, strict=True)
        return {format_atlas_key(key, name): np.asarray(array) for name, array in pairs}

    def record_atlases(self, result: Analysis) -> None:
        """Extend `result`, built for `first`, with every atlas's regions, exclusions and files."""
        if None in self.by_name:
            return
        first_exclusions = self.first.exclusions
        images: dict[str, np.ndarray] = {}
        exclusions = [first_exclusions[first_exclusions["kind"] != "region"]]
        for name, cohort in self.by_name.items():
            regions = cohort.exclusions.query("kind == 'region'")
            exclusions.append(regions.assign(name=f"{name}: " + regions["name"]))
            result.run["checksums"] |= cohort.checksums
            if cohort.atlas_image is not None:
                image = read_label_image(cohort.atlas_image)
                images |= {format_atlas_key(key, name): array for key, array in image.items()}
        if images:
            result.arrays["details/atlas_image"] = images
        result.tables["exclusions"] = pd.concat(exclusions, ignore_index=True)
        result.tables["atlas"] = self.stack_tables([c.atlas for c in self.by_name.values()])
        result.run["cohort"]["regions"] = len(result.atlas)
        other_notes = (note for cohort in self.by_name.values() for note in cohort.notes)
        result.run["notes"] = list(dict.fromkeys([*other_notes, *result.notes]))


def list_atlas_values(values: Any) -> list[Any]:
    """Return an estimator's output, which is a dict for several atlases, as one item per atlas."""
    return list(values.values()) if isinstance(values, dict) else [values]


def _name_atlases(cohorts: list[Cohort]) -> list[str]:
    """Return the atlas entity of each cohort's files or, unless those differ, numbered names."""
    names = []
    for cohort in cohorts:
        stems = (Path(path).name.split(".")[0] for path in cohort.checksums)
        entities = {split_entities(stem)[1].get("atlas", "") for stem in stems} - {""}
        names.append(entities.pop() if len(entities) == 1 else "")
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"atlas{number}" for number in range(1, len(cohorts) + 1)]


def _list_scan_keys(cohorts: dict[str | None, Cohort]) -> dict[str | None, pd.Index]:
    """Identify each scan by its ID or, if sessions share an ID, by its whole row."""
    if all(len(set(cohort.ids)) == len(cohort) for cohort in cohorts.values()):
        return {name: pd.Index(cohort.ids) for name, cohort in cohorts.items()}
    return {
        name: pd.Index(list(map(repr, cohort.participants.itertuples(index=False))))
        for name, cohort in cohorts.items()
    }


def _check_quality_exclusions(
    ids: list[str], name: str | None, other_name: str | None, other: Cohort
) -> None:
    """Raise unless quality control excluded all of `ids`, which atlas `name` has, from `other`."""
    exclusions = other.exclusions.query("kind == 'subject'")
    failed = set(exclusions["name"][exclusions["code"].isin(QUALITY_CODES)])
    if absent := [scan_id for scan_id in ids if scan_id not in failed]:
        raise InputError(
            f"The atlases have different scans: {other_name} lacks {len(absent):,} of the scans "
            f"of {name} ({format_truncated_list(absent)}). Add those scans, or exclude them from "
            "every atlas with `where`.",
            "where",
        )
