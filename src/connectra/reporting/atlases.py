"""The part of a `classify` or `decode` result that belongs to each of its atlases."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from connectra.reporting.sections.blocks import select_significant
from connectra.results.schema.supervised import SupervisedData, format_atlas_key


@dataclass(frozen=True)
class AtlasPart:
    """The rows and arrays of `result` for the atlas `name`, which is None for a single atlas."""

    result: SupervisedData
    name: str | None

    def select_rows(self, table: str) -> pd.DataFrame:
        """Return this atlas's rows of the table named `table`."""
        rows = self.result.tables[table]
        return rows if self.name is None else rows[rows["atlas"] == self.name]

    def select_significant_regions(self) -> pd.DataFrame:
        """Return the significant regions, strongest first. None if they were not tested."""
        regions = self.select_rows("regions")
        if "p_fwer" not in regions:
            return regions.iloc[:0]
        return select_significant(regions).sort_values("statistic", ascending=False, kind="stable")

    def get_array(self, group: str, key: str) -> np.ndarray | None:
        """Return this atlas's array `key` of the array file `group`, or None if it has none."""
        return self.result.arrays.get(group, {}).get(format_atlas_key(key, self.name))

    def qualify_text(self, text: str) -> str:
        """Append the name of the atlas to `text` if there are several."""
        return text if self.name is None else f"{text} ({self.name})"


def list_atlas_parts(result: SupervisedData) -> list[AtlasPart]:
    """Return one part per atlas of `result`."""
    return [AtlasPart(result, name) for name in result.findings.atlases or [None]]
