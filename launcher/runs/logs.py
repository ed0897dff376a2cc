"""The peers' events, merged in time and filtered."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from launcher.runs.reading import Tail, living
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.files import is_locked
from protocol.record.folder import RunFolder
from protocol.record.history import EVENTS, Event, parse

_MEMBER_FIELDS = ("neighbour", "sender", "origin", "neighbours", "merged", "leavers")
_HIDDEN = {"time", "event", "peer", "round", "sketch", "trace", "launched", "weights"}


def member(spec: RunSpec, text: str) -> int:
    """The member that a user's word means: its name, or else its id."""
    by_name = {spec.name(node).casefold(): node for node in range(spec.members)}
    found = by_name.get(text.casefold(), int(text) if text.isdecimal() else -1)
    if not 0 <= found < spec.members:
        raise InputError(f"--peer {text}: this run has no such peer among its {spec.nodes}")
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
) -> Iterator[Event]:
    if unknown := set(kinds) - set(EVENTS):
        raise InputError(f"--event {min(unknown)}: no such event; there are {', '.join(EVENTS)}")
    tails = {node: Tail(folder.peer(node).events) for node in peers or range(spec.members)}
    starts = tuple(json.dumps({"event": kind})[:-1].encode() for kind in kinds) or (b"",)
    mark = b'"round": %d' % rounds[0] if rounds is not None and len(rounds) == 1 else b""
    while True:
        more = follow and (is_locked(folder.lock) or bool(living(folder, spec)))
        found = [
            {"peer": node, **event}
            for node, tail in tails.items()
            for event in parse(line for line in tail.lines() if line.startswith(starts) and mark in line)
            if rounds is None or event.get("round") in rounds
        ]
        yield from sorted(found, key=itemgetter("time"))
        if not more:
            return
        time.sleep(0.2)


def describe(spec: RunSpec, event: Event) -> str:
    """One line. Values are shown as JSON, so that no text from a neighbour can control the terminal."""
    shown = {key: value for key, value in event.items() if key not in _HIDDEN and value not in (None, {})}
    if spec.names:
        shown = {key: _named(spec, key, value) for key, value in shown.items()}
    fields = " ".join(f"{key}={_text(value)}" for key, value in shown.items())
    when = time.strftime("%H:%M:%S", time.localtime(event["time"])) + f"{event['time'] % 1:.3f}"[1:]
    round = f"round {event['round']}" if "round" in event else ""
    return f"{when}  peer {spec.name(event['peer']):<3} {round:<10} {event['event']:<11} {fields}".rstrip()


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
