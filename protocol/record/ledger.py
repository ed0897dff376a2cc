"""A member's ledger: all that it has released under its privacy budget, in this run and those before."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from protocol.config.spec import RunSpec
from protocol.config.strict import Strict
from protocol.errors import InputError
from protocol.privacy.accounting import Release, noise_for
from protocol.privacy.terms import brings_own_data
from protocol.record import events as e
from protocol.record.files import write_atomically
from protocol.record.folder import PeerFolder, RunFolder
from protocol.record.history import Histories


def keys_of(spec: RunSpec, node: int) -> list[str]:
    """By which a later run knows a member's samples. Dealt ones may be dealt to any member there."""
    if not spec.data.folders and node < spec.members:
        return [f"source {spec.data.source}"]
    source = spec.data.folders[node] if node < spec.nodes else "private"
    if source == "private":
        return [f"member {spec.name(node)}"]
    return [f"source {source}", *[f"member {spec.name(node)}"] * brings_own_data(spec)]


class Ledger(Strict):
    """It holds nothing exact, so a member may hand it to anybody."""

    version: Literal[1] = 1
    epsilon: float = 0  # what `earlier` and `releases` give together
    delta: float
    earlier: tuple[Release, ...] = ()  # of the runs that `--from` continues
    releases: tuple[Release, ...] = ()
    counts: tuple[int, ...] | None = None  # the samples of each class, as this run released them
    samples: int = 0  # their sum, in the last run that released any
    has_set: bool = False  # whether this run has spent on one

    @property
    def everything(self) -> tuple[Release, ...]:
        return (*self.earlier, *self.releases)

    @classmethod
    def presumed_spent(cls, epsilon: float, delta: float) -> Self:
        """In place of one that was lost."""
        lost = Release("unknown, since the ledger was lost", noise_for(epsilon, delta), samples="all")
        return cls(epsilon=epsilon, delta=delta, earlier=(lost,))

    @staticmethod
    def path(folder: PeerFolder) -> Path:
        return folder.path / "ledger.json"

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """None if it is missing or damaged."""
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError, ValidationError:
            return None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1) + "\n")


class InheritedLedgers(Strict):
    """Those of the earlier runs' members, under each of their `keys_of`."""

    version: Literal[1] = 1
    ledgers: dict[str, Ledger] = {}

    @staticmethod
    def path(run: RunFolder) -> Path:
        return run.inherited / "ledgers.json"

    @classmethod
    def of(cls, run: RunFolder, spec: RunSpec) -> Self:
        """A private run that continues another always has them, so that their loss shows."""
        if not spec.from_run or spec.privacy.epsilon is None:
            return cls()
        try:
            return cls.model_validate_json(cls.path(run).read_bytes())
        except FileNotFoundError, ValidationError:
            raise InputError(
                f"{cls.path(run)} is missing or damaged, and tells what members spent in earlier runs; "
                "copy it from a backup, or from another machine's bundle"
            ) from None

    def costliest(self, keys: Iterable[str]) -> Ledger | None:
        found = [self.ledgers[key] for key in keys if key in self.ledgers]
        return max(found, key=lambda ledger: ledger.epsilon, default=None)


def inherited_ledgers(
    run: RunFolder, before: RunSpec, histories: Histories, now: RunSpec
) -> InheritedLedgers:
    """What a run that continues `run` must count. A member whose ledger is not there has spent all."""
    ledgers = dict(InheritedLedgers.of(run, before).ledgers)
    epsilon, delta = before.privacy.epsilon, before.privacy.delta
    for node, history in histories.items() if epsilon is not None else ():
        ledger, logged = Ledger.read(Ledger.path(run.peer(node))), history.last(e.Spent)
        if not ledger or (logged and ledger.epsilon < logged.epsilon):
            ledger = Ledger.presumed_spent(max(epsilon or 0, logged.epsilon if logged else 0), delta)
        for key in keys_of(before, node):
            ledgers[key] = max(ledger, ledgers.get(key, ledger), key=lambda each: each.epsilon)
    if before.scores_on_own_samples != now.scores_on_own_samples:  # samples move between the splits
        for key, ledger in ledgers.items():
            earlier = tuple(replace(release, samples="all") for release in ledger.everything)
            ledgers[key] = ledger.model_copy(update={"earlier": earlier, "releases": ()})
    return InheritedLedgers(ledgers=ledgers)
