"""TCP ports for the peers of one machine."""

import random
import socket

from protocol.errors import InputError

PORTS = range(15_000, 32_000)  # below the ephemeral range, where a retried connection could meet itself


def reserve_ports(count: int) -> list[socket.socket]:
    """Bound but not listening: no other run can take such a port, while its own peer can.

    The holder binds all interfaces and the peer only the loopback. macOS allows that pair, but not two binds
    of one address without SO_REUSEPORT, which ZeroMQ does not set.
    """
    held: list[socket.socket] = []
    for port in random.SystemRandom().sample(PORTS, len(PORTS)):
        holder = socket.socket()
        try:
            holder.bind(("0.0.0.0", port))
        except OSError:
            holder.close()
            continue
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.append(holder)
        if len(held) == count:
            return held
    raise InputError(f"there are not {count} free ports between {PORTS.start} and {PORTS.stop}")
