"""The connection that carries one link.

Whoever wants the link dials, unless the other end has done so already. The dialler says `Hello`, the listener
says `Taken`, and both then send over that connection. If both dial at once, that of the lower id is kept.
"""

import time
from collections import deque

from peer.net import control
from peer.net.connections import Contact
from peer.net.dialler import Dialler, Progress
from peer.net.guard import Key
from peer.net.listener import Caller
from peer.net.sockets import Connection, Sockets
from protocol.config.spec import ip_of
from protocol.node import actions as a
from protocol.record import events as e

SLOW_MESSAGE = 2**20  # bytes; heartbeats must not wait behind a larger one on a real network
LINGER = 1000  # milliseconds for a closed connection's last messages to go out

Output = a.Input | e.Event


class Route:
    def __init__(self, me: int, peer: int, sockets: Sockets, outputs: deque[Output]) -> None:
        self._peer = peer
        self._keeps_own = me < peer
        self._sockets = sockets
        self._outputs = outputs
        self._contact: Contact | None = None
        self._wanted = False  # by this peer's node
        self._dialler: Dialler | None = None  # this peer's own connection, whether it is `main` yet or not
        self._spare: Caller | None = None  # the other's, which crossed this peer's own
        self._heard = 0.0
        self.main: Connection | None = None
        self.pulses: Connection | None = None  # a second one, on which signs of life overtake large models

    def locate(self, contact: Contact) -> None:
        """A connection that works is kept, wherever the member now says it is."""
        if contact != self._contact:
            self._contact = contact
            if not self.main:
                self._drop_dialler()
                self.seek()

    def want(self, fresh_for: float) -> None:
        """`Connected` follows once there is a connection. One that is silent for so long is replaced."""
        self._wanted = True
        if self.main and time.monotonic() < self._heard + fresh_for:
            self._outputs.append(a.Connected(self._peer))
            return
        self._close_main()
        self._drop_dialler()
        self.seek()

    def give_up(self, linger: int = LINGER) -> None:
        """A connection that the other end opened stays until that end closes it, so no last word is lost."""
        self._wanted = False
        self._drop_dialler(linger)

    def seek(self, ip: str | None = None) -> None:
        """Get a connection, if one is needed. A member without an address must open it itself."""
        if self._spare and not self._dialler:
            spare, self._spare = self._spare, None
            self._take(spare)
        contact = self._contact
        if contact and contact.address and self._wanted and not (self.main or self._dialler):
            if ip or ip_of(contact.address.host):
                self._dialler = self._sockets.dial(self._peer, contact, ip or contact.address.host)
            else:
                self._sockets.resolver.look_up(contact.address.host)

    def heard_on(self, connection: Connection) -> None:
        if connection in (self.main, self.pulses):
            self._heard = time.monotonic()

    def follow(self, connection: Connection, said: control.AnyControl) -> None:
        match said, connection:
            case control.Hello(only_pulses=True), Caller():
                if not isinstance(self.pulses, Dialler) and connection.send(control.encode(control.Taken())):
                    self.pulses = connection
            case control.Hello(), Caller():
                if self._keeps_own and self._dialler and self._dialler.opened:
                    self._spare = connection
                else:
                    self._take(connection)
            case control.Taken(), Dialler() if connection is self._dialler and not self.main:
                self._connected(connection)
                contact = self._contact
                is_far = contact and contact.address and not contact.address.is_loopback
                if contact and is_far and self._sockets.max_frame > SLOW_MESSAGE:
                    self.pulses = self._sockets.dial(self._peer, contact, connection.ip)

    def refused(self, dialler: Dialler, introduction: bytes | None) -> None:
        """One that has not heard of this member is shown its admission, and is then dialled again."""
        if dialler is self._dialler:
            if introduction:
                dialler.send(control.encode(control.Knock(introduction, only_looking=False)))
            self._sockets.close(dialler, LINGER)
            self._drop_dialler()
            self._lost(at_once=False)

    def progressed(self, dialler: Dialler, step: Progress) -> None:
        if step is Progress.OPENED:
            dialler.send(control.encode(control.Hello(only_pulses=dialler is self.pulses)))
        elif dialler is self.pulses:
            if step is Progress.ENDED:
                self._close_pulses()
        elif step is Progress.ENDED:
            was_taken = self.main is dialler
            self._drop_dialler()
            self._lost(at_once=was_taken)
        else:
            self._lost()

    def caller_left(self, key: Key) -> None:
        if self._spare and self._spare.key == key:
            self._spare = None
        if isinstance(self.pulses, Caller) and self.pulses.key == key:
            self.pulses = None
        if isinstance(self.main, Caller) and self.main.key == key:
            self.main = None
            self._lost()

    def _take(self, caller: Caller) -> None:
        if caller.send(control.encode(control.Taken())):
            self._drop_dialler()
            if self.main != caller:
                self._close_main()
            self._connected(caller)

    def _connected(self, connection: Connection) -> None:
        self.main, self._heard = connection, time.monotonic()
        if self._wanted:
            self._outputs.append(a.Connected(self._peer))

    def _lost(self, at_once: bool = True) -> None:
        """One that has turned this peer away is asked again later: it may yet hear that this is a member."""
        if self._wanted:
            self._outputs.append(a.Disconnected(self._peer))
        if at_once or self._spare:
            self.seek()
        else:
            self._sockets.retry_later(self._peer)

    def _close_pulses(self) -> None:
        self._sockets.close(self.pulses)
        self.pulses = None

    def _close_main(self, linger: int = 0) -> None:
        self._sockets.close(self.main, linger)
        self._close_pulses()
        self.main = None

    def _drop_dialler(self, linger: int = 0) -> None:
        if self._dialler and self.main is self._dialler:
            self._close_main(linger)
        self._sockets.close(self._dialler)
        self._dialler = None
