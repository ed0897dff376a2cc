"""Hosts for tests: network namespaces on one bridge, which reach each other and nothing else."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess

import pytest

# Each process gets the network's own /etc/hosts, and asks no name server.
_ENTER = (
    'mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && exec "$@"'
)


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Network:
    def __init__(self, folder):
        self._folder = folder
        self._stem = f"remnant-{secrets.token_hex(3)}"
        self._made = []
        folder.mkdir()
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")

    def _space(self, host):
        return f"{self._stem}-{host}"

    def _add(self, host):
        _ip("netns", "add", self._space(host))
        self._made.append(self._space(host))
        _ip("-n", self._space(host), "link", "set", "lo", "up")
        return ["-n", self._space(host)]

    def build(self, hosts):
        switch = self._add("switch")
        _ip(*switch, "link", "add", "bridge0", "up", "type", "bridge")
        for host in range(hosts):
            inside = self._add(host)
            _ip(*switch, "link", "add", f"port{host}", "type", "veth", "peer", "eth0", "netns", inside[1])
            _ip(*switch, "link", "set", f"port{host}", "master", "bridge0", "up")
            _ip(*inside, "link", "set", "eth0", "up")
            self.add_address(host, self.address(host))

    @staticmethod
    def address(host):
        return f"10.77.0.{host + 1}"

    def add_address(self, host, address):
        _ip("-n", self._space(host), "address", "add", f"{address}/24", "dev", "eth0")

    def add_name(self, name, address):
        with open(self._folder / "hosts", "a") as file:
            file.write(f"{address} {name}\n")

    def command(self, host, *arguments):
        """`ip netns exec` gives it mounts of its own."""
        enter = ["ip", "netns", "exec", self._space(host), "sh", "-c", _ENTER, self._folder]
        return [*map(str, enter), *map(str, arguments)]

    def nft(self, host, rules):
        command = self.command(host, "nft", "-f", "-")
        return subprocess.run(command, input=rules, check=True, capture_output=True, text=True).stdout

    def close(self):
        for space in self._made:
            inside = subprocess.run(["ip", "netns", "pids", space], capture_output=True, text=True)
            for pid in inside.stdout.split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            _ip("netns", "delete", space)


@pytest.fixture
def network(tmp_path):
    """Three hosts. Whatever still runs on them at the end is killed."""
    if os.geteuid() or not (shutil.which("ip") and shutil.which("nft")):
        pytest.skip("needs root, iproute2 and nftables")
    hosts = Network(tmp_path / "network")
    try:
        try:
            hosts.build(3)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make network namespaces: {error.stderr.decode().strip()}")
        yield hosts
    finally:
        hosts.close()
