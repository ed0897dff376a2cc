"""Who took part when in one run, as a chart and in words."""

import re
from collections import defaultdict

import numpy as np

from launcher.report import charts as c
from launcher.report.followed import DEPARTED, UNFINISHED, FollowedRun
from launcher.report.story import Doing, Incident
from launcher.report.tables import Table
from protocol.record.wording import peers

MAX_COLUMNS, MAX_EVENTS = 500, 200
_DOINGS = [  # in the order of `Doing`, and then one for a column of several rounds that differ
    c.Key("not there", "#808a9622"),
    c.Key("active", "#6aa8d8"),
    c.Key("paused", c.AMBER),
    c.Key("catching up or handing over", "#b9a7e6"),
    c.Key("active in part", "#b4c4a0"),
]
_KINDS = {  # an incident's marker, its colour, and its words
    "joined": ("triangle-right", c.GREEN, "joined"),
    "left": ("triangle-right", c.RED, "left"),
    "removed": ("square", c.RED, "removed by another member"),
    "absent": ("square", c.AMBER, "counted as gone"),
    "suspended": ("diamond", c.RED, "taken out"),
    "crashed": ("x", c.RED, "crashed"),
    "failed": ("x", c.AMBER, "failed"),
    "interrupted": ("diamond", c.GREY, "stopped"),
    UNFINISHED: ("square", c.GREY, "unfinished: the log ends here"),
    "isolated": ("cross", c.RED, "ended cut off from the others"),
    "restarted": ("circle-open", c.GREEN, "restarted"),
    "resumed": ("circle-open", c.GREY, "resumed"),
}


def incidents(run: FollowedRun, node: int) -> list[Incident]:
    """Those of its story, and how it ended."""
    story, state = run.stories.get(node), run.states[node]
    found = list(story.incidents) if story else []
    round = run.departure(node) if state in DEPARTED or story else None
    if state in _KINDS and round is not None:
        found.append(Incident(state, round))
    return list(dict.fromkeys(found))


def peer_axis(run: FollowedRun, nodes: list[int]) -> c.Axis:
    gone = [at for at, node in enumerate(nodes) if run.states[node] in DEPARTED]
    return c.Axis.of("peer", [run.spec.name(node) for node in nodes], gone)


def _span(run: FollowedRun) -> int:
    """The rounds to draw. They double as a long run goes on, so that its beginning can be read."""
    span = 50
    while span <= run.furthest + 1:
        span *= 2
    return min(span, run.spec.train.rounds)


def timeline(run: FollowedRun) -> c.Timeline:
    rounds, nodes = _span(run), list(run.histories)
    edges = np.linspace(0, rounds, min(rounds, MAX_COLUMNS) + 1, dtype=int)
    doing = np.zeros((len(nodes), rounds), np.uint8)
    marks = defaultdict(list)
    for row, node in enumerate(nodes):
        past = run.stories[node].doing[:rounds] if node in run.stories else b""
        doing[row, : len(past)] = np.frombuffer(past, np.uint8)
        for kind, round in incidents(run, node):
            marks[kind].append((round, row))
    least, most, active = (
        how.reduceat(values, edges[:-1], axis=1)
        for how, values in ((np.minimum, doing), (np.maximum, doing), (np.maximum, doing == Doing.ACTIVE))
    )
    cells = np.where((least != most) & active, len(Doing), most).astype(np.uint8)
    keys = [c.Key(kind, colour, symbol) for kind, (symbol, colour, _) in _KINDS.items() if kind in marks]
    caption = "What each peer did in each round. A mark stands on the first round that it affects."
    caption += " The rows of members whose log is elsewhere are empty." * bool(run.logless)
    return c.Timeline(
        name="timeline",
        title="Timeline",
        caption=caption,
        legend=[*(_DOINGS[code] for code in np.unique(cells) if code), *keys],
        rows=peer_axis(run, nodes),
        edges=edges.tolist(),
        doings=_DOINGS,
        cells=[(row + ord("0")).tobytes().decode() for row in cells],
        marks=[(key, marks[key.name]) for key in keys],
    )


def event_table(run: FollowedRun) -> Table:
    """Peers to which the same happened in the same round share a row."""
    spec = run.spec
    happened: dict[tuple[int, str], list[int]] = defaultdict(list)
    crashed = set()
    for node in run.histories:
        for kind, round in incidents(run, node):
            happened[round, _KINDS[kind][2]].append(node)
            crashed |= {node} if kind == "crashed" else set()
        story = run.stories.get(node)
        pauses = re.finditer(b"%c+" % Doing.PAUSED, story.doing) if story and not spec.churn.random else ()
        for pause in pauses:
            happened[pause.start(), f"paused, through round {pause.end() - 1}"].append(node)
    for story in run.stories.values():
        for lost in story.losses:
            if lost.neighbour not in crashed:
                happened[lost.round, f"lost by a neighbour: {lost.reason}"].append(lost.neighbour)
    ordered = sorted(happened, key=lambda event: event[0])
    rows = [[f"round {at}", f"{peers(spec, happened[at, words])} {words}"] for at, words in ordered]
    caption = "Rounds count from 0, as in the logs." + " Random pauses are only drawn." * bool(
        spec.churn.random
    )
    caption += f" These are the last {MAX_EVENTS} of {len(rows):,}." * (len(rows) > MAX_EVENTS)
    return Table("Events", caption, ["when", "what"], rows[-MAX_EVENTS:], 2)
