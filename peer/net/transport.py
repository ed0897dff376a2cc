"""One peer's links as ZeroMQ connections: encrypted, and open to members only.

A link needs one reachable end. Whoever wants it dials, unless the other end has done so already, and that one
connection carries both directions. If both dial at once, the connection of the lower id is kept.
"""

import os
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import zmq

from peer.net import control
from peer.net.connections import Contact, most_held
from peer.net.dialler import Dialler, Progress, Resolver, curve_client
from peer.net.guard import LOOK_EVERY, Guard, Key
from peer.net.listener import Arrival, Caller, Closed, Listener
from protocol.config.spec import Address, RunSpec, ip_of
from protocol.errors import WireError
from protocol.node import actions as a
from protocol.record import events as e
from protocol.wire.encoding import Encoding
from protocol.wire.messages import Message, Pulse, Status

SLOW_MESSAGE = 2**20  # bytes; heartbeats must not wait behind a larger one on a real network
MAX_SOCKETS = 16_384

Connection = Caller | Dialler
Output = a.Input | e.Event


@dataclass
class _Route:
    """The connections between this peer and one other."""

    wanted: bool = False  # by this peer's node
    main: Connection | None = None  # the one that both ends have taken
    pulses: Connection | None = None
    dialler: Dialler | None = None  # this peer's own, whether it is `main` yet or not
    spare: Caller | None = None  # the other's, which crossed this peer's own
    heard: float = 0


