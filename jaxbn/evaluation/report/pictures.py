"""Turns a plot into a picture that a web page can hold."""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from jaxbn.errors import ignoring_warnings

FULL_WIDTH = 8.4
"""The width in inches of a picture that spans the page."""
HALF_WIDTH = 4.1
"""The width in inches of a picture that stands beside another."""
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "jaxbn", "font.size": 9, "axes.titley": 1.0}
"""These apply on top of Matplotlib's defaults, so that a user's own style, such as TeX for all text, plays no part.

Words are left as text, so that the browser's fonts draw any script, even one that Matplotlib's own font lacks.
With a fixed salt and no date, the same picture is the same bytes. A title at a fixed height needs no measuring.
"""


class Picture(NamedTuple):
    """An SVG image in a data `address`, and the percentage of the page's `width` that it takes."""

    address: str
    width: int


def picture(draw: Callable[..., object], width: float = HALF_WIDTH, height: float = 3.0) -> Picture:
    """What `draw` puts on its `ax`, at a size in inches."""
    svg = io.BytesIO()
    without_font_warnings = ignoring_warnings(message="Glyph .* missing|Matplotlib currently does not support")
    with without_font_warnings, style.context(["default", STYLE]), np.errstate(invalid="ignore"):
        figure = Figure((width, height))
        FigureCanvasSVG(figure)  # Text is then measured once, for both the layout and the drawing.
        draw(ax=figure.subplots())
        # A figure that has a layout engine of its own is drawn twice.
        TightLayoutEngine(pad=0.4).execute(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Picture(address, round(100 * width / FULL_WIDTH))
