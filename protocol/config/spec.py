"""The resolved run (`run.json`)."""

import ipaddress
import json
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from protocol.config.churn import Schedule
from protocol.config.encoders import encoder_fault
from protocol.config.settings import Settings
from protocol.config.strict import Strict
from protocol.errors import InputError

FORMAT = 4  # of the run folder, and of everything stored in it
MAX_MEMBERS = 1000  # of an open run, at one time
MAX_MEMBERS_EVER = 4096


def ip_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a host name."""
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Address(Strict):
    """Where others reach a peer, and where it listens if that differs."""

    host: str = "127.0.0.1"
    port: int = Field(ge=1, le=65_535)
    bind: str | None = None
    bind_port: int | None = Field(default=None, ge=1, le=65_535)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return (ip := ip_of(self.host)) is not None and ip.is_loopback and self.bind is None


class RunSpec(Settings):
    version: int = FORMAT
    id: str = Field(max_length=64)
    topology: str
    nodes: int = Field(ge=1)
    names: tuple[str, ...] | None = None
    edges: tuple[tuple[int, int], ...]
    churn: Schedule = Schedule()
    addresses: tuple[Address, ...] = ()  # one a member, the aggregator last
    warnings: tuple[tuple[str, str], ...] = ()  # the kind and text of each that planning gave
    open: bool = False  # members may be invited, leave by command and be removed
    dial_out: tuple[int, ...] = ()  # the founders that nobody can dial
    quorum: int = Field(default=0, ge=0, le=MAX_MEMBERS)  # round 0 begins when so many members are there

    def to_json(self) -> str:
        """One key a line, with long lists kept on theirs."""
        lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in self.model_dump().items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @model_validator(mode="after")
    def _members_exist(self) -> Self:
        for edge in self.edges:
            if edge[0] == edge[1] or not all(0 <= end < self.members for end in edge):
                raise ValueError(f"edge {list(edge)} does not join two of the {self.members} members")
        if self.addresses and len(self.addresses) != self.members:
            raise ValueError(f"{len(self.addresses)} addresses for {self.members} members")
        if self.synthetic.source == "real" and self.spans_machines:
            raise ValueError("synthetic.source=real shares raw samples, so it runs on one machine only")
        for straggler in self.network.stragglers:
            if not any(self._answers_to(node, straggler) for node in range(self.members)):
                raise ValueError(f"network.stragglers: this run has no member {straggler!r}")
        if fault := encoder_fault(self):
            raise ValueError(fault)
        return self

    @model_validator(mode="after")
    def _can_be_open(self) -> Self:
        if not self.open and (self.dial_out or self.quorum > self.members):
            raise ValueError("only an open run has members that dial out, or a quorum above its founders")
        if self.open and self.members > MAX_MEMBERS:
            raise ValueError(f"an open run has at most {MAX_MEMBERS:,} members, not {self.members:,}")
        if not all(0 <= node < self.members for node in self.dial_out):
            raise ValueError(f"dial_out names others than the {self.members} members")
        for a, b in self.edges if self.dial_out else ():
            if not self.can_link(a, b):
                raise ValueError(f"{self.name(a)} and {self.name(b)} only dial out, so they cannot be linked")
        return self

    @cached_property
    def lasting_id(self) -> str:
        """The id without the digest of the run's terms, which changes when the run is given more rounds."""
        return self.id.partition(".")[0]

    @cached_property
    def hub(self) -> int | None:
        """The aggregator's id. It is a member, but not one of the `nodes`."""
        return self.nodes if self.exchange.strategy == "federated" else None

    @cached_property
    def members(self) -> int:
        return self.nodes + (self.hub is not None)

    @cached_property
    def neighbours(self) -> tuple[frozenset[int], ...]:
        found: list[set[int]] = [set() for _ in range(self.members)]
        for a, b in self.edges:
            found[a].add(b)
            found[b].add(a)
        return tuple(map(frozenset, found))

    def planned_neighbours(self, node: int) -> frozenset[int]:
        """An invited member has none."""
        return frozenset() if self.is_invited(node) else self.neighbours[node]

    def can_link(self, a: int, b: int) -> bool:
        """A link needs one end that can be dialled."""
        return a not in self.dial_out or b not in self.dial_out

    def is_invited(self, node: int) -> bool:
        return node >= self.members

    def is_late(self, node: int) -> bool:
        return self.is_invited(node) or self.first_round(node) > 0

    @cached_property
    def joins(self) -> dict[int, int]:
        return self.churn.joins()

    def hops_to_furthest(self, node: int) -> int:
        hops, seen, rim = 0, {node}, {node}
        while rim := {other for near in rim for other in self.planned_neighbours(near)} - seen:
            hops += 1
            seen |= rim
        return hops

    def first_round(self, node: int) -> int:
        """A late member starts one round early, in which it only takes its neighbours' models."""
        return max(0, self.joins.get(node, 0) - 1)

    def set_due(self, node: int) -> int:
        """The round from which a member's set is trained on. By then it has gone as far as it will."""
        if not self.first_round(node):
            return 0
        return self.joins[node] + (0 if self.trades_statistics else self.synthetic.hops)

    def edition_due(self, round: int) -> int:
        """The same for a new edition that is made in `round`."""
        return round + 1 + (0 if self.trades_statistics else self.synthetic.hops)

    @cached_property
    def longest_short_pause(self) -> int | None:
        """After so many rounds of a pause, a member counts as gone. Up to format 2 it never did."""
        return self.exchange.catch_up if self.version > 2 else None

    @cached_property
    def spans_machines(self) -> bool:
        return not all(address.is_loopback for address in self.addresses)

    @property
    def startup_patience(self) -> float:
        return self.network.startup or (3600 if self.spans_machines else 9 + self.members / 8)

    @property
    def is_guarded(self) -> bool:
        """Whether peers limit what a neighbour can claim. Runs up to format 2 go on as they began."""
        return self.open or (self.spans_machines and self.version > 2)

    @property
    def patience(self) -> float | None:
        return self.network.patience or (600 if self.is_guarded else None)

    def slowdown(self, node: int) -> float:
        is_slow = any(self._answers_to(node, straggler) for straggler in self.network.stragglers)
        return self.network.slowdown if is_slow else 1

    def _answers_to(self, node: int, text: str) -> bool:
        return text in (self.name(node), str(node))

    def chosen(self, members: list[int] | None) -> list[int]:
        """The members that a host is asked to run, in order; by default, all."""
        nodes = members or list(range(self.members))
        if not 0 <= nodes[0] <= nodes[-1] < self.members:
            raise InputError(f"--peers: this run has members 0 to {self.members - 1}")
        return nodes

    def name(self, node: int) -> str:
        if node == self.hub:
            return "aggregator"
        return self.names[node] if self.names and not self.is_invited(node) else str(node)
