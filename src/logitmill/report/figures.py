"""The report's pictures, as SVG."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from logitmill.metrics import Metrics

_WIDTH, _HEIGHT = 4.3, 3.4  # Inches.
_INK = "#39424e"
_STYLE = {
    "svg.fonttype": "none",  # The browser draws the text, and has fonts for every script.
    "svg.hashsalt": "logitmill",  # The same metrics give the same page.
    "font.size": 9.5,
    "axes.edgecolor": "#aab1ba",
    "axes.formatter.useoffset": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    uri: str


def picture(plot: Callable[..., Any], metrics: Metrics, title: str, caption: str) -> Picture:
    """Drawn without pyplot, so no window opens and the user's figures and style play no part."""
    from matplotlib import style
    from matplotlib.figure import Figure

    svg = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH, _HEIGHT), layout="constrained")
        plot(metrics, figure.add_subplot())
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Picture(title, caption, f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}")
