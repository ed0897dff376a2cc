"""What all charts share: their look, and how they are saved."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from launcher.report.tables import printable

# Okabe and Ito's colours, which most colour-blind readers can tell apart, and three more.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255"]
COLOURS += ["#555555"]
INK, FAINT, ALARM = "#2b3440", "#c5ccd6", "#c0392b"
WIDE, HALF = 11.0, 5.4  # inches
MAX_TICKS = 32
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # so that a name with $ stays text
    "text.usetex": False,
    "font.size": 9,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "grid.color": "#e9ecf1",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), FAINT),
}


@dataclass(frozen=True)
class Chart:
    name: str  # of its files
    title: str
    caption: str
    figure: Figure

    def saved(self, kind: str) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=kind, dpi=150)
        self.figure.set_layout_engine("none")  # laid out once, for all kinds
        return buffer.getvalue()


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Charts are drawn and saved inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def canvas(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def short(text: str, limit: int = 48) -> str:
    """Cut in the middle, since names tend to differ at either end."""
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def name_ticks(axes: Axes, which: str, names: Sequence[str], limit: int = 16, most: int = MAX_TICKS) -> None:
    places = range(0, len(names), -(-len(names) // most))
    labels = [short(names[at], limit) for at in places]
    if which == "y":
        axes.set_yticks(places, labels)
    elif sum(len(label) + 1 for label in labels) > 48:
        axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(places, labels)


def heatmap(axes: Axes, values: np.ndarray, top: float, colours: str, unit: str) -> None:
    """Rows of `values` from top to bottom, with the numbers written in where they fit."""
    image = axes.imshow(values, cmap=colours, vmin=0, vmax=top, aspect="auto", interpolation="none")
    axes.figure.colorbar(image, label=unit, aspect=30, pad=0.02).outline.set_visible(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    if values.shape[1] <= 12 and values.size <= 480:
        for (row, column), value in np.ndenumerate(values):
            if value > 0 or (value == 0 and unit != "samples"):
                colour = "white" if value > 0.6 * top else INK
                text = axes.text(column, row, f"{value:.0f}", ha="center", va="center", size=7, color=colour)
                text.set_in_layout(False)
