"""An open run on the fake network, in which members join, leave, are removed, die, move and are partitioned.

Three founders grow to the given size by invitations. Then all those faults come at once, for half a minute.
At the end the directories must be equal, and the survivors one network of bounded degree.
Run `python -m experiments.group_churn --members 1000`.
"""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

import networkx as nx

from experiments.fake_group import FakeGroup
from protocol.config.presets import overlay, preset_of
from protocol.config.spec import RunSpec
from protocol.directory.overlay import most_neighbours
from protocol.node import actions as a
from protocol.record import events as e

FOUNDERS = 3
GROWTH, STORM = 20, 30  # seconds
ROUND = 1.5  # seconds of training
SHARES = {
    "join": 0.15,
    "leave": 0.1,
    "forget": 0.05,
    "remove": 0.05,
    "kill": 0.03,
    "restart": 0.03,
    "move": 0.03,
}
DIALLING_OUT = 0.4  # the share of invited members


class Churn(FakeGroup):
    def __init__(self, members: int, seed: int, method: str = "relay", rounds: int = 70) -> None:
        edges = [(node, (node + 1) % FOUNDERS) for node in range(FOUNDERS)]
        run = {"id": "churn", "topology": "ring", "nodes": FOUNDERS, "edges": edges, "seed": seed}
        super().__init__(
            RunSpec.checked(overlay(preset_of(method), run, {"train": {"rounds": rounds}})), seed
        )
        self.training_time = ROUND
        self.happened: Counter[str] = Counter()
        self.left: dict[int, bool] = {}  # by command; whether to be forgotten
        self._draws = draws = random.Random(f"churn {seed}")
        self._hit: set[int] = set()  # each member suffers one fault at most
        self._cut_off: set[int] = set()
        counts = {kind: max(1, round(share * members)) for kind, share in SHARES.items()}
        for index in range(1, early := members - FOUNDERS - counts["join"] + 1):
            self.at(1 + GROWTH * (index / early) ** 0.5, self._join)
        faults: dict[str, Callable[[int], object]] = {
            "leave": partial(self._leave, forget=False),
            "forget": partial(self._leave, forget=True),
            "remove": self._remove,
            "kill": self.kill,
            "restart": lambda me: self.kill(me, restart_after=draws.uniform(0, 15)),
            "move": self._move,
        }
        for kind, count in counts.items():
            strike = partial(self._strike, kind, faults[kind]) if kind in faults else self._join
            for _ in range(count):
                self.at(GROWTH + 2 + draws.uniform(0, STORM), strike)
        begins = GROWTH + 2 + draws.uniform(0, STORM / 3)
        self.at(begins, self._split)
        self.at(begins + draws.uniform(STORM / 2, STORM * 2 / 3), self._heal)

    def _log(self, me: int, event: e.Event) -> None:
        if not isinstance(event, e.Member | e.SetArrived):  # they grow with the square of the members
            super()._log(me, event)

    def _unharmed(self) -> list[int]:
        return [me for me, process in self.processes.items() if process.running and me not in self._hit]

    def _join(self) -> None:
        inviters = [me for me in self._unharmed() if self.directories[me].members[me].state == "member"]
        if inviters:
            invitation = self.invite(self._draws.choice(inviters), f"m{len(self.identities)}")
            is_in = self.join(invitation, listens=self._draws.random() > DIALLING_OUT) is not None
            self.happened["join" if is_in else "refused"] += 1

    def _strike(self, kind: str, fault: Callable[[int], object]) -> None:
        """Two members that can be dialled are always spared, or the others could not be one network."""
        unharmed = self._unharmed()
        spared = [me for me in unharmed if self.addresses[me]][-2:]
        if victims := [me for me in unharmed if me not in spared]:
            self._hit.add(victim := self._draws.choice(victims))
            fault(victim)
            self.happened[kind] += 1

    def _leave(self, me: int, forget: bool) -> None:
        self.left[me] = forget
        self.tell(me, a.LeaveAsked(forget))

    def _remove(self, victim: int) -> None:
        if removers := [me for me in self._unharmed() if victim in self.directories[me].members]:
            self.tell(self._draws.choice(removers), a.RemoveAsked(victim))

    def _move(self, me: int) -> None:
        self.move(me)
        if self.addresses[me]:  # it listens elsewhere only in a new life
            self.kill(me, restart_after=1)

    def _split(self) -> None:
        self.apart.update(self._draws.sample(list(self.identities), len(self.identities) // 3))
        self.happened["cut off"] = len(self.apart)

    def _heal(self) -> None:
        self._cut_off = set(self.apart)
        self.apart.clear()

    def survivors(self) -> list[int]:
        """Those that finished, and that no such member knows to be shut out."""
        finished = self.finished()
        listings = [self.directories[me].members for me in finished]
        return [
            me for me in finished if all(me not in each or each[me].state == "member" for each in listings)
        ]

    def mixing(self) -> nx.Graph:
        """Who took in whose model at the end."""
        graph = nx.empty_graph(self.survivors())
        for me in list(graph):
            last = self.events(me, "round")[-(20 if self.spec.exchange.strategy == "gossip" else 1) :]
            graph.add_edges_from((me, other) for event in last for other in event["merged"] if other in graph)
        return graph

    def most_neighbours(self) -> int:
        reachable = sum(bool(self.addresses[me]) for me in self.survivors())
        return most_neighbours(reachable, len(self.survivors()) - reachable) + FOUNDERS - 1

    def unheard_leavers(self) -> set[int]:
        """Those of whose departure the survivors know nothing: whoever was told has died, or was removed."""
        listed = self.directories[self.survivors()[0]].members
        return {me for me in self.left if listed[me].state == "member"}

    def violations(self) -> list[str]:
        survivors, mixing = self.survivors(), self.mixing()
        listed = self.directories[survivors[0]].members
        forgotten = {member.id for member in listed.values() if member.forgotten}
        ends = {me: getattr(ending, "state", "killed") for me, ending in self.endings.items()}
        checks = {
            "the directories differ": len({self.directories[me].digests for me in survivors}) == 1,
            "they differ on who is a member": len(
                {frozenset(self.directories[me].current()) for me in survivors}
            )
            == 1,
            "the survivors are not one network": nx.is_connected(mixing),
            "a degree is above the bound": self.spec.exchange.strategy == "gossip"
            or max(degree for _, degree in mixing.degree) <= self.most_neighbours(),
            "a member neither finished nor was put out": all(
                ends[me] in ("finished", "killed") or me in self.left or listed[me].state != "member"
                for me in listed
            ),
            "a departure was lost outside the partition": self.unheard_leavers() <= self._cut_off,
            "a forgotten set is still held": all(
                forgotten.isdisjoint({*self.sets[me], *self.in_use[me]}) for me in survivors
            ),
        }
        return [violation for violation, holds in checks.items() if not holds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=1000)
    parser.add_argument("--method", default="dpsgd", choices=("dpsgd", "relay", "gossip"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=1, help="each further one adds 1 to the seed")
    arguments = parser.parse_args()
    failed = False
    for seed in range(arguments.seed, arguments.seed + arguments.runs):
        churn = Churn(arguments.members, seed, arguments.method)
        churn.run()
        degrees, violations = [degree for _, degree in churn.mixing().degree], churn.violations()
        print(
            f"seed {seed}: {dict(churn.happened)}; {len(degrees)} survivors after {churn.now:.0f} s; "
            f"degrees {min(degrees)} to {max(degrees)}, bound {churn.most_neighbours()}; "
            f"{len(churn.unheard_leavers())} departures unheard; {'; '.join(violations) or 'all holds'}"
        )
        failed |= bool(violations)
    print(f"{time.process_time():.0f} s of CPU")
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
