"""Joins, leaves, removals, kills and partitions in a real group, each member in its own network namespace.

`python -m experiments.group_chaos` needs root. A seed fixes which fault hits whom, but not when it lands.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import networkx

from experiments.group import Group, Member, write_digits
from experiments.namespaces import Network, network_of
from launcher import api
from peer.runtime.formats import read_set
from protocol.record import events as e

SILENCE = 3.0
FEWEST, MOST = 4, 7  # members at one time
FAULTS = ("join", "leave", "forget", "remove", "kill", "interrupt", "new data", "partition")


class Chaos:
    def __init__(self, group: Group, network: Network, seed: int, options: list[str]) -> None:
        self._group, self._network = group, network
        self._draws = random.Random(seed)
        self._on_bridge: dict[Member, int] = {}  # its own host, or its router
        self._down: list[Member] = []  # they come back after the next fault, which they thus miss
        self._split = False
        self.present: list[Member] = []
        self.gone: dict[Member, str] = {}
        self.forgotten: set[Member] = set()
        self.tally: Counter[str] = Counter()
        settings = ("--set", "network.pace=0.2", "--set", f"network.silence={SILENCE}")
        founder = self._new_member(listens=True)
        self.present.append(group.found(founder, self._classes(), "--rounds", 100_000, *settings, *options))
        while len(self.present) < FEWEST:
            self._join()

    def _classes(self) -> list[int]:
        return self._draws.sample(range(10), 3)

    def _new_member(self, listens: bool) -> Member:
        host, outer = (
            ((bridged := self._network.add_host()), bridged)
            if listens
            else self._network.add_host_behind_nat()
        )
        member = self._group.member(f"m{len(self._group.members)}", listens, host)
        self._on_bridge[member] = outer
        return member

    def _up(self) -> list[Member]:
        return [member for member in self.present if member not in self._down]

    def _join(self) -> None:
        inviter = self._draws.choice([member for member in self._up() if member.listen])
        newcomer = self._new_member(
            sum(bool(each.listen) for each in self.present) < 3 or self._draws.random() < 0.3
        )
        self.present.append(newcomer.join(inviter.invite(newcomer.name), self._classes()).until_it_mixes(2))

    def _victim(self) -> Member:
        """One that can be reached always stays up, or those behind NAT would have nobody."""
        reachable = [member for member in self._up() if member.listen]
        return self._draws.choice([member for member in self._up() if [member] != reachable])

    def strike(self, fault: str) -> None:
        was_down, was_split = list(self._down), self._split
        departs = fault in ("leave", "forget", "remove")
        if was_split and (departs or fault in ("join", "partition")) and fault != "remove":
            self._heal()  # a leaver that is cut off from everyone would wait, and a newcomer finds no door
            was_split = False
        if departs and len(self.present) <= FEWEST:
            fault = "join" if not was_split else "kill"
        elif fault == "join" and len(self.present) >= MOST:
            fault = "leave"
        self._apply(fault, self._victim())
        self.tally[fault] += 1
        time.sleep(self._draws.uniform(0, 2))
        if was_split:
            self._heal()
        for member in was_down:
            self._down.remove(member)
            member.start()
        sign = e.Ready if self._split else e.RoundClosed  # one that is cut off waits for its neighbours
        for member in was_down:
            member.until(partial(member.events, sign, member.started))

    def _apply(self, fault: str, victim: Member) -> None:
        match fault:
            case "join":
                self._join()
            case "leave" | "forget":
                victim.run("leave", victim.home, *["--forget"] * (fault == "forget"))
                victim.ends_with(0)
                self._depart(victim, "left")
                self.forgotten |= {victim} if fault == "forget" else set()
            case "remove":
                remover = self._draws.choice([member for member in self._up() if member is not victim])
                remover.run("remove", remover.home, victim.name)
                self._depart(victim, "removed")
            case "partition":
                side = self._draws.sample(self.present, len(self.present) // 2)
                self._network.split([self._on_bridge[member] for member in side])
                self._split = True
                time.sleep(2 * SILENCE)
            case "kill":
                victim.kill()
                victim.ends_with(1)
                self._down.append(victim)
            case _:
                victim.interrupt()
                self._down.append(victim)
                if fault == "new data":
                    write_digits(victim.data, self._classes())

    def _depart(self, member: Member, state: str) -> None:
        self.present.remove(member)
        self.gone[member] = state

    def _heal(self) -> None:
        self._network.heal()
        self._split = False

    def settle(self) -> None:
        """Wait until all know the same members, hold the same sets, and mix as one network."""
        if self._split:
            self._heal()
        for member in self._down:
            member.start()
        states = {each.name: self.gone.get(each, "present") for each in self._group.members}
        editions = {
            each.id: _edition(each, each.id) for each in self._group.members if each not in self.forgotten
        }

        def agrees(member: Member) -> bool:
            newest = {each.id: _edition(each, each.id) for each in self.present}
            held = {origin: _edition(member, origin) for origin in member.sets}
            knows = api.status(member.home).members == states | {member.name: "running"}
            return knows and held == editions | newest

        for member in self.present:
            member.until_it_mixes(3).until(partial(agrees, member))
        self.present[0].until(self._is_one_network)
        for member in (member for member, state in self.gone.items() if state == "removed"):
            assert member.process and member.process.wait(60) in (1, 2), f"{member.name} has not stopped"
        self.present[0].run("stop", self.present[0].home)
        for member in self.present:
            member.ends_with(130)
        assert len({member.events(e.End)[-1].round for member in self.present}) == 1, "no common round"
        for kind in (e.Lost, e.Back, e.Jumped, e.Linked, e.Error):
            self.tally[kind.kind()] = sum(len(member.events(kind)) for member in self._group.members)
        assert not self.tally["error"]

    def _is_one_network(self) -> bool:
        merged = {
            member.id: [other for each in member.events(e.RoundClosed)[-5:] for other in each.merged]
            for member in self.present
        }
        graph = networkx.Graph(merged)
        return set(graph) == set(merged) and bool(networkx.is_connected(graph))


def _edition(holder: Member, origin: int) -> int | None:
    """Of the set that it uses."""
    path = holder.peer.sets / f"{origin}.npz"
    return read_set(path)[0].edition if path.exists() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--method", default="relay")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="remnant-chaos-")).resolve()
    print(f"the bundles are in {folder}", flush=True)
    options = ["--method", arguments.method, "--model", "linear", "--epsilon", "none", "--eval-every", "0"]
    faults = [FAULTS[turn % len(FAULTS)] for turn in range(arguments.faults)]
    random.Random(arguments.seed).shuffle(faults)
    with network_of(0, folder / "network") as network, Group(folder, network) as group:
        chaos = Chaos(group, network, arguments.seed, [*options, "--set", "synthetic.iterations=0"])
        for fault in faults:
            chaos.strike(fault)
            print(dict(chaos.tally), flush=True)
        chaos.settle()
    print(f"{len(chaos.present)} of {len(group.members)} members are there, and agree:", dict(chaos.tally))


if __name__ == "__main__":
    main()
