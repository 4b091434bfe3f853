"""Published atlases by name, through nilearn's fetchers and their cache."""

import io
import os
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connectra.exceptions import InputError

# By atlas name, the function of nilearn.datasets and its arguments.
_FETCHERS: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        f"schaefer-{size}{suffix}": (
            "fetch_atlas_schaefer_2018",
            {"n_rois": size, "yeo_networks": network_count, "resolution_mm": 2},
        )
        for suffix, network_count in (("", 7), ("-17", 17))
        for size in range(100, 1001, 100)
    },
    **{
        f"harvard-oxford-{part}": (
            "fetch_atlas_harvard_oxford",
            {"atlas_name": f"{code}-maxprob-thr25-2mm"},
        )
        for part, code in (("cortical", "cort"), ("subcortical", "sub"))
    },
    **{
        f"basc-{size}": ("fetch_atlas_basc_multiscale_2015", {"resolution": size})
        for size in (7, 12, 20, 36, 64, 122, 197, 325, 444)
    },
    **{
        f"difumo-{size}": ("fetch_atlas_difumo", {"dimension": size})
        for size in (64, 128, 256, 512, 1024)
    },
    "msdl": ("fetch_atlas_msdl", {}),
    "power": ("fetch_coords_power_2011", {}),
    # nilearn sorts these by network by default, so the name must state the order of the regions.
    **{
        f"{author}-{order}": (f"fetch_coords_{author}_{year}", {"ordered_regions": is_sorted})
        for author, year in (("seitzman", 2018), ("dosenbach", 2010))
        for order, is_sorted in (("published", False), ("sorted", True))
    },
}
_FAMILIES = {name.partition("-")[0] for name in _FETCHERS}


@dataclass(frozen=True)
class NamedAtlas:
    """A published atlas.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per region.
    image : Path or None
        The labels or maps; None for a set of coordinates.
    template : str
        The template space as nilearn states it, such as ``"MNI152NLin6Asym"`` or ``"MNI152sym"``.
        Where nilearn states none it is ``"MNI152"``, to which all of these atlases are registered.
    """

    table: pd.DataFrame
    image: Path | None
    template: str


def is_atlas_name(source: object) -> bool:
    """Return whether `source` names a family of published atlases and is not a file name."""
    if not isinstance(source, str | os.PathLike) or os.path.lexists(source) or Path(source).suffix:
        return False
    return str(source).casefold().partition("-")[0] in _FAMILIES


def fetch_atlas(name: str, parameter: str) -> NamedAtlas:
    """Fetch an atlas from nilearn's cache, downloading it on first use.

    Parameters
    ----------
    name : str
        An atlas name such as ``"schaefer-400"``.
    parameter : str
        The parameter that received `name`, for error messages.

    Returns
    -------
    NamedAtlas
        The table has one row per region, with `region`, `label` and, where the fetcher provides
        them, `network` and the coordinates `x`, `y` and `z` in mm.
    """
    from nilearn import datasets

    name = name.casefold()
    if name not in _FETCHERS:
        choices = ", ".join(key for key in _FETCHERS if key.startswith(name.partition("-")[0]))
        raise InputError(f"Unknown atlas '{name}'. Set `{parameter}` to {choices}.", parameter)
    function, arguments = _FETCHERS[name]
    try:
        with redirect_stdout(io.StringIO()):  # nilearn logs to standard output
            dataset = getattr(datasets, function)(**arguments)
    except OSError as error:  # includes the connection errors of requests
        raise InputError(
            f"The atlas {name} is not in nilearn's cache and its download failed "
            f"({type(error).__name__}). Run once with internet access, set NILEARN_DATA to a copy "
            f"of the cache (~/nilearn_data), or set `{parameter}` to a file.",
            parameter,
        ) from error
    image = dataset.get("filename", dataset.get("maps"))
    table = _build_table(dataset, arguments.get("resolution"))
    table.attrs["source"] = name
    return NamedAtlas(table, Path(image) if image else None, dataset.get("template") or "MNI152")


def _build_table(dataset: dict[str, Any], region_count: int | None) -> pd.DataFrame:
    labels, networks = dataset.get("labels"), dataset.get("networks")
    if isinstance(labels, pd.DataFrame):  # DiFuMo
        labels, networks = labels["difumo_names"], labels["yeo_networks7"]
    coordinates = (
        dataset["rois"][list("xyz")] if "rois" in dataset else dataset.get("region_coords")
    )
    if labels is None:  # Power's and Seitzman's coordinates, and BASC in nilearn 0.11
        labels = np.arange(1, (region_count or len(dataset["rois"])) + 1)
    names = pd.Series([label for label in np.asarray(labels).astype(str) if label != "Background"])
    table = pd.DataFrame({"region": names.str.strip(), "label": names.index + 1})
    is_repeated = table["region"].duplicated(keep=False)
    table.loc[is_repeated, "region"] += " (" + table["label"][is_repeated].astype(str) + ")"
    if networks is not None:
        table["network"] = list(networks)
    if coordinates is not None:
        table[list("xyz")] = np.asarray(coordinates, dtype=float)
    return table
