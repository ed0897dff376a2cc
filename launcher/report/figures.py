"""Draws a report's charts as PNG and PDF files."""

import io
import math
import re
import textwrap
import warnings
from functools import singledispatch
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL import Image

from launcher.report import charts as c
from launcher.report.illustrations import Illustrations
from launcher.report.labels import labels

INK, FAINT = "#2b3440", "#c5ccd6"
WIDE, HALF = 11.0, 6.0  # inches
MAX_TICKS = 200
_LINES = {"solid": "-", "dash": "--", "dot": ":"}
_MARKERS = {"square": "s", "circle": "o", "circle-open": "o", "triangle-right": ">", "diamond": "D", "x": "X"}
_MARKERS |= {"cross": "P"}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # so that a name with $ stays text
    "text.usetex": False,
    "font.size": 9,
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


def save_all(illustrations: Illustrations, folder: Path) -> None:
    named = {chart.name: chart for chart in illustrations.overview}
    for number, closeup in enumerate(illustrations.closeups.values(), 1):
        run = re.sub(r"[^\w.-]+", "-", closeup.folder)[:120]
        named |= {f"run-{number}-{run}-{chart.name}": chart for chart in closeup.charts}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, chart in named.items():
            figure = draw(chart)
            for kind in ("png", "pdf"):
                figure.savefig(folder / f"{name}.{kind}", dpi=150)
                figure.set_layout_engine("none")  # laid out once, for both kinds


@singledispatch
def draw(chart: c.Chart) -> Figure:
    raise NotImplementedError(type(chart))


