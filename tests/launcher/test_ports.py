"""A reserved port is kept from other runs, and is free for its own peer."""

import socket

import pytest
import zmq

from launcher.runs.ports import reserve_ports


def test_only_its_own_peer_can_take_a_reserved_port():
    (holder,) = reserve_ports(1)
    host, port = holder.getsockname()
    with holder, socket.socket() as other, zmq.Context() as context, context.socket(zmq.ROUTER) as peer:
        with pytest.raises(OSError, match="in use"):
            other.bind((host, port))
        peer.bind(f"tcp://127.0.0.1:{port}")
        assert host != "127.0.0.1"  # two binds of one address would need SO_REUSEPORT on macOS
