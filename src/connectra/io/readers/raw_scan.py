"""The result type and the error handling that all readers share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from connectra.data.counters import drop_counter_columns
from connectra.data.scans import Scan
from connectra.exceptions import InputError


@dataclass
class RawScan(Scan):
    """A 2-D array in the orientation of its file. `names` are the labels of its columns.

    Attributes
    ----------
    row_labels : tuple of str or None
        The labels of the rows, which may be regions, volumes or participants.
    is_oriented : bool
        Whether the format or the labels state that the columns are regions.
    kind : str or None
        The kind of matrix, if the format states it.
    id : str or None
        The scan's ID, if it is part of a stack that has IDs.
    volume_count : float
        The number of volumes behind a matrix, or NaN if its file does not state it.
    position, position_count : int
        The scan's index along the axis of participants, and that axis's length with empty cells.
    condition : str
        The scan's number along the second axis of a cell array, or "" if there is none.
    vectors : dict of str to tuple of str
        The file's variables that have one label per position.
    value_label, file_stem : str
        The heading or variable name that describes a vector of edges, and its file's name.
    """

    row_labels: tuple[str, ...] | None = None
    is_oriented: bool = False
    kind: str | None = None
    id: str | None = None
    volume_count: float = math.nan
    position: int = 0
    position_count: int = 1
    condition: str = ""
    vectors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    value_label: str = ""
    file_stem: str = ""

    def swap_axes(self) -> None:
        """Swap the axes and their labels in place, so that the columns are the regions."""
        self.values, self.names, self.row_labels = self.values.T, self.row_labels, self.names
        self.is_oriented = True
        drop_counter_columns(self)


@contextmanager
def translate_read_errors(
    path: Path, format_name: str, hint: str = "The file may be truncated or corrupt."
) -> Iterator[None]:
    """Convert an exception raised while parsing `path` as `format_name` to an `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        hint = "Fetch its contents (datalad get)" if path.is_symlink() else "Check the path"
        raise InputError(f"{path} does not exist. {hint}.") from error
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except Exception as error:  # third-party parsers raise arbitrary types on corrupt input
        reason = " ".join(str(error).split())[:120].rstrip(".") or type(error).__name__
        raise InputError(f"Cannot parse {path} as {format_name}: {reason}. {hint}") from error
