"""An image's confounds: fMRIPrep's table, or the motion parameters of SPM, FSL, HCP or C-PAC."""

import fnmatch
import re
from pathlib import Path

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.design.columns import is_missing
from connectra.exceptions import InputError
from connectra.extraction.paths import find_confounds_file
from connectra.io.readers.motion import DISPLACEMENT, ROTATIONS, TRANSLATIONS, read_motion
from connectra.io.tables.delimited import build_cell_table, read_rows

_TEMPORAL_DIFFERENCE = re.compile("derivative|displacement|dvars|rmsd")


def parse_confound_patterns(confounds: str) -> list[str]:
    """Return the column names and ``*`` patterns in `confounds`, with ``motion`` expanded."""
    aliases = {"motion": (*TRANSLATIONS, *ROTATIONS), "none": ()}
    names = confounds.replace(",", " ").replace("+", " ").split()
    return [column for name in names for column in aliases.get(name.lower(), (name,))]


class ConfoundsTable:
    """The confounds of one image, with columns under fMRIPrep's current names.

    Parameters
    ----------
    image : Path
        The BOLD image.
    volume_count : int
        Its number of volumes, which the table must match.
    required : bool
        Whether a missing file is an error. Otherwise the table has no columns.
    """

    def __init__(self, image: Path, volume_count: int, required: bool) -> None:
        self.path = find_confounds_file(image)
        self.rows = pd.DataFrame(index=range(volume_count))
        if self.path and self.path.suffix == ".tsv":
            self.rows = _read_cells(self.path)
        elif self.path:
            self.rows = read_motion(self.path).rename(index=lambda row: row + 1)  # line numbers
        elif required:
            raise InputError(
                f"{image} has no confounds table: its directory has no matching *_confounds*.tsv "
                "(fMRIPrep), rp_*.txt (SPM), *.par (FSL), Movement_Regressors.txt (HCP) or "
                "*_motion.1D (C-PAC). If the image is already denoised, set `confounds=none` and "
                "omit `censor`.",
                "confounds",
                "censor",
            )
        if len(self.rows) != volume_count:
            raise InputError(
                f"{self.path} has {len(self.rows)} rows, but {image.name} has {volume_count} "
                "volumes. Specify both files untrimmed, and set `dummy_scans` to trim them.",
                "dummy_scans",
            )

    def count_non_steady_volumes(self) -> int:
        """Count the leading volumes that fMRIPrep marks as not in a steady state."""
        columns = [name for name in self.rows if name.startswith("non_steady_state_outlier")]
        is_marked = self.select_columns(columns).to_numpy().any(axis=1)
        return int(np.cumprod(is_marked).sum())

    def select_columns(self, patterns: list[str], first_value: float | None = None) -> pd.DataFrame:
        """Return the columns that match `patterns`, as floats.

        A temporal difference is undefined in the first row, which is set to `first_value` or, by
        default, to the second row's value.
        """
        names: list[str] = []
        for pattern in patterns:
            matches = [
                n for n in self.rows if fnmatch.fnmatchcase(n, _convert_to_current_name(pattern))
            ]
            if not matches:
                raise InputError(
                    f"{self.path} has no column '{pattern}'. Its columns are "
                    f"{format_truncated_list(list(self.rows), 9)}. Set `confounds` to some of "
                    f"them, or set `confounds=motion`; `censor` needs {DISPLACEMENT}.",
                    "confounds",
                    "censor",
                )
            if len(set(matches)) < len(matches):
                raise InputError(f"{self.path} repeats a column '{pattern}'. Keep one of them.")
            names += matches
        columns = {name: self._parse_column(name, first_value) for name in names}
        return pd.DataFrame(columns, index=self.rows.index)

    def summarize_motion(self) -> dict[str, float]:
        """Return the mean displacement and the largest motion in mm and degrees; NaN if unknown."""
        displacement, translations, rotations = (
            self.select_columns([name for name in names if name in self.rows]).abs()
            for names in ([DISPLACEMENT], TRANSLATIONS, ROTATIONS)
        )
        return {
            "mean_fd": float(displacement.iloc[1:].mean().mean()),
            "max_translation": float(translations.max().max()),
            "max_rotation": float(np.degrees(rotations.max().max())),
        }

    def _parse_column(self, name: str, first_value: float | None) -> np.ndarray:
        cells = self.rows[name]
        values = np.array(pd.to_numeric(cells, errors="coerce"), dtype=float)
        if len(values) > 1 and _TEMPORAL_DIFFERENCE.search(name) and is_missing(cells).iloc[0]:
            values[0] = values[1] if first_value is None else first_value
        if not np.isfinite(values).all():
            line = cells.index[np.isfinite(values).argmin()]
            raise InputError(
                f"{self.path} has '{cells[line]}' in column {name} on line {line}, expected a "
                "number. Correct the cell or omit the column."
            )
        return values


def _convert_to_current_name(name: str) -> str:
    """Convert an early fMRIPrep column name (X, RotX, aCompCor00) to its current form."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=Cor)(?=\d)", "_", name).lower()
    return f"trans_{name}" if name in ("x", "y", "z") else name


def _read_cells(path: Path) -> pd.DataFrame:
    """Read fMRIPrep's table as text, indexed by line number."""
    rows = read_rows(path)
    if not rows:
        raise InputError(f"{path} is empty. Specify the table as fMRIPrep wrote it.")
    header_index = next((i for i, (_, cells) in enumerate(rows) if any(cells[1:])), 0)
    (_, header), *body = rows[header_index:]
    table = build_cell_table(body, header, path)
    names = [_convert_to_current_name(name) for name in header]
    while not names[-1]:  # trailing separators
        names.pop()
    return table.reindex(columns=range(len(names))).set_axis(names, axis=1)
