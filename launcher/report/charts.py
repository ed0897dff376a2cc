"""What a chart shows. `web/charts.js` draws it in a page, and `figures.py` in a file."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from launcher.report.curves import Curve
from launcher.report.labels import labels

# Okabe and Ito's colours, which most colour-blind readers can tell apart, and four more. All show on black.
COLOURS = ["#1a82c4", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b68d9", "#999933", "#b5446e"]
COLOURS += ["#808a96"]
BLUE, AMBER, GREEN, SKY, GREY, RED = *COLOURS[:3], COLOURS[4], COLOURS[-1], "#d9443a"
LABEL_LENGTH, SHORT_LABEL_LENGTH = 36, 20


class Key(Struct, frozen=True):
    """An entry of a legend."""

    name: str
    colour: str
    symbol: str = "square"  # a marker as Plotly calls it, or a line: solid, dash or dot


class Axis(Struct):
    """The things along one side of a chart, such as peers or classes."""

    title: str
    names: list[str]
    labels: list[str]
    short_labels: list[str]  # for a narrow chart
    flagged: list[int]  # the places whose label is red

    @classmethod
    def of(cls, title: str, names: Sequence[str], flagged: Collection[int] = ()) -> Axis:
        long, short = (labels(names, limit) for limit in (LABEL_LENGTH, SHORT_LABEL_LENGTH))
        return cls(title, list(names), long, short, sorted(flagged))


class Chart(Struct, kw_only=True, tag_field="kind", tag=str.lower):
    name: str  # of its files
    title: str
    caption: str
    legend: list[Key] = []


class Line(Struct):
    key: Key
    finished: bool
    among: str  # what a point's mean is taken over
    x: list[float]
    points: Curve


class Panel(Struct):
    title: str
    lines: list[Line]
    departures: list[int] = []


class Curves(Chart, kw_only=True):
    x_label: str
    y_label: str
    x_unit: str = ""  # empty where x is the round
    log_x: bool = False
    y_range: tuple[float, float] | None = None  # common to all panels
    panels: list[Panel]


class Grid(Chart, kw_only=True):
    rows: Axis
    columns: Axis
    values: list[list[float | None]]
    unit: str
    top: float
    scale: list[tuple[float, str]]  # colours, from 0 to `top`

    @classmethod
    def laid_out(cls, first: Axis, second: Axis, values: list[list[float | None]], **rest: object) -> Grid:
        """`values` has a list for each of `first`. The side whose labels need more room becomes the rows."""
        if sum(map(len, first.labels)) < sum(map(len, second.labels)):
            first, second, values = second, first, [list(column) for column in zip(*values, strict=True)]
        return cls(rows=first, columns=second, values=values, **rest)  # type: ignore[arg-type]


class Bars(Chart, kw_only=True):
    rows: Axis
    unit: str
    stacks: list[tuple[Key, list[float]]]


class Timeline(Chart, kw_only=True):
    rows: Axis
    edges: list[int]  # a column has the rounds from one edge up to the next
    doings: list[Key]
    cells: list[str]  # for each row, a digit for each column: its place in `doings`
    marks: list[tuple[Key, list[tuple[int, int]]]]  # at each a round and a row


class Member(Struct):
    name: str
    label: str
    state: str
    x: float
    y: float


class Network(Chart, kw_only=True):
    members: list[Member]
    states: list[tuple[Key, list[int]]]  # with places in `members`
    links: list[tuple[Key, list[tuple[int, int]]]]


class Strip(Struct):
    owner: str
    images: int
    png: bytes  # the images side by side


class Gallery(Chart, kw_only=True):
    rows: list[tuple[str, list[Strip], int]]  # a class, its owners' images, and how many more owners it has


def recall_grid(first: Axis, classes: Axis, recalls: Sequence[Sequence[float | None]], **words: str) -> Grid:
    """Red stands for a class that is lost."""
    values = [[None if value is None else round(value, 2) for value in row] for row in recalls]
    scale = [(0.0, "#ea574a"), (0.25, "#f29d76"), (0.5, "#f7e3b5"), (0.75, "#cfe3ee"), (1.0, "#8dbbdd")]
    return Grid.laid_out(first, classes, values, unit="% recall", top=100, scale=scale, **words)


def only_first(count: int, most: int, things: str) -> str:
    """For a caption."""
    return f" Only the first {most:,} of {count:,} {things} are drawn." if count > most else ""
