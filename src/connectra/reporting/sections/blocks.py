"""The parts of a report: sections that contain paragraphs, figures and tables."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from connectra.reporting.text.formatting import SIGNIFICANCE_LEVEL, format_signed

if TYPE_CHECKING:
    from connectra.reporting.plotting.panel import Panel

MAX_ROWS = 1000


@dataclass(frozen=True)
class Figure:
    """Panels under one caption. `name` is part of the names of their files."""

    name: str
    title: str
    caption: str
    panels: list["Panel"]


@dataclass(frozen=True)
class Column:
    """The column `name` of a table. A numeric one has a `format`: a specification or a function.

    `missing` is the text of a cell without a value.
    """

    name: str
    heading: str
    format: str | Callable[[Any], str] | None = None
    description: str = ""
    missing: str = "n/a"

    def format_cell(self, value: Any) -> tuple[str, Any]:
        """Return the text of a cell and the value by which it sorts."""
        if pd.isna(value):
            return self.missing, ""
        if isinstance(self.format, str):
            return format_signed(value, self.format).replace("-", "\N{MINUS SIGN}"), value
        return (self.format or str)(value), value


class Table:
    """The first `MAX_ROWS` rows of `data`, a view of the table `file` with `row_count` rows.

    A column without any value, such as that of a skipped step, is omitted. `note` is a
    paragraph below the table.
    """

    def __init__(
        self,
        title: str,
        file: str,
        data: pd.DataFrame,
        columns: list[Column],
        row_count: int = 0,
        note: str = "",
    ) -> None:
        self.title, self.file, self.row_count = title, file, row_count or len(data)
        self.note = note
        data = data.head(MAX_ROWS)
        self.columns = [column for column in columns if data[column.name].notna().any()]
        cells = (map(column.format_cell, data[column.name].tolist()) for column in self.columns)
        self.rows = list(zip(*cells, strict=True))


Block = str | Figure | Table  # a string is a paragraph


@dataclass(frozen=True)
class Report:
    """The contents of a page that depend on the kind of result.

    Attributes
    ----------
    title : str
    is_positive : bool
        Whether the run found anything to interpret, which sets the colour of the header.
    sections : dict of str to list of Block
        The blocks of each section, by its title, in page order.
    methods : str
        The methods paragraph.
    cautions : list of str
        Those of the findings that the header highlights.
    """

    title: str
    is_positive: bool
    sections: dict[str, list[Block]]
    methods: str
    cautions: list[str] = field(default_factory=list)


def select_significant(table: pd.DataFrame, p_column: str = "p_fwer") -> pd.DataFrame:
    """Return the rows of `table` whose p-value in `p_column` is significant."""
    return table[table[p_column] <= SIGNIFICANCE_LEVEL]


def label_significance(p: pd.Series) -> pd.Series:
    """Convert p-values to the cells of a column named "significance", which the page highlights."""
    labels = (p <= SIGNIFICANCE_LEVEL).map({True: "Significant", False: "Not significant"})
    return labels.where(p.notna())


def select_largest(table: pd.DataFrame, column: str, count: int = MAX_ROWS) -> pd.DataFrame:
    """Return the `count` rows of `table` with the largest magnitude in `column`, largest first."""
    return table.loc[table[column].abs().nlargest(count).index]
