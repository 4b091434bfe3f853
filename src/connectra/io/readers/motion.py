"""Readers of the head motion parameters of SPM, FSL, HCP and C-PAC."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from connectra.io.readers.raw_scan import translate_read_errors

TRANSLATIONS = ("trans_x", "trans_y", "trans_z")
ROTATIONS = ("rot_x", "rot_y", "rot_z")
DISPLACEMENT = "framewise_displacement"
HCP_MOTION_FILE = "Movement_Regressors.txt"
CPAC_DISPLACEMENT_FILE = r"(desc-FDPower_motion|framewise-displacement-power)\.1D$"
CPAC_PARAMETERS_FILE = r"(desc-movementParameters_motion|movement-parameters)\.1D$"
_HEAD_RADIUS_MM = 50
# By the pattern of a file's name, its first columns and whether its rotations are in degrees.
_FORMATS = {
    r"\.par$": ((*ROTATIONS, *TRANSLATIONS), False),
    HCP_MOTION_FILE: ((*TRANSLATIONS, *ROTATIONS), True),  # six derivatives follow
    CPAC_PARAMETERS_FILE: (("rot_z", "rot_x", "rot_y", "trans_z", "trans_x", "trans_y"), True),
    "": ((*TRANSLATIONS, *ROTATIONS), False),  # SPM
}


def read_motion(path: Path) -> pd.DataFrame:
    """Return Power's displacement in mm, and any translations in mm and rotations in radians."""
    if re.search(CPAC_DISPLACEMENT_FILE, path.name):
        with translate_read_errors(path, "one column of numbers"):
            return pd.DataFrame(np.loadtxt(path, ndmin=1), columns=[DISPLACEMENT])
    columns, is_in_degrees = next(v for key, v in _FORMATS.items() if re.search(key, path.name))
    with translate_read_errors(path, "six columns of numbers"):
        values = np.loadtxt(path, ndmin=2, usecols=range(6) if is_in_degrees else None)
        table = pd.DataFrame(values, columns=columns)[[*TRANSLATIONS, *ROTATIONS]].copy()
    if is_in_degrees:
        table[list(ROTATIONS)] *= np.pi / 180
    table[DISPLACEMENT] = table.diff().abs() @ np.repeat([1, _HEAD_RADIUS_MM], 3)
    return table