class Transport:
    def __init__(
        self, spec: RunSpec, me: int, secret: bytes, address: Address | None, encoding: Encoding, wake: int
    ) -> None:
        """Without an `address` it only dials out. `wake` is a pipe; a byte in it ends `poll` early."""
        self._me = me
        self._secret = secret
        self._encoding = encoding
        self._fresh_for = spec.network.silence / 2
        self._contacts: Mapping[int, Contact] = {}
        self._member_of: dict[bytes, int] = {}
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, MAX_SOCKETS)
        self._context.linger = 0
        self._poller = zmq.Poller()
        self._poller.register(wake, zmq.POLLIN)
        self._wake = wake
        self._routes: dict[int, _Route] = defaultdict(_Route)
        self._diallers: dict[zmq.Socket, Dialler] = {}
        self._resolver = Resolver()
        self._outputs: deque[Output] = deque()
        self.sent = self.received = 0
        self._guard = Guard(spec.members, most_held(encoding.max_frame))
        # Hundreds of idle peers on one machine must not spend its cores on waking up.
        self._longest_wait = LOOK_EVERY * (1 if spec.spans_machines else max(1, spec.members / 32))
        self._listener = address and Listener(
            self._context, address, secret, self._admits, encoding.max_frame, self._guard
        )
        for each in self._listener.sockets if self._listener else ():
            self._poller.register(each, zmq.POLLIN)

    def know(self, contacts: Mapping[int, Contact]) -> None:
        """From now on these are the members. Others are cut off, and one that has moved is dialled anew."""
        before, self._contacts = self._contacts, contacts
        self._member_of = {contact.key: node for node, contact in contacts.items() if node != self._me}
        for peer, route in list(self._routes.items()):
            if peer not in contacts:
                self._cut(peer)
            elif contacts[peer] != before.get(peer) and not route.main:
                self._drop_dialler(route)
                self._seek(peer)

    def _admits(self, public_key: bytes) -> bool:
        return public_key in self._member_of

    def dial(self, peer: int) -> None:
        """`Connected` follows once there is a connection. One that has fallen silent is replaced."""
        route = self._routes[peer]
        route.wanted = True
        if route.main and time.monotonic() < route.heard + self._fresh_for:
            self._outputs.append(a.Connected(peer))
            return
        self._close_main(route)
        self._drop_dialler(route)
        self._seek(peer)

    def hang_up(self, peer: int) -> None:
        """A connection that the other end opened stays until that end closes it, so no last word is lost."""
        route = self._routes[peer]
        route.wanted = False
        self._drop_dialler(route, linger=1000)

    def send(self, peer: int, message: Message) -> None:
        """Never blocks. What cannot be sent is lost, and the protocol makes up for it."""
        route = self._routes[peer]
        pulses = route.pulses if isinstance(message, Status) else None
        for connection, content in ((route.main, message), (pulses, Pulse())):
            if connection and connection.send(frames := self._encoding.encode(self._me, content)):
                self.sent += sum(map(len, frames))

    def poll(self, seconds: float) -> Iterator[Output]:
        for host, ip in self._resolver.found():
            for peer, contact in self._contacts.items():
                if contact.address and contact.address.host == host:
                    self._seek(peer, ip)
        wait = 0 if self._outputs else int(min(max(0, seconds), self._longest_wait) * 1000) + 1
        for ready, _ in self._poller.poll(wait):
            for _ in self._serve(ready):
                yield from self._take_outputs()
        self._guard.look()
        self._outputs.extend(self._guard.take_complaints())
        yield from self._take_outputs()

    def _take_outputs(self) -> Iterator[Output]:
        while self._outputs:
            yield self._outputs.popleft()

    def _serve(self, ready: zmq.Socket | int) -> Iterator[None]:
        """Yields after each piece of news, so that messages are handed on one at a time."""
        if isinstance(ready, int):
            os.read(self._wake, 4096)
        elif self._listener and ready in self._listener.sockets:
            for news in self._listener.serve(ready):
                if isinstance(news, Arrival):
                    self._called(news)
                elif isinstance(news, Closed):
                    self._caller_left(news.key)
                else:
                    self._outputs.append(news)
                yield
        elif dialler := self._diallers.get(ready):
            for step in dialler.serve(ready):
                if isinstance(step, Progress):
                    self._progressed(dialler, step)
                else:
                    self._arrived(dialler.peer, dialler, step)
                yield

    def _called(self, arrival: Arrival) -> None:
        peer = self._member_of.get(arrival.caller.public_key)
        self._guard.delivered(arrival.caller.key, peer, arrival.size)
        if peer is not None:
            self._arrived(peer, arrival.caller, arrival.frames)
        else:
            self._guard.cut(arrival.caller.key)

    def _arrived(self, peer: int, connection: Connection, received: list[zmq.Frame]) -> None:
        route, frames = self._routes[peer], [frame.buffer for frame in received]
        if connection in (route.main, route.pulses):
            route.heard = time.monotonic()
        try:
            if said := control.decode(frames):
                self._follow(peer, connection, said)
                return
            self.received += sum(map(len, frames))
            message = self._encoding.decode(peer, frames)
        except WireError as error:
            self._outputs.append(e.Dropped(sender=peer, reason=str(error)))
        else:
            self._outputs.append(a.Received(peer, message, self._encoding.fault(message)))

    def _follow(self, peer: int, connection: Connection, said: control.AnyControl) -> None:
        route = self._routes[peer]
        match said, connection:
            case control.Hello(only_pulses=True), Caller():
                if not isinstance(route.pulses, Dialler) and connection.send(control.encode(control.Taken())):
                    route.pulses = connection
            case control.Hello(), Caller():
                if self._me < peer and route.dialler and route.dialler.opened:
                    route.spare = connection
                else:
                    self._take_caller(peer, connection)
            case control.Taken(), Dialler() if connection is route.dialler and not route.main:
                self._connected(peer, connection)
                address = self._contacts[peer].address
                if self._encoding.max_frame > SLOW_MESSAGE and address and not address.is_loopback:
                    route.pulses = self._open(peer, connection.ip, address.port)

    def _take_caller(self, peer: int, caller: Caller) -> None:
        route = self._routes[peer]
        if caller.send(control.encode(control.Taken())):
            self._drop_dialler(route)
            if route.main != caller:
                self._close_main(route)
            self._connected(peer, caller)

    def _connected(self, peer: int, connection: Connection) -> None:
        route = self._routes[peer]
        route.main, route.heard = connection, time.monotonic()
        if route.wanted:
            self._outputs.append(a.Connected(peer))

    def _progressed(self, dialler: Dialler, step: Progress) -> None:
        route = self._routes[dialler.peer]
        if step is Progress.OPENED:
            dialler.send(control.encode(control.Hello(only_pulses=dialler is route.pulses)))
        elif dialler is route.pulses:
            if step is Progress.ENDED:
                self._close_pulses(route)
        else:
            if step is Progress.ENDED:
                self._drop_dialler(route)
            self._lost(dialler.peer)

    def _caller_left(self, key: Key) -> None:
        for peer, route in list(self._routes.items()):
            if route.spare and route.spare.key == key:
                route.spare = None
            if isinstance(route.pulses, Caller) and route.pulses.key == key:
                route.pulses = None
            if isinstance(route.main, Caller) and route.main.key == key:
                route.main = None
                self._lost(peer)

    def _lost(self, peer: int) -> None:
        if self._routes[peer].wanted:
            self._outputs.append(a.Disconnected(peer))
        self._seek(peer)

    def _seek(self, peer: int, ip: str | None = None) -> None:
        """Get a connection, if one is needed. A member without an address must open it itself."""
        route = self._routes[peer]
        if route.spare and not route.dialler:
            spare, route.spare = route.spare, None
            self._take_caller(peer, spare)
        address = self._contacts[peer].address if peer in self._contacts else None
        if address and route.wanted and not (route.main or route.dialler):
            if ip or ip_of(address.host):
                route.dialler = self._open(peer, ip or address.host, address.port)
            else:
                self._resolver.look_up(address.host)

    def _open(self, peer: int, ip: str, port: int) -> Dialler:
        dealer = curve_client(self._context, self._encoding.max_frame, self._secret, self._contacts[peer].key)
        dialler = Dialler(dealer, peer, ip, port, self._guard)
        for each in dialler.sockets:
            self._diallers[each] = dialler
            self._poller.register(each, zmq.POLLIN)
        return dialler

    def _close(self, connection: Connection | None, linger: int = 0) -> None:
        if isinstance(connection, Caller):
            self._guard.cut(connection.key)
        elif connection and connection.sockets[0] in self._diallers:
            for each in connection.sockets:
                del self._diallers[each]
                self._poller.unregister(each)
            connection.close(linger)

    def _close_pulses(self, route: _Route) -> None:
        self._close(route.pulses)
        route.pulses = None

    def _close_main(self, route: _Route, linger: int = 0) -> None:
        self._close(route.main, linger)
        self._close_pulses(route)
        route.main = None

    def _drop_dialler(self, route: _Route, linger: int = 0) -> None:
        if route.dialler and route.main is route.dialler:
            self._close_main(route, linger)
        self._close(route.dialler)
        route.dialler = None

    def _cut(self, peer: int) -> None:
        """What is queued for it still goes out, and nothing that it sends is read."""
        route = self._routes[peer]
        self._drop_dialler(route, linger=1000)
        route.main = route.pulses = route.spare = None

    def close(self) -> None:
        for route in self._routes.values():
            self._drop_dialler(route, linger=250)
        if self._listener:
            self._listener.close(linger=250)
        self._context.term()
