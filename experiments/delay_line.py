"""A switch that holds every Ethernet frame for a while, since many kernels lack the `netem` queue.

`python delay_line.py SECONDS INTERFACE...` prints a line once it is forwarding.
"""

import select
import socket
import sys
import time
from collections import deque

# From Linux's headers. With `VNET_HDR`, a frame comes with its checksum and segmentation still to do.
SOL_PACKET, IGNORE_OUTGOING, VNET_HDR, RCVBUFFORCE = 263, 23, 15, 33
DESTINATION, SOURCE = slice(10, 16), slice(16, 22)  # after that option's header


def port_on(interface: str) -> socket.socket:
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    for option in (IGNORE_OUTGOING, VNET_HDR):
        port.setsockopt(SOL_PACKET, option, 1)
    port.setsockopt(socket.SOL_SOCKET, RCVBUFFORCE, 2**24)
    port.bind((interface, socket.ETH_P_ALL))
    return port


def forward(delay: float, ports: list[socket.socket]) -> None:
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    port_of: dict[bytes, socket.socket] = {}
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        for port in select.select(ports, [], [], wait)[0]:
            frame = port.recv(2**17)
            port_of[frame[SOURCE]] = port
            held.append((time.monotonic() + delay, port, frame))
        while held and held[0][0] <= time.monotonic():
            _, came_by, frame = held.popleft()
            for port in [known] if (known := port_of.get(frame[DESTINATION])) else set(ports) - {came_by}:
                port.send(frame)


if __name__ == "__main__":
    opened = [port_on(interface) for interface in sys.argv[2:]]
    print("forwarding", flush=True)
    forward(float(sys.argv[1]), opened)
