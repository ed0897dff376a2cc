"""The other side of a member's door: a machine that knocks, fetches files, and asks to be dialled back."""

import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Iterator, Sequence

import zmq
from zmq.utils.monitor import recv_monitor_message

from peer.net import control
from peer.net.connections import endpoint, listening_on
from peer.net.dialler import curve_client
from peer.net.door import CALL_BACK_SECONDS, CALL_BACK_WORD, PIECE
from peer.net.reach import Attempt
from protocol.config.spec import Address
from protocol.errors import WireError

HANDSHAKE_PATIENCE = 5.0  # seconds
ANSWER_PATIENCE = 30.0
_SETTLED = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


class Visitor:
    def __init__(self, context: zmq.Context, secret: bytes, attempt: Attempt) -> None:
        self.attempt = attempt
        self._dealer = curve_client(context, PIECE, secret, attempt.key)
        self._monitor = self._dealer.get_monitor_socket(_SETTLED)
        self._dealer.ipv6 = ":" in attempt.ip
        self._dealer.connect(endpoint(attempt.ip, attempt.address.port))

    def has_met(self, deadline: float) -> bool:
        """Whether what listens there has proved the member's key."""
        if not self._monitor.poll(max(0, int((deadline - time.monotonic()) * 1000))):
            return False
        return recv_monitor_message(self._monitor)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED

    def _ask[C: control.Control](
        self, question: control.Control, *expected: type[C]
    ) -> tuple[C, list[bytes]]:
        self._dealer.send_multipart(control.encode(question))
        poller = zmq.Poller()
        poller.register(self._dealer, zmq.POLLIN)
        poller.register(self._monitor, zmq.POLLIN)
        if self._dealer not in dict(poller.poll(int(ANSWER_PATIENCE * 1000))):
            raise ConnectionError(f"{self.attempt} stopped answering")
        frames = self._dealer.recv_multipart()
        with contextlib.suppress(WireError):
            if isinstance(answer := control.decode(frames), expected):
                return answer, frames[1:]
        raise ConnectionError(f"{self.attempt} gave an answer that cannot be read")

    def knock(self, request: bytes, only_looking: bool) -> control.Accepted | control.Refusal:
        answer = self._ask(control.Knock(request, only_looking), control.Accepted, control.Refusal)[0]
        assert isinstance(answer, control.Accepted | control.Refusal)
        return answer

    def fetch(self, name: str, size: int) -> Iterator[bytes]:
        for offset in range(0, size, PIECE):
            piece = b"".join(self._ask(control.Fetch(name, offset), control.Piece)[1])
            if len(piece) != min(PIECE, size - offset):
                raise ConnectionError(f"{self.attempt} sent a piece of {name} of the wrong size")
            yield piece

    def is_called_back(self, address: Address) -> bool:
        """Whether the member reaches this machine at `address`."""
        secret = secrets.token_bytes(16)
        with listen_at(address) as server:
            threading.Thread(target=_answer_calls, args=(server, secret), daemon=True).start()
            try:
                question = control.CallBack(address.host, address.port, secret)
                return self._ask(question, control.CalledBack)[0].reached
            finally:
                server.shutdown(socket.SHUT_RDWR)


def listen_at(address: Address) -> socket.socket:
    host, port = listening_on(address)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise OSError(f"cannot listen on {endpoint(host, port)}: {error.strerror}") from None


def _answer_calls(server: socket.socket, secret: bytes) -> None:
    """Neighbours that wait for this member may call too. They get nothing, and try again."""
    with contextlib.suppress(OSError):
        while True:
            line, _ = server.accept()
            with line, contextlib.suppress(OSError):
                line.settimeout(CALL_BACK_SECONDS / 4)
                if line.recv(len(CALL_BACK_WORD)) == CALL_BACK_WORD:
                    line.sendall(secret)


@contextlib.contextmanager
def visiting(secret: bytes, attempts: Sequence[Attempt]) -> Iterator[list[Visitor]]:
    """A connection to each member whose port is open. An attempt that finds another key there says so."""
    context = zmq.Context()
    try:
        visitors = [Visitor(context, secret, attempt) for attempt in attempts if attempt.outcome == "open"]
        deadline = time.monotonic() + HANDSHAKE_PATIENCE
        for visitor in visitors:
            if not visitor.has_met(deadline):
                visitor.attempt.outcome = "other key"
        yield [visitor for visitor in visitors if visitor.attempt.outcome == "open"]
    finally:
        context.destroy(linger=0)
