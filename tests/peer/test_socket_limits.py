"""No connection, incoming or outgoing, can make a peer hold more than its bound. All on loopback."""

import contextlib
import select
import socket
import time

import psutil
import pytest
import running
import zmq
from mock_peer import mocked, model

from peer.net.connections import most_held
from peer.net.guard import HANDSHAKE_BYTES, MAX_MEMBER_CONNECTIONS, Guard, Key
from protocol.wire import messages as m

MIB = 2**20
CURVE_GREETING = b"\xff\0\0\0\0\0\0\0\1\x7f\3\1CURVE".ljust(64, b"\0")


def command_of(size):
    """The beginning of a handshake's frame."""
    return CURVE_GREETING + b"\6" + size.to_bytes(8, "big")


def is_closed(raw):
    with contextlib.suppress(ConnectionError):
        while select.select([raw], [], [], 0)[0]:
            if not raw.recv(4096):
                return True
        return False
    return True


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    with mocked(tmp_path_factory.mktemp("limits") / "run", "dpsgd", 100) as mock:
        mock.address = ("127.0.0.1", mock.spec.addresses[0].port)
        mock.process = psutil.Process(running.pid(mock.out, 0))
        yield mock


@pytest.fixture
def mock(peer):
    """After each test, the rounds must go on."""
    mock = peer
    yield mock
    round = len(mock.events("round"))
    mock.send(model(round))
    assert mock.wait_for("round", round + 1)[round]["merged"] == [1]


def wait_for_reason(mock, kind, reason):
    running.wait_for(lambda: any(reason in event["reason"] for event in mock.events(kind)))


def test_a_message_without_end_is_cut_off(mock):
    push = mock.call()
    cut_off = push.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    push.send_multipart(mock.codec.encode(1, m.Pulse()))
    push.send_multipart([zmq.Frame(bytes(mock.codec.max_frame))] * 8192, copy=False)  # 2 GiB
    assert cut_off.poll(100_000)
    push.close(linger=0)
    wait_for_reason(mock, "dropped", "a message without end")
    assert not any("frames" in event["reason"] for event in mock.events("dropped"))  # it never came whole


def test_an_honest_connection_may_carry_any_amount_and_wait_for_a_frozen_peer(mock):
    before, large = len(mock.events("dropped")), [b"junk", bytes(mock.codec.max_frame)]
    count = 8 * most_held(mock.codec.max_frame) // mock.codec.max_frame
    mock.process.suspend()
    mock.send(*[large] * count, *[mock.codec.encode(1, m.Pulse())] * 2000)
    time.sleep(0.2)
    mock.process.resume()
    assert all("msgpack" in event["reason"] for event in mock.wait_for("dropped", before + count)[before:])


def test_a_stranger_may_send_no_more_than_a_handshake(mock):
    with socket.create_connection(mock.address) as raw:
        raw.sendall(command_of(mock.codec.max_frame) + bytes(2 * HANDSHAKE_BYTES))
        wait_for_reason(mock, "refused", "more than a handshake")
        running.wait_for(lambda: is_closed(raw))


def test_of_many_connections_only_the_latest_stay(mock):
    for _ in range(MAX_MEMBER_CONNECTIONS + 1):
        mock.dial(mock.keys(2)).send_multipart([b"junk"])
    wait_for_reason(mock, "dropped", "too many connections")
    with contextlib.ExitStack() as stack:
        strangers = [stack.enter_context(socket.create_connection(mock.address)) for _ in range(300)]
        running.wait_for(lambda: all(map(is_closed, strangers[:230])), seconds=20)  # ZeroMQ would take 30
        assert not is_closed(strangers[-1])
        mock.push = mock.call()  # a member still gets in


def test_whoever_listens_at_a_neighbours_port_cannot_send_a_large_frame(mock):
    mock.stop_listening()
    address = ("127.0.0.1", mock.spec.addresses[1].port)

    def listen():
        with contextlib.suppress(OSError):
            return socket.create_server(address)

    with running.wait_for(listen) as server, server.accept()[0] as raw, pytest.raises(ConnectionError):
        raw.sendall(command_of(400 * MIB))
        for _ in range(64):
            raw.sendall(bytes(MIB))


@pytest.mark.parametrize(
    ("dialled", "sizes", "open_after"),
    [
        (True, [HANDSHAKE_BYTES, HANDSHAKE_BYTES + 1], [True, False]),
        (False, [6000] * 3, [False, False, True]),
    ],
)
def test_the_guard_bounds_handshakes_and_the_sum_of_a_members(dialled, sizes, open_after):
    """On bare sockets: ZeroMQ itself will not stop in the middle of a message."""
    guard, far_ends = Guard(members=2, most_held=10_000), []
    with socket.create_server(("127.0.0.1", 0)) as server, contextlib.ExitStack() as stack:
        for size in sizes:
            ends = socket.create_connection(server.getsockname()), server.accept()[0]
            near, far = map(stack.enter_context, ends if dialled else ends[::-1])
            far.sendall(bytes(size))
            near.recv(size, socket.MSG_WAITALL)
            guard.opened(key := Key(near.fileno(), server.getsockname()[1], dialled))
            if not dialled:
                guard.proved(key, 1)
            far_ends.append(far)
        guard.look()
        assert len(guard.take_complaints()) == open_after.count(False)
        running.wait_for(lambda: [not is_closed(far) for far in far_ends] == open_after)
