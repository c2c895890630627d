"""What the plots share: axes, colours, and users' text that stays text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from logitmill.errors import needs_extra
from logitmill.kernels.columns import Array
from logitmill.terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#1f66ad", "#d1590b", "#8a929c"
PALETTE = (BLUE, ORANGE, "#20865a", "#9b4fb0", "#c22f4d", "#0f93a3", "#a07d00", "#59616b")
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MOST_POINTS = 600


def prepared(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError:
            raise needs_extra("A plot", "plot") from None
        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.set_xlabel(xlabel, **LITERAL)
    ax.set_ylabel(ylabel, **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8ebef", linewidth=0.7)
    ax.set_axisbelow(True)
    return ax


def shortened(text: object, most: int = 24) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], place: Any = "best", columns: int = 1) -> None:
    """Labels go in afterwards, as matplotlib would hide one that begins with an underscore."""
    if entries:
        box = ax.legend(
            [handle for handle, _ in entries], ["-"] * len(entries), loc=place, ncols=columns, fontsize="small"
        )
        box.get_frame().set_linewidth(0)
        for text, (_, label) in zip(box.get_texts(), entries, strict=True):
            text.set(text=label, **LITERAL)


def thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """The points of a curve on both sides of even steps along it, which keeps its corners."""
    if len(x) <= _MOST_POINTS or np.isnan(x[-1] + y[-1]):
        return x[:_MOST_POINTS], y[:_MOST_POINTS]
    length = np.append(0, np.cumsum(np.abs(np.diff(x)) + np.abs(np.diff(y))))
    after = np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS // 2))
    kept = np.unique(np.clip(np.append(after - 1, after), 0, len(x) - 1))
    return x[kept], y[kept]