@draw.register
def _curves(chart: c.Curves) -> Figure:
    panels = chart.panels
    columns = 2 if len(panels) == 4 else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = _canvas(WIDE if panels[1:] else HALF + 1, 3.8 if rows == 1 else 0.5 + 2.6 * rows, chart.legend)
    for place, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1)
        for line in panel.lines:
            mean, low, high = np.array([(point.mean, point.low, point.high) for point in line.points]).T
            axes.fill_between(line.x, low, high, color=line.key.colour, alpha=0.15, linewidth=0)
            form = ("-" if line.finished else "--") + "o" * (len(line.x) <= 25)
            axes.plot(line.x, mean, form, color=line.key.colour, markersize=3)
        if marks := panel.departures:
            across = axes.get_xaxis_transform()
            axes.plot(marks, [0.015] * len(marks), "^", transform=across, color=c.RED, markersize=5)
        if not chart.legend:
            _legend(axes, [line.key for line in panel.lines], 130 // columns, fontsize=7)
        axes.set_title(textwrap.fill(labels([panel.title], 130)[0], 140 // columns))
        axes.set(xlabel=chart.x_label, ylabel="" if place % columns else chart.y_label, ylim=chart.y_range)
        axes.set(**{"xscale": "log"} if chart.log_x else {"xlim": (0, None)})
        if not chart.x_unit:
            _whole_rounds(axes)
        axes.grid(axis="y")
    return figure


@draw.register
def _grid(chart: c.Grid) -> Figure:
    values = np.array(chart.values, dtype=float)
    figure = _canvas(WIDE if values.shape[1] > 16 else HALF + 1, _height(chart.rows) + 0.8, [])
    axes = figure.subplots()
    colours = LinearSegmentedColormap.from_list("", chart.scale)
    image = axes.imshow(values, cmap=colours, vmin=0, vmax=chart.top, aspect="auto", interpolation="none")
    figure.colorbar(image, label=chart.unit, aspect=30, pad=0.02).outline.set_visible(False)
    _names(axes, "y", chart.rows)
    _names(axes, "x", chart.columns)
    if values.shape[1] <= 16 and values.size <= 480:
        for (row, column), value in np.ndenumerate(values):
            if not np.isnan(value):
                axes.text(column, row, f"{value:.0f}", ha="center", va="center", size=7).set_in_layout(False)
    return figure


@draw.register
def _bars(chart: c.Bars) -> Figure:
    figure = _canvas(HALF + 1, _height(chart.rows), chart.legend)
    axes, left = figure.subplots(), np.zeros(len(chart.rows.names))
    for key, values in chart.stacks:
        axes.barh(range(len(values)), values, 0.7, left=left, color=key.colour)
        left = left + values
    _names(axes, "y", chart.rows)
    axes.set(xlabel=chart.unit, ylim=(len(left) - 0.4, -0.6))
    axes.grid(axis="x")
    return figure


@draw.register
def _timeline(chart: c.Timeline) -> Figure:
    figure = _canvas(HALF + 1, _height(chart.rows) + 0.5, chart.legend)
    axes, rows = figure.subplots(), len(chart.cells)
    palette = np.array([to_rgba(key.colour) for key in chart.doings])
    extent = (-0.5, chart.edges[-1] - 0.5, rows - 0.5, -0.5)
    cells = palette[[list(map(int, row)) for row in chart.cells]]
    axes.imshow(cells, extent=extent, aspect="auto", interpolation="none")
    axes.hlines(np.arange(rows - 1) + 0.5, *extent[:2], color="white", linewidth=1.5)
    for key, places in chart.marks:
        axes.plot(*zip(*places, strict=True), **_look(key), clip_on=False)
    _names(axes, "y", chart.rows)
    _whole_rounds(axes)
    axes.set(xlabel="round", xlim=extent[:2], ylim=extent[2:])
    return figure


@draw.register
def _network(chart: c.Network) -> Figure:
    figure = _canvas(HALF, 4.8, chart.legend)
    axes, places = figure.subplots(), np.array([(member.x, member.y) for member in chart.members])
    for key, pairs in chart.links:
        segments, width = [places[list(pair)] for pair in pairs], 1.2 if len(pairs) <= 150 else 0.4
        axes.add_collection(
            LineCollection(segments, colors=key.colour, linestyles=_LINES[key.symbol], lw=width)
        )
    for key, chosen in chart.states:
        x, y = places[chosen].T
        axes.scatter(x, y, s=min(300, 6000 / len(places)), c=key.colour, zorder=2)
    for member in chart.members:
        axes.text(member.x, member.y, member.label, ha="center", va="center", size=8)
    axes.margins(0.1)
    axes.set_axis_off()
    return figure


@draw.register
def _gallery(chart: c.Gallery) -> Figure:
    widest = max(sum(strip.images + 0.15 for strip in strips) for _, strips, _ in chart.rows)
    figure = _canvas(2.5 + 0.5 * widest, 0.2 + 0.7 * len(chart.rows), [])
    axes = figure.subplots()
    for row, (_, strips, _) in enumerate(chart.rows):
        left = 0.0
        for strip, owner in zip(strips, labels([strip.owner for strip in strips], 10), strict=True):
            picture = np.asarray(Image.open(io.BytesIO(strip.png)).convert("RGB"))
            extent = (left, left + strip.images, 1.4 * row + 0.5, 1.4 * row - 0.5)
            axes.imshow(picture, extent=extent, interpolation="none")
            axes.text(
                left + strip.images / 2, 1.4 * row + 0.55, f"peer {owner}", ha="center", va="top", size=7
            )
            left += strip.images + 0.15
    names = labels([name for name, _, _ in chart.rows], c.LABEL_LENGTH)
    axes.set(xticks=[], xlim=(0, widest), ylim=(1.4 * len(names) - 0.5, -0.5))
    axes.set_yticks(1.4 * np.arange(len(names)), names)
    axes.spines[:].set_visible(False)
    return figure


def _canvas(width: float, height: float, keys: list[c.Key]) -> Figure:
    figure = Figure((width, height), layout="constrained")
    if keys:
        letters = int(13 * width)
        across = max(1, min(5, letters // (max(len(key.name) for key in keys) + 8)))
        _legend(figure, keys, letters - 8, loc="outside upper left", ncols=across)
    return figure


def _legend(owner: Figure | Axes, keys: list[c.Key], limit: int, **options: Any) -> None:
    handles = [Line2D([], [], **_look(key)) for key in keys]
    owner.legend(handles, labels([key.name for key in keys], limit), **options)


def _look(key: c.Key) -> dict[str, Any]:
    if key.symbol in _LINES:
        return {"color": key.colour, "linestyle": _LINES[key.symbol]}
    hollow = {"fillstyle": "none", "markersize": 10, "markeredgewidth": 1.5} if "open" in key.symbol else {}
    return {"color": key.colour, "linestyle": "", "marker": _MARKERS[key.symbol], **hollow}


def _height(rows: c.Axis) -> float:
    return 1.2 + min(len(rows.names), MAX_TICKS) * (0.25 if len(rows.names) <= 40 else 0.15)


def _names(axes: Axes, which: str, axis: c.Axis) -> None:
    places = range(0, len(axis.names), -(-len(axis.names) // (MAX_TICKS if which == "y" else 60)))
    written, side = [axis.labels[at] for at in places], axes.yaxis if which == "y" else axes.xaxis
    crowded = which == "x" and sum(len(label) + 1 for label in written) > 48
    side.set_ticks(places, written, rotation=90 * crowded)
    side.set_label_text(axis.title)
    for place, label in zip(places, side.get_ticklabels(), strict=True):
        if place in axis.flagged:
            label.set(color=c.RED, weight="bold")


def _whole_rounds(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
