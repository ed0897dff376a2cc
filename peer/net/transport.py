"""One peer's links as ZeroMQ connections: encrypted, and open to members only."""

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping

import zmq

from peer.net import control
from peer.net.connections import Contact, most_held
from peer.net.dialler import Dialler, Progress
from peer.net.door import Door
from peer.net.guard import LOOK_EVERY, Guard, Key
from peer.net.listener import Arrival, Caller, Closed, Listener
from peer.net.route import Output, Route
from peer.net.sockets import Connection, Sockets
from peer.net.uplink import Uplink
from protocol.config.spec import Address, RunSpec
from protocol.directory.invitations import MAX_REQUEST
from protocol.errors import WireError
from protocol.node import actions as a
from protocol.record import events as e
from protocol.wire.encoding import Encoding
from protocol.wire.messages import Churned, Message, News, Payload, Pulse, Status

LAST_WORDS = 250  # milliseconds for what is queued when the peer ends


class Transport:
    def __init__(
        self,
        spec: RunSpec,
        me: int,
        secret: bytes,
        address: Address | None,
        encoding: Encoding,
        wake: int,
        door: Door | None = None,
    ) -> None:
        """Without an `address` it only dials out, and without a `door` no stranger may knock.

        `wake` is a pipe; a byte in it ends `poll` early.
        """
        self._me = me
        self._encoding = encoding
        self._door = door
        self._fresh_for = spec.network.silence / 2
        self._contacts: Mapping[int, Contact] = {}
        self._member_of: dict[bytes, int] = {}
        self._routes: dict[int, Route] = {}
        self._outputs: deque[Output] = deque()
        self.sent = self.received = 0
        self._uplink: Uplink[int, tuple[Connection, list[Payload]]] | None = None
        if spec.network.bandwidth or spec.network.latency:
            self._uplink = Uplink(spec.network.bandwidth, spec.network.latency)
        # Hundreds of idle peers on one machine must not spend its cores on waking up.
        self._longest_wait = LOOK_EVERY * (1 if spec.spans_machines else max(1, spec.members / 32))
        self._guard = Guard(spec.members, most_held(encoding.max_frame), MAX_REQUEST if door else 0)
        self._sockets = sockets = Sockets(secret, encoding.max_frame, self._guard)
        self._listener = address and Listener(
            sockets.context, address, secret, self._admits, encoding.max_frame, self._guard
        )
        for each in (wake, *(self._listener.sockets if self._listener else ())):
            sockets.poller.register(each, zmq.POLLIN)

    def know(self, contacts: Mapping[int, Contact]) -> None:
        """Admit and revoke keys, and follow those who have moved."""
        self._contacts = contacts
        self._member_of = {contact.key: node for node, contact in contacts.items() if node != self._me}
        self._guard.members = sum(contact.is_member for contact in contacts.values())
        for peer in self._routes.keys() & contacts.keys():
            self._routes[peer].locate(contacts[peer])

    def _admits(self, public_key: bytes) -> bool:
        peer = self._member_of.get(public_key)
        return self._door is not None or (peer is not None and self._contacts[peer].is_member)

    def _route(self, peer: int) -> Route:
        if peer not in self._routes:
            self._routes[peer] = Route(self._me, peer, self._sockets, self._outputs)
            if peer in self._contacts:
                self._routes[peer].locate(self._contacts[peer])
        return self._routes[peer]

    def dial(self, peer: int) -> None:
        self._route(peer).want(self._fresh_for)

    def hang_up(self, peer: int) -> None:
        self._stop_holding(peer)
        self._route(peer).give_up()

    def send(self, peer: int, message: Message) -> None:
        """Never blocks. What cannot be sent is lost, and the protocol makes up for it."""
        route = self._route(peer)
        if route.main and self._uplink:
            now, frames = time.monotonic(), self._encoding.encode(self._me, message)
            if isinstance(message, Status | Churned) and self._uplink.is_sending(peer, now):
                self._send_now(route.main, Pulse())  # so that a slow link does not look like a crash
            self.sent += (size := sum(map(len, frames)))
            self._uplink.put(peer, (route.main, frames), size, now)
        else:
            self._send_now(route.main, message)
        if isinstance(message, Status):
            self._send_now(route.pulses, Pulse())

    def _send_now(self, connection: Connection | None, message: Message) -> None:
        if connection and connection.send(frames := self._encoding.encode(self._me, message)):
            self.sent += sum(map(len, frames))

    def _pass_on(self, peer: int, connection: Connection, frames: list[Payload]) -> None:
        """What the uplink held for a connection is lost with it."""
        if connection == self._routes[peer].main:
            connection.send(frames)

    def _stop_holding(self, peer: int) -> None:
        for held in self._uplink.take(peer) if self._uplink else ():
            self._pass_on(peer, *held)

    def poll(self, seconds: float) -> Iterator[Output]:
        for host, ip in self._sockets.resolver.found():
            for peer, route in self._routes.items():
                if (contact := self._contacts.get(peer)) and contact.address and contact.address.host == host:
                    route.seek(ip)
        for peer in self._sockets.retries_due():
            self._routes[peer].seek()
        if self._uplink:
            for peer, held in self._uplink.arrived(now := time.monotonic()):
                self._pass_on(peer, *held)
            seconds = min(seconds, self._uplink.next_arrival - now)
        wait = 0 if self._outputs else int(min(max(0, seconds), self._longest_wait) * 1000) + 1
        for ready, _ in self._sockets.poller.poll(wait):
            for _ in self._serve(ready):
                yield from self._take_outputs()
        if self._door:
            self._door.report_calls()
        self._guard.look()
        self._outputs.extend(self._guard.take_complaints())
        yield from self._take_outputs()

    def _take_outputs(self) -> Iterator[Output]:
        while self._outputs:
            yield self._outputs.popleft()

    def _serve(self, ready: zmq.Socket | int) -> Iterator[None]:
        """Yields after each piece of news, so that messages are handed on one at a time."""
        if isinstance(ready, int):
            os.read(ready, 4096)
        elif self._listener and ready in self._listener.sockets:
            for news in self._listener.serve(ready):
                if isinstance(news, Arrival):
                    self._called(news)
                elif isinstance(news, Closed):
                    self._caller_left(news.key)
                else:
                    self._outputs.append(news)
                yield
        elif dialler := self._sockets.diallers.get(ready):
            for step in dialler.serve(ready):
                if isinstance(step, Progress):
                    self._routes[dialler.peer].progressed(dialler, step)
                else:
                    self._arrived(dialler.peer, dialler, step)
                yield

    def _caller_left(self, key: Key) -> None:
        for route in self._routes.values():
            route.caller_left(key)
        if self._door:
            self._door.caller_left(key)

    def _called(self, arrival: Arrival) -> None:
        """One that is a member no more keeps its connection for the farewell, and gets no other."""
        caller, peer = arrival.caller, self._member_of.get(arrival.caller.public_key)
        if peer is not None and not (self._contacts[peer].is_member or caller == self._route(peer).main):
            peer = None
        self._guard.delivered(caller.key, peer, arrival.size)
        if peer is not None:
            self._arrived(peer, caller, arrival.frames)
            return
        try:
            self._visit(caller, control.decode([arrival.frames[0].buffer]))
        except WireError:
            self._guard.cut(caller.key)

    def _visit(self, caller: Caller, said: control.AnyControl | None) -> None:
        if self._door and self._door.is_in_turn(caller, said):
            self._outputs.extend(self._door.serve(caller, said))
        else:
            self._guard.cut(caller.key)

    def _arrived(self, peer: int, connection: Connection, received: list[zmq.Frame]) -> None:
        route, frames = self._route(peer), [frame.buffer for frame in received]
        route.heard_on(connection)
        try:
            if (said := control.decode(frames)) is None:
                self.received += sum(map(len, frames))
                message = self._encoding.decode(peer, frames)
                self._outputs.append(a.Received(peer, message, self._encoding.fault(message)))
            elif isinstance(said, control.AtTheDoor) and isinstance(connection, Caller):
                self._visit(connection, said)
            elif isinstance(said, control.Refusal) and isinstance(connection, Dialler) and self._door:
                if said.proof:  # the node checks it as it does any news
                    self._outputs.append(a.Received(peer, News(entries=said.proof)))
                route.refused(connection, None if said.for_good else self._door.desk.introduction())
            else:
                route.follow(connection, said)
        except WireError as error:
            self._outputs.append(e.Dropped(sender=peer, reason=str(error)))

    def close(self) -> None:
        for peer, route in self._routes.items():
            self._stop_holding(peer)
            route.give_up(LAST_WORDS)
        if self._listener:
            self._listener.close(LAST_WORDS)
        self._sockets.context.term()
