"""Hosts for experiments and tests: network namespaces on one bridge, which reach only each other.

They need root, iproute2 and nftables.
"""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Each process gets the network's own /etc/hosts, and asks no name server.
_ENTER = (
    'mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && exec "$@"'
)
_NAT = """table ip nat {
    chain out { type nat hook postrouting priority 100; oifname eth0 counter masquerade; }
    chain in { type filter hook input priority 0; iifname eth0 drop; }
}"""

Host = int | str  # one on the bridge by its number, or one behind a router by its name


class UnavailableError(OSError):
    """This machine cannot make network namespaces."""


def _ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Network:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._stem = f"remnant-{secrets.token_hex(3)}"
        self._made: list[str] = []
        self._hosts = 0
        folder.mkdir()
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")

    def _space(self, host: Host) -> str:
        return f"{self._stem}-{host}"

    def _in(self, host: Host, words: str) -> None:
        _ip("-n", self._space(host), *words.split())

    def _add(self, host: Host) -> None:
        _ip("netns", "add", self._space(host))
        self._made.append(self._space(host))
        self._in(host, "link set lo up")

    def add_host(self) -> int:
        if not (host := self._hosts):
            self._add("switch")
            self._in("switch", "link add bridge0 up type bridge")
        self._hosts += 1
        self._add(host)
        self._in("switch", f"link add port{host} type veth peer eth0 netns {self._space(host)}")
        self._in("switch", f"link set port{host} master bridge0 up")
        self._in(host, "link set eth0 up")
        self.add_address(host, self.address(host))
        return host

    def add_host_behind_nat(self) -> tuple[str, int]:
        """It, and its router on the bridge, which lets in nothing but answers."""
        router = self.add_host()
        self._add(host := f"behind{router}")
        self._in(router, f"link add lan up type veth peer eth0 netns {self._space(host)}")
        self._in(router, "address add 192.168.1.1/24 dev lan")
        for words in (
            "link set eth0 up",
            "address add 192.168.1.2/24 dev eth0",
            "route add default via 192.168.1.1",
        ):
            self._in(host, words)
        subprocess.run(self.command(router, "sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward"), check=True)
        self.nft(router, _NAT)
        return host, router

    @staticmethod
    def address(host: int) -> str:
        return f"10.77.0.{host + 1}"

    def add_address(self, host: int, address: str) -> None:
        self._in(host, f"address add {address}/24 dev eth0")

    def move(self, host: int, address: str) -> None:
        """Give it this address in place of any other."""
        self._in(host, "-4 address flush dev eth0")
        self.add_address(host, address)

    def split(self, hosts: list[int]) -> None:
        """Until `heal`, these reach only each other."""
        self._in("switch", "link add bridge1 up type bridge")
        for host in hosts:
            self._in("switch", f"link set port{host} master bridge1")

    def heal(self) -> None:
        self._in("switch", "link delete bridge1")
        for host in range(self._hosts):
            self._in("switch", f"link set port{host} master bridge0")

    def shape(self, megabits: float, latency: float) -> None:
        """Limit each host's uplink, and replace the bridge by a switch that delays every frame."""
        ports = [f"port{host}" for host in range(self._hosts)]
        limit = f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 16kb latency 200ms"
        for host, port in enumerate(ports):
            subprocess.run(self.command(host, *limit.split()), check=True)
            self._in("switch", f"link set {port} nomaster")
        line = self.command(
            "switch", sys.executable, Path(__file__).with_name("delay_line.py"), latency, *ports
        )
        self._delay_line = subprocess.Popen(line, stdout=subprocess.PIPE)
        assert self._delay_line.stdout and self._delay_line.stdout.readline(), "the delay line did not start"

    def add_name(self, name: str, address: str) -> None:
        with open(self._folder / "hosts", "a") as file:
            file.write(f"{address} {name}\n")

    def command(self, host: Host, *arguments: object) -> list[str]:
        """`ip netns exec` gives it mounts of its own."""
        enter = ["ip", "netns", "exec", self._space(host), "sh", "-c", _ENTER, self._folder]
        return [*map(str, enter), *map(str, arguments)]

    def nft(self, host: Host, rules: str) -> str:
        command = self.command(host, "nft", "-f", "-")
        return subprocess.run(command, input=rules, check=True, capture_output=True, text=True).stdout

    def close(self) -> None:
        for space in self._made:
            inside = subprocess.run(["ip", "netns", "pids", space], capture_output=True, text=True)
            for pid in inside.stdout.split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            _ip("netns", "delete", space)


@contextlib.contextmanager
def network_of(hosts: int, folder: Path) -> Iterator[Network]:
    """Whatever still runs on its hosts at the end is killed."""
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nft")):
        raise UnavailableError("network namespaces need root, iproute2 and nftables")
    network = Network(folder)
    try:
        try:
            for _ in range(hosts):
                network.add_host()
        except subprocess.CalledProcessError as error:
            raise UnavailableError(
                f"cannot make network namespaces: {error.stderr.decode().strip()}"
            ) from None
        yield network
    finally:
        network.close()
