"""Where a member receives those who come with an invitation, and members that come back.

Any key may connect and knock, once. The node decides. A visitor whom it accepts may fetch the run's files
and the directory, and may ask to be dialled back, which tells it whether its address can be reached.
"""

import contextlib
import itertools
import mmap
import queue
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from zmq.utils import z85

from peer.net import control
from peer.net.guard import Key
from peer.net.listener import Caller
from protocol.node import actions as a
from protocol.record import events as e

PIECE = 2**20  # bytes of a file in one message
CALL_BACK_SECONDS = 2.0
CALL_BACK_WORD = b"remnant?"

Handout = dict[str, Path | bytes]


class Desk(Protocol):
    """What the door needs to know of the group. Keys are CURVE keys, as raw bytes."""

    def handout(self) -> Handout:
        """What an accepted visitor may fetch, by name."""

    def inspect(self, request: bytes, curve_key: bytes) -> str | None:
        """Why that request would be refused, if so."""

    def dismissal(self, curve_key: bytes) -> control.Refusal | None:
        """For a key that was a member's, and is no more."""

    def introduction(self) -> bytes:
        """This peer's own request, for a door that has not heard of it."""


@dataclass
class _Visit:
    caller: Caller
    files: dict[str, memoryview] = field(default_factory=dict)  # empty until it is accepted
    has_knocked: bool = False
    may_ask_for_call: bool = False


class Door:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self._visits: dict[Key, _Visit] = {}
        self._tokens = itertools.count()
        self._waiting: dict[int, _Visit] = {}  # for the node's answer
        self._calls: queue.SimpleQueue[tuple[Caller, bool]] = queue.SimpleQueue()

    def is_in_turn(self, caller: Caller, said: control.AnyControl | None) -> bool:
        if not (visit := self._visits.get(caller.key)):
            return isinstance(said, control.Knock | control.Hello)
        if isinstance(said, control.Knock):
            return not visit.has_knocked
        if isinstance(said, control.Fetch):
            return said.name in visit.files
        return isinstance(said, control.CallBack) and visit.may_ask_for_call

    def serve(self, caller: Caller, said: control.AnyControl | None) -> Iterator[a.Input | e.Event]:
        visit = self._visits.setdefault(caller.key, _Visit(caller))
        match said:
            case control.Knock():
                yield from self._knocked(visit, said)
            case control.Hello():
                refusal = self._refuse(caller, "its key is not a member's")
                yield e.Refused(address=caller.host, reason=refusal.reason)
            case control.Fetch():
                piece = visit.files[said.name][said.offset : said.offset + PIECE]
                caller.send([*control.encode(control.Piece()), piece])
            case control.CallBack():
                visit.may_ask_for_call = False
                threading.Thread(target=self._call_back, args=(caller, said), daemon=True).start()

    def _knocked(self, visit: _Visit, knock: control.Knock) -> Iterator[a.Input | e.Event]:
        visit.has_knocked, key = True, z85.decode(visit.caller.public_key)
        if not knock.only_looking:
            self._waiting[token := next(self._tokens)] = visit
            yield a.Knocked(token, knock.request, key, time.time())
        elif reason := self.desk.inspect(knock.request, key):
            self._refuse(visit.caller, reason)
            yield e.Refused(address=visit.caller.host, reason=reason)
        else:
            self._accept(visit)

    def answer(self, answer: a.Answer) -> None:
        visit = self._waiting.pop(answer.token)
        if answer.refusal:
            self._refuse(visit.caller, answer.refusal)
        else:
            visit.may_ask_for_call = True
            self._accept(visit)

    def _refuse(self, caller: Caller, reason: str) -> control.Refusal:
        refusal = self.desk.dismissal(z85.decode(caller.public_key)) or control.Refusal(reason)
        caller.send(control.encode(refusal))
        return refusal

    def _accept(self, visit: _Visit) -> None:
        try:
            visit.files = {name: _mapped(content) for name, content in self.desk.handout().items()}
        except OSError as error:
            self._refuse(visit.caller, f"this member cannot read the run's files: {error.strerror}")
            return
        sizes = {name: len(content) for name, content in visit.files.items()}
        visit.caller.send(control.encode(control.Accepted(sizes, visit.caller.host)))

    def _call_back(self, caller: Caller, asked: control.CallBack) -> None:
        """The visitor learns only whether its own secret came back, and nothing of anyone else's port."""
        reached = False
        with (
            contextlib.suppress(OSError, ValueError),
            socket.create_connection((asked.host, asked.port), CALL_BACK_SECONDS) as line,
        ):
            line.sendall(CALL_BACK_WORD)
            reached = line.recv(len(asked.secret)) == asked.secret
        self._calls.put((caller, reached))

    def report_calls(self) -> None:
        while not self._calls.empty():
            caller, reached = self._calls.get()
            caller.send(control.encode(control.CalledBack(reached)))

    def caller_left(self, key: Key) -> None:
        self._visits.pop(key, None)


def _mapped(content: Path | bytes) -> memoryview:
    """Pieces that wait to be sent then cost no memory, however many a visitor asks for."""
    if isinstance(content, bytes) or not content.stat().st_size:
        return memoryview(content if isinstance(content, bytes) else b"")
    with open(content, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
