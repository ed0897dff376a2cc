"""The peers' events, merged in time and filtered."""

import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from launcher.runs.reading import Run, Tail, living
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.events import KINDS, Event, as_dict
from protocol.record.files import is_locked
from protocol.record.folder import RunFolder
from protocol.record.roster import logged_here

_MEMBER_FIELDS = ("neighbour", "sender", "origin", "neighbours", "merged", "leavers")
_HIDDEN = {"time", "event", "round", "sketch", "trace", "launched", "weights", "member"}


def member(run: Run, text: str) -> int:
    """The member that a user's word means: its name, or else its id."""
    by_name = {run.spec.name(node).casefold(): node for node in run.histories}
    found = by_name.get(text.casefold(), int(text) if text.isdecimal() else -1)
    if found not in run.histories:
        raise InputError(f"--peer {text}: this run has no such peer among its {len(run.learners)}")
    return found


def round_range(text: str) -> range:
    match = re.fullmatch(r"(\d+)(?:[-:](\d+))?", text)
    if not match:
        raise InputError(f"--round {text}: give a round, or a range such as 5-10")
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def events(
    folder: RunFolder,
    spec: RunSpec,
    peers: Sequence[int],
    kinds: Sequence[str],
    rounds: range | None,
    follow: bool,
) -> Iterator[tuple[int, Event]]:
    """Each with its peer's id."""
    if unknown := set(kinds) - set(KINDS):
        raise InputError(f"--event {min(unknown)}: no such event; there are {', '.join(KINDS)}")
    tails = {node: Tail(folder.peer(node).events) for node in peers or logged_here(folder, spec)}
    wanted = tuple(KINDS[kind] for kind in kinds) or Event
    while True:
        more = follow and (is_locked(folder.lock) or bool(living(folder, spec)))
        found = [
            (node, event)
            for node, tail in tails.items()
            for event in tail.events()
            if isinstance(event, wanted) and (rounds is None or getattr(event, "round", None) in rounds)
        ]
        yield from sorted(found, key=lambda pair: pair[1].time)
        if not more:
            return
        time.sleep(0.2)


def describe(spec: RunSpec, node: int, event: Event, only: Collection[str] = ()) -> str:
    """One line. Values are shown as JSON, so that no text from a neighbour can control the terminal."""
    fields = {
        key: _named(spec, key, value) if spec.names or spec.open else value
        for key, value in as_dict(event).items()
        if key not in _HIDDEN and value not in (None, {}) and (key in only or not only)
    }
    details = " ".join(f"{key}={_text(value)}" for key, value in fields.items())
    when = datetime.fromtimestamp(event.time).time().isoformat("milliseconds")
    round = "" if (at := getattr(event, "round", None)) is None else f"round {at}"
    return f"{when}  peer {spec.name(node):<3} {round:<10} {event.kind():<11} {details}".rstrip()


def _named(spec: RunSpec, key: str, value: Any) -> Any:
    if key == "skipped":
        return {spec.name(int(node)): reason for node, reason in value.items()}
    if key in _MEMBER_FIELDS:
        return [spec.name(node) for node in value] if isinstance(value, list) else spec.name(value)
    return value


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return str(value) if isinstance(value, int) else json.dumps(value, ensure_ascii=False)
