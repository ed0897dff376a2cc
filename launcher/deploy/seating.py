"""Which peers each machine runs, what they are called, and at which addresses."""

import itertools
from collections import Counter
from collections.abc import Sequence

from launcher.deploy.hosts_file import Machine
from launcher.deploy.stage import shares
from launcher.inputs.names import are_names, identity
from protocol.config.spec import Address, RunSpec, ip_of
from protocol.errors import InputError

FIRST_PORT = 7400  # member n takes this plus n, unless its machine names a port

Seats = dict[int, Address]


def seated(spec: RunSpec, machines: Sequence[Machine]) -> list[tuple[Machine, Seats]]:
    machines = _in_order_of(spec.names or (), machines)
    counts = _counts(machines, spec.nodes)
    counts[-1] += spec.hub is not None
    seats = spread(machines, counts, FIRST_PORT)
    _check_reach(machines)
    return list(zip(machines, seats, strict=True))


def peer_names(machines: Sequence[Machine], nodes: int) -> tuple[str, ...] | None:
    """Each peer is called as its machine is; several of one name are NAME-0, NAME-1 and so on.

    None where the file has only IP addresses, or names that are numbers and would hide the ids.
    """
    if all(not machine.name and ip_of(machine.host) for machine in machines):
        return None
    counts = zip(machines, _counts(machines, nodes), strict=True)
    stems = [
        " ".join((machine.name or machine.host).split()) for machine, count in counts for _ in range(count)
    ]
    total, so_far = Counter(map(identity, stems)), Counter[str]()
    names = []
    for stem in stems:
        key = identity(stem)
        names.append(f"{stem}-{so_far[key]}" if total[key] > 1 else stem)
        so_far[key] += 1
    return tuple(names) if not any(map(str.isdigit, total)) and are_names([*names, "aggregator"]) else None


def _counts(machines: Sequence[Machine], nodes: int) -> list[int]:
    if len(machines) > nodes:
        raise InputError(f"the hosts file has {len(machines)} machines, but the run only {nodes} peers")
    even = shares(nodes, len(machines))
    counts = [machine.peers or share for machine, share in zip(machines, even, strict=True)]
    if sum(counts) != nodes:
        raise InputError(f"the hosts file has {sum(counts)} peers, but the run has {nodes}")
    return counts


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
    own = list(map(identity, peer_names(machines, len(names)) or ())) if names else []
    places = {identity(name): node for node, name in enumerate(names)}
    if own and places.keys() == set(own):  # machines of several peers, in a graph of NAME-0, NAME-1 and so on
        firsts = itertools.accumulate(_counts(machines, len(names)), initial=0)
        order = [places[own[first]] for first in list(firsts)[:-1]]
        return [machines[index] for index in sorted(range(len(machines)), key=order.__getitem__)]
    return machines


def _check_reach(machines: Sequence[Machine]) -> None:
    machines = [machine for machine in machines if not machine.dials_out]
    local = [machine for machine in machines if (ip := ip_of(machine.host)) and ip.is_loopback]
    if len(local) < len(machines) and any(machine.bind is None for machine in local):
        raise InputError(
            f"the other machines cannot reach {local[0].host}; give the address at which they find it"
        )
