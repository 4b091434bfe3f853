"""One panel of a figure: a Matplotlib figure about one journal column wide.

The page puts panels side by side on a laptop and stacks them on a phone.
"""

import io
import textwrap
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import Formatter

from connectra.reporting.plotting.style import ColorScale, shorten_label

# Sizes in points.
PADDING = 4
COLORBAR_LENGTH = 110
COLORBAR_HEIGHT = 34  # with its labels
LEGEND_CHARACTER_WIDTH = 3.9
TITLE_WIDTH = 48  # characters per line


class Panel:
    """A titled plot with an optional colour bar and legend. The figure grows to fit the labels.

    Parameters
    ----------
    name : str
        Part of the name of the panel's file.
    title : str
        The text above the plot.
    size : tuple of float
        Width and height of the axes in points, without labels.
    scale : ColorScale, optional
        The scale of a colour bar below the plot.
    **properties
        Properties of the axes, such as `xlabel`.

    Attributes
    ----------
    axes : matplotlib.axes.Axes
        The axes to draw on.
    legend_handles : list of Artist
        The labelled artists that the legend lists.
    """

    def __init__(
        self,
        name: str,
        title: str,
        size: tuple[float, float] = (178, 150),
        scale: ColorScale | None = None,
        **properties: Any,
    ) -> None:
        self.name, self.title, self.scale = name, shorten_label(title, 128), scale
        self.figure = Figure((size[0] / 72, size[1] / 72))
        FigureCanvasAgg(self.figure)  # reuses one renderer, and its cache of text sizes
        self.axes = self.figure.add_subplot(**properties)
        self.axes.locator_params(nbins=5)
        self.legend_handles: list[Artist] = []

    def apply_layout(self, with_colorbar: bool = True) -> None:
        """Add the title, colour bar and legend, enlarge the figure to fit them, and lay it out."""
        figure, plot_box = self.figure, self.axes.get_tightbbox()
        assert plot_box is not None
        stacked: list[Artist] = [
            figure.suptitle(textwrap.fill(self.title, TITLE_WIDTH), x=0.02, ha="left")
        ]
        if self.legend_handles:
            longest = max(len(str(handle.get_label())) for handle in self.legend_handles)
            columns = max(1, int(plot_box.width // (LEGEND_CHARACTER_WIDTH * longest + 20)))
            handles = self.legend_handles
            stacked.append(
                figure.legend(handles=handles, loc="outside lower center", ncols=columns)
            )
        boxes = [plot_box, *(artist.get_window_extent() for artist in stacked)]
        width = max(box.width for box in boxes) + 3 * PADDING
        height = sum(box.height + 2 * PADDING for box in boxes)
        if self.scale and with_colorbar:
            self._add_colorbar(self.scale)
            height += COLORBAR_HEIGHT
        figure.set_size_inches(width / 72, height / 72)
        # An engine attached to the figure would run again, with an extra draw, in every `save`.
        ConstrainedLayoutEngine(w_pad=PADDING / 72, h_pad=PADDING / 72).execute(figure)

    def save(self, file_format: str = "svg") -> bytes:
        """Return the panel as an SVG or PDF file, without a date so that it is reproducible."""
        stream = io.BytesIO()
        metadata = {"Date" if file_format == "svg" else "CreationDate": None}
        self.figure.savefig(stream, format=file_format, metadata=metadata)
        return stream.getvalue()

    def _add_colorbar(self, scale: ColorScale) -> None:
        low, high = scale.get_clim()
        colorbar = self.figure.colorbar(
            scale,
            ax=self.axes,
            use_gridspec=False,  # as constrained layout requires
            location="bottom",
            shrink=min(1, COLORBAR_LENGTH / self.axes.bbox.width),
            pad=0.025,
            label=textwrap.fill(scale.label, 38),
            ticks=np.linspace(low, high, 3),
            format=lambda tick, _: Formatter.fix_minus(f"{tick:.3g}"),
            boundaries=np.linspace(low, high, 26),  # Matplotlib rasterises 50 or more steps
        )
        colorbar.ax.collections[-1].set_edgecolor("face")  # hides the seams between steps
        colorbar.ax.spines["outline"].set_visible(False)
