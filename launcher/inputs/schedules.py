"""Churn schedules from JSON, from a table in a config, or from a sheet."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.inputs import traces
from launcher.inputs.files import blame, is_json, parse_json, read_text
from launcher.inputs.names import NODE_HEADINGS, Roster
from launcher.inputs.tables import Headed, number, parse_table, plain, whole
from protocol.config.churn import Bernoulli, ChurnEvent, Schedule
from protocol.errors import InputError

VERSION = 1
MAX_EVENTS = 200_000
_KINDS = ("leave", "pause", "crash", "join")
_HEADINGS = {
    "node": (*NODE_HEADINGS, "name"),
    "round": (
        "atround",
        "leave",
        "leaves",
        "leaveat",
        "leavesat",
        "leaveround",
        "leavesatround",
        "departure",
    ),
    "kind": ("event", "type", "action"),
    "until": ("untilround",),
    "restart_after": ("restart", "restartafters", "restartafterseconds"),
}

Entry = tuple[str, object]  # where an event stands in the file, and its fields


def read_schedule(path: str | Path, nodes: int, names: Sequence[str] | None, rounds: int | None) -> Schedule:
    """`rounds` is only for an availability trace, which is spread over them."""
    roster = Roster(nodes, names)
    with blame(path):
        text = read_text(path)
        if is_json(text):
            return _from_document(parse_json(text), roster)
        table = parse_table(text)
        sheet = table.headed(_HEADINGS, ("node", "round"))
        if sheet or not traces.is_trace(table):
            sheet = sheet or table.headless(
                list(_HEADINGS),
                lambda row: (
                    roster.find(row.cells[0]) is not None
                    or any(number(cell) is not None for cell in row.cells[:2])
                ),
            )
            return _from_sheet(sheet, roster)
        if rounds is None:
            raise InputError(
                "a trace needs a number of rounds: give --rounds, or convert it with `launcher trace`"
            )
        return traces.convert(table, roster, rounds)


def parse_schedule(raw: object, nodes: int, names: Sequence[str] | None, where: str) -> Schedule:
    """The schedule in parsed JSON or TOML. Messages start with `where`."""
    with blame(where):
        return _from_document(raw, Roster(nodes, names))


def _fields(raw: object) -> dict[str, Any]:
    """Keys and words in lower case, and numbers that were written as text."""
    if not isinstance(raw, Mapping):
        raise InputError(f"expected named fields, not {raw!r:.80}")
    fields: dict[str, Any] = {}
    for written, value in raw.items():
        key = re.sub(r"(?i)restart[ -]?after", "restart_after", str(written).strip()).lower()
        if key in fields:
            raise InputError(f"key {key:.80} is given twice")
        if isinstance(value, bool):
            raise InputError(f"{key:.80} cannot be {str(value).lower()}")
        if isinstance(value, str) and key != "node":
            value = value.strip().lower()
            read = whole(value) if key in ("round", "until") else number(value)
            if read is None and key in ("round", "until") and value:
                raise InputError(f"{key} must be a whole number, not {value!r:.80}")
            value = value if read is None else read
        fields[key] = value
    return {key: value for key, value in fields.items() if value not in (None, "")}


def _from_document(raw: object, roster: Roster) -> Schedule:
    if isinstance(raw, list | tuple):
        raw = {"events": raw}
    if not isinstance(raw, Mapping):
        raise InputError(f'expected a schedule such as {{"3": 6}} or {{"events": [...]}}, not {raw!r:.80}')
    entries: list[Entry] = []
    random = None
    for key, value in raw.items():
        word = str(key).strip().lower()
        if word == "events":
            if not isinstance(value, list | tuple):
                raise InputError(f"events must be a list, not {value!r:.80}")
            entries += ((f"event {place}", event) for place, event in enumerate(value, 1))
        elif word == "random":
            with blame(word):
                random = None if value is None else Bernoulli.checked(_fields(value))
        elif word == "version":
            if str(value) != str(VERSION):
                raise InputError(f"this release reads schedules of version {VERSION}, not {value!r:.80}")
        elif roster.find(key) is None and isinstance(value, list | Mapping):
            raise InputError(
                f"unknown key {key!r:.80}: a schedule has events, random, or a round for each node"
            )
        else:
            roster.index(key)
            entries.append((f"node {key}", {"node": key, "round": value}))
    return _schedule(entries, random, roster)


def _from_sheet(sheet: Headed, roster: Roster) -> Schedule:
    absent = [plain(name) for name in _HEADINGS if name not in sheet.columns]
    for column in range(max((len(row.cells) for row in sheet.rows), default=0)):
        if column in sheet.columns.values():
            continue
        # A column of notes is passed over, but not one that would have changed the events.
        heading = sheet.header.cell(column)
        kinds = "kind" in absent and any(row.cell(column).lower() in _KINDS for row in sheet.rows)
        if kinds or difflib.get_close_matches(plain(heading), absent, cutoff=0.8):
            raise InputError(f"unknown column {heading!r:.80}: the columns are {', '.join(_HEADINGS)}")
    return _schedule([(f"line {row.line}", sheet.record(row)) for row in sheet.rows], None, roster)


def _events(entries: Iterable[Entry], roster: Roster) -> Iterable[ChurnEvent]:
    for where, raw in entries:
        with blame(where):
            fields = _fields(raw)
            if "node" in fields:
                fields["node"] = roster.index(fields["node"])
            event = _checked(ChurnEvent, fields, roster)
        yield event


def _checked(model: type[ChurnEvent] | type[Schedule], fields: object, roster: Roster) -> Any:
    """Validate, with messages that call nodes as the user does."""
    try:
        return model.checked(fields)
    except InputError as error:
        message = re.sub(
            r"(^node|of node) (\d+)",
            lambda match: f"{match[1]} {roster.names[int(match[2])]}",
            str(error),
            count=1,
        )
        raise InputError(message) from None


def _schedule(entries: Sequence[Entry], random: Bernoulli | None, roster: Roster) -> Schedule:
    if len(entries) > MAX_EVENTS:
        raise InputError(f"a schedule has at most {MAX_EVENTS:,} events, not {len(entries):,}")
    events = sorted(_events(entries, roster), key=lambda event: (event.round, event.node))
    schedule: Schedule = _checked(Schedule, {"events": events, "random": random}, roster)
    absent = [
        event
        for event in events
        if (event.round > 0 if event.kind == "join" else event.is_final and not event.round)
    ]
    if len(absent) == len(roster.names):
        raise InputError("no node is present at round 0")
    return schedule
