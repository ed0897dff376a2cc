"""A bundle for each machine of a hosts file, with only that machine's secret keys and shards."""

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from launcher.deploy.hosts_file import Machine
from launcher.deploy.stage import placed, shares, staged
from launcher.inputs.files import blame, parse_json, read_text
from launcher.plan.planning import Plan, plan
from protocol.config.presets import Tree, overlay
from protocol.config.spec import Address, ip_of
from protocol.config.strict import Strict
from protocol.errors import InputError
from protocol.record.bundle import Bundle

FIRST_PORT = 7400  # member n takes this plus n, unless its machine names a port

Seats = dict[int, Address]


class Manifest(Strict):
    """`machine.json`: whose bundle this is."""

    version: Literal[1] = 1
    peers: tuple[int, ...]
    private: bool

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        path = bundle.home / "machine.json"
        if not path.is_file():
            raise InputError(
                f"{bundle.home} is not a machine's bundle: `launcher hosts` puts those in machines/"
            )
        with blame(path):
            return cls.checked(parse_json(read_text(path)))


def plan_for(asked: Tree, machines: Sequence[Machine], private: bool) -> Plan:
    counted = sum(machine.peers or 0 for machine in machines)
    if counted and asked.get("nodes", counted) != counted:
        raise InputError(f"--nodes is {asked['nodes']}, but the hosts file has {counted} peers")
    if counted or private:
        asked = {"nodes": counted or len(machines), **asked}
    if private and isinstance(data := asked.get("data", {}), dict) and isinstance(asked["nodes"], int):
        if given := data.keys() & {"source", "partition", "folders"} - (
            {"source"} if "task" in asked else set()
        ):
            raise InputError(
                f"--private: each member names its own data when it joins; drop data.{min(given)}"
            )
        asked = overlay(asked, {"data": {"folders": ["private"] * min(max(asked["nodes"], 0), 100_000)}})
    return plan(asked)


def write(planned: Plan, machines: Sequence[Machine], out: Path, private: bool) -> dict[Path, Seats]:
    spec = planned.spec
    if len(machines) > spec.nodes:
        raise InputError(f"the hosts file has {len(machines)} machines, but the run only {spec.nodes} peers")
    machines = _in_order_of(spec.names or (), machines)
    even = shares(spec.nodes, len(machines))
    counts = [machine.peers or share for machine, share in zip(machines, even, strict=True)]
    if sum(counts) != spec.nodes:
        raise InputError(f"the hosts file has {sum(counts)} peers, but the run has {spec.nodes}")
    counts[-1] += spec.hub is not None
    seats = spread(machines, counts, FIRST_PORT)
    _check_reach(machines)
    planned = placed(planned, [address for seat in seats for address in seat.values()])
    bundles = dict(zip((out / "machines" / name for name in _names(machines)), seats, strict=True))
    with staged(planned, out, keys=not private, shards=not spec.data.folders) as whole:
        for home, seat in bundles.items():
            _fill(Bundle.at(home), whole, Manifest(peers=tuple(seat), private=private))
        for folder in (whole.keys, whole.secret_key(0).parent):
            shutil.rmtree(folder, ignore_errors=True)
    return bundles


def spread(machines: Sequence[Machine], counts: Sequence[int], first_port: int) -> list[Seats]:
    """Each machine's members, in the order of their ids, with their addresses."""
    seats: list[Seats] = []
    taken: set[tuple[str, int]] = set()
    for machine, count in zip(machines, counts, strict=True):
        first = len(taken)
        ip = ip_of(machine.host)
        bind = machine.bind or (machine.host if ip and ip.is_loopback else None)
        seats.append({})
        for offset in range(count):
            port = (machine.port or first_port + first) + offset
            if (machine.host, port) in taken:
                raise InputError(f"two peers would have port {port} of {machine.host}; give other ports")
            taken.add((machine.host, port))
            listens = machine.bind_port and machine.bind_port + offset
            address = {"host": machine.host, "port": port, "bind": bind, "bind_port": listens}
            seats[-1][first + offset] = Address.checked(address, machine.host)
    return seats


def _in_order_of(names: Sequence[str], machines: Sequence[Machine]) -> Sequence[Machine]:
    """Where the graph's nodes are called as the machines are, each node runs on its namesake."""
    wanted = [name.casefold() for name in names]
    for call in (lambda machine: (machine.name or "").casefold(), lambda machine: machine.host):
        if sorted(map(call, machines)) == sorted(wanted):
            called = {call(machine): machine for machine in machines}
            if len(called) == len(machines):
                return [called[name] for name in wanted]
    return machines


def _check_reach(machines: Sequence[Machine]) -> None:
    local = [machine for machine in machines if (ip := ip_of(machine.host)) and ip.is_loopback]
    if len(local) < len(machines) and any(machine.bind is None for machine in local):
        raise InputError(
            f"the other machines cannot reach {local[0].host}; give the address at which they find it"
        )


def _names(machines: Sequence[Machine]) -> list[str]:
    """Folder names that need no quoting, and that differ even where letter case does not count."""
    names = [re.sub(r"[^\w.-]+", "-", m.name or m.host)[:60].strip("-.") or "machine" for m in machines]
    if len({name.casefold() for name in names}) < len(names):
        return [f"{index}-{name}" for index, name in enumerate(names)]
    return names


def _fill(bundle: Bundle, whole: Bundle, manifest: Manifest) -> None:
    bundle.path.mkdir(parents=True)
    bundle.keys.mkdir()
    (bundle.home / "machine.json").write_text(manifest.model_dump_json() + "\n")
    shards = [whole.shards / str(name) for name in (*manifest.peers, "test")]
    arrays = [path for shard in shards for path in shard.glob("*")]
    files = [whole.spec, whole.initial, *whole.all_code, *whole.inherited.glob("*"), *whole.keys.glob("*")]
    for path in [*files, *map(whole.secret_key, manifest.peers), *arrays]:
        if path.exists():
            target = bundle.home / path.relative_to(whole.home)
            if path in arrays:
                bundle.shards.mkdir(mode=0o700, exist_ok=True)
            target.parent.mkdir(mode=0o700, exist_ok=True)
            if path in arrays:  # large, and never edited
                with contextlib.suppress(OSError):
                    os.link(path, target)
            if not target.exists():
                shutil.copy(path, target)
