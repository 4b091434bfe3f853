"""Colours, colour scales, Matplotlib settings and label formatting shared by all figures."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

TEXT_COLOR, GREY, LIGHT_GREY = "#1c2530", "#6b7480", "#dde1e6"
# The Okabe-Ito palette, which is distinguishable under the common colour vision deficiencies.
BLUE, VERMILION, GREEN = "#0072b2", "#d55e00", "#009e73"
ORANGE, PINK, SKY = "#e69f00", "#cc79a7", "#56b4e9"
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "linestyle": (0, (3, 2))}
LINE_HEIGHT = 9.0  # points
DIVERGING_COLORMAP = colormaps["RdBu_r"].with_extremes(bad=LIGHT_GREY)


class ColorScale(ScalarMappable):
    """A colour scale from 0, or centred on 0 if `signed`, to the largest magnitude in `values`.

    `label` is the label of its colour bar.
    """

    def __init__(self, label: str, values: ArrayLike, signed: bool = True) -> None:
        self.label, self.signed = label, signed
        self.limit = float(f"{np.nanmax(np.abs(values), initial=0.0):.2g}") or 1.0
        norm = Normalize(-self.limit if signed else 0, self.limit)
        super().__init__(norm, DIVERGING_COLORMAP if signed else "Purples")


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Replace the user's Matplotlib settings with the report's while drawing and saving."""
    style_path = Path(__file__).with_name("report.mplstyle")
    with matplotlib.style.context(["default", style_path]), warnings.catch_warnings():
        # The text of an SVG file is rendered with the viewer's fonts, not Matplotlib's.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def shorten_label(name: str, max_length: int = 48) -> str:
    """Convert `name` to one line of valid XML text, eliding its middle beyond `max_length`."""
    name = "".join(character if character.isprintable() else " " for character in str(name))
    half = max_length // 2
    return name if len(name) <= max_length else f"{name[:half]}…{name[1 - half :]}"


def wrap_label(name: str) -> str:
    """Shorten `name`, and break it into lines of similar length if it exceeds 30 characters."""
    name = shorten_label(name, 56)
    return name if len(name) <= 30 else textwrap.fill(name, len(name) // 2 + 6)


def get_label_height(labels: list[str]) -> float:
    """Return the height in points of the label with the most lines."""
    return LINE_HEIGHT * max((label.count("\n") + 1 for label in labels), default=1)
