"""Availability traces, turned into schedules."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from launcher.inputs.files import blame, read_text
from launcher.inputs.names import NODE_HEADINGS, Roster, identity, natural
from launcher.inputs.tables import MAX_TITLE_ROWS, Headed, Row, Table, number, parse_table
from protocol.config.churn import ChurnEvent, Schedule
from protocol.config.settings import MAX_ROUNDS
from protocol.config.topology import check_size
from protocol.errors import InputError

Departure = Literal["leave", "crash"]
Span = tuple[float, float]  # online from, until (infinite if to the end), in seconds
Machines = dict[str, list[Span]]

_NODE = (*NODE_HEADINGS, "name", "user", "userid")
_INTERVALS = {
    "node": _NODE,
    "start": ("starttime", "starts", "startms", "from", "begin", "online", "onlinefrom", "up"),
    "end": ("endtime", "ends", "endms", "to", "stop", "offline", "onlineuntil", "down"),
}
_CHANGES = {
    "time": ("timestamp", "ms", "milliseconds", "timems", "seconds", "times"),
    "event": ("action", "kind", "type", "change", "op"),
    "node": _NODE,
}
_UNITS = {
    "ms": 0.001,
    "milliseconds": 0.001,
    "s": 1,
    "seconds": 1,
    "min": 60,
    "minutes": 60,
    "h": 3600,
    "hours": 3600,
}


class _Clock:
    """Reads the times of one file, which must all be of one kind."""

    def __init__(self, heading: str, unit: float) -> None:
        words = re.findall(r"[a-z]+", heading.lower())
        self._unit = next((_UNITS[word] for word in words if word in _UNITS), unit)
        self._kind = ""

    def seconds(self, row: Row, cell: str) -> float:
        if (value := number(cell)) is not None and abs(value) < 1e20:
            kind, seconds = "a number", value * self._unit
        else:
            try:
                moment = datetime.fromisoformat(cell.upper().replace(" UTC", "Z"))
            except ValueError:
                raise row.fault(
                    f"{cell!r:.80} is not a plain number or an ISO time such as 2025-03-01T14:30:00"
                ) from None
            kind = "a time with a zone" if moment.tzinfo else "a time without a zone"
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        self._kind = self._kind or kind
        if kind != self._kind:
            raise row.fault(f"{cell!r:.80} is {kind}, but the first time is {self._kind}")
        return seconds


def _is_change(row: Row) -> bool:
    return row.cell(1).lower() in ("add", "remove")


def _is_interval(row: Row) -> bool:
    return len(row.cells) > 1 and re.match(r"[-+]?\d", row.cells[1]) is not None


def _changes(table: Table) -> Headed | None:
    if headed := table.headed(_CHANGES, _CHANGES):
        return headed
    found = any(map(_is_change, table.rows[:MAX_TITLE_ROWS]))
    return table.headless(list(_CHANGES), _is_change) if found else None


def is_trace(table: Table) -> bool:
    return bool(_changes(table) or table.headed(_INTERVALS, _INTERVALS))


def _read_changes(table: Headed) -> tuple[Machines, float]:
    clock = _Clock(table.header.cell(table.columns["time"]), 0.001)
    changes = []
    for row in table.rows:
        record = table.record(row)
        if len(record) < 3 or record["event"].lower() not in ("add", "remove"):
            raise row.fault(f"expected a time, add or remove, and a node, not {' '.join(row.cells)!r:.80}")
        changes.append((clock.seconds(row, record["time"]), record["event"].lower(), record["node"], row))
    changes.sort(key=lambda change: change[0])
    machines: Machines = defaultdict(list)
    for time, change, node, row in changes:
        spans = machines[identity(node)]
        online = bool(spans) and spans[-1][1] == math.inf
        if change == "add" and not online:
            spans.append((time, math.inf))
        elif change == "remove" and (online or not spans):  # never added: there before the trace began
            spans[-1:] = [(spans[-1][0] if spans else changes[0][0], time)]
        elif time != spans[-1][change == "remove"]:  # else the same row twice
            raise row.fault(
                f"cannot {change} {node!r:.80}, which is already {'online' if online else 'gone'}"
            )
    return machines, changes[-1][0] if changes else 0


def _read_intervals(table: Headed) -> tuple[Machines, float]:
    clock = _Clock(table.header.cell(table.columns["start"]), 1)
    machines: Machines = defaultdict(list)
    for row in table.rows:
        record = table.record(row)
        if "node" not in record or "start" not in record:
            raise row.fault(f"expected a node, a start and an end, not {' '.join(row.cells)!r:.80}")
        start = clock.seconds(row, record["start"])
        end = clock.seconds(row, record["end"]) if "end" in record else math.inf
        if end < start:
            raise row.fault(f"the end, {record['end']}, is before the start, {record['start']}")
        machines[identity(record["node"])].append((start, end))
    last = max(
        (time for spans in machines.values() for span in spans for time in span if time < math.inf), default=0
    )
    for spans in machines.values():  # at the last time, the recording stops and not the machine
        spans[:] = sorted((start, math.inf if end == last else end) for start, end in spans)
    return machines, last


def _assign(machines: Machines, roster: Roster) -> dict[int, list[Span]]:
    """Each peer's online spans.

    Machines that are all peers of the run keep their places. Otherwise an arriving machine takes
    the peer that has been vacant longest, until its last departure, or is left out if none is vacant.
    """
    own = {index: spans for name, spans in machines.items() if (index := roster.find(name)) is not None}
    if len(own) == len(machines):
        return own
    peers: dict[int, list[Span]] = defaultdict(list)
    vacant = [(-math.inf, peer) for peer in range(len(roster.names))]
    for name in sorted(machines, key=lambda name: (machines[name][0][0], natural(name))):
        spans = machines[name]
        if vacant[0][0] <= spans[0][0]:
            peers[vacant[0][1]] += spans
            heapq.heapreplace(vacant, (max(end for _, end in spans), vacant[0][1]))
    return peers


def _events(
    node: int, spans: list[tuple[int, int]], rounds: int, departures: Departure
) -> Iterator[ChurnEvent]:
    """The events of a peer that is online in these sorted spans of rounds."""
    until = spans[0][0] if spans else 0
    if until:
        yield ChurnEvent(node=node, round=until, kind="join")
    for start, end in spans:
        if start > until:
            yield ChurnEvent(node=node, round=until, kind="pause", until=start)
        until = max(until, end)
    if until < rounds:
        yield ChurnEvent(node=node, round=until, kind=departures)


def convert(
    table: Table,
    roster: Roster,
    rounds: int,
    seconds_per_round: float | None = None,
    departures: Departure = "leave",
) -> Schedule:
    if not 1 <= rounds <= MAX_ROUNDS:
        raise InputError(f"a trace is spread over 1 to {MAX_ROUNDS:,} rounds, not {rounds}")
    if seconds_per_round is not None and not 0 < seconds_per_round < math.inf:
        raise InputError(f"seconds per round must be a positive number, not {seconds_per_round}")
    if changes := _changes(table):
        machines, last = _read_changes(changes)
    else:
        headed = table.headed(_INTERVALS, _INTERVALS) or table.headless(list(_INTERVALS), _is_interval)
        machines, last = _read_intervals(headed)
    if not machines:
        raise InputError("the trace has no rows")
    first = min(spans[0][0] for spans in machines.values())
    length = seconds_per_round * rounds if seconds_per_round else (last - first) or 1

    def nearest(time: float) -> int:
        return rounds if time - first >= length else math.floor((time - first) / length * rounds + 0.5 + 1e-9)

    events: list[ChurnEvent] = []
    for node, spans in _assign(machines, roster).items():
        starts = [(min(nearest(start), rounds - 1), end) for start, end in spans if start - first <= length]
        online = [(start, max(nearest(end), start + 1)) for start, end in starts]
        events += _events(node, online, rounds, departures)
    return Schedule(events=tuple(sorted(events, key=lambda event: (event.round, event.node))))


def read_trace(
    path: str | Path,
    nodes: int,
    rounds: int,
    seconds_per_round: float | None = None,
    departures: Departure = "leave",
) -> Schedule:
    """The schedule of `nodes` peers that follow the trace. By default the whole trace fills `rounds`."""
    check_size(nodes)
    with blame(path):
        return convert(
            parse_table(read_text(path)), Roster(nodes, None), rounds, seconds_per_round, departures
        )
