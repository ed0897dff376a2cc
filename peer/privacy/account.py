"""One member's budget and ledger. The ledger is on disk before what it names leaves the peer."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from peer.privacy.budget import Budget
from protocol.privacy.accounting import Accountant, Release, Split, merged
from protocol.record import events as e
from protocol.record.ledger import Ledger


class Account:
    def __init__(
        self, accountant: Accountant, ledger: Ledger, paths: Iterable[Path], log: Callable[[e.Event], None]
    ) -> None:
        """The ledger is written to each of `paths`."""
        self.accountant = accountant
        self.ledger = ledger
        self._paths = list(paths)
        self._log = log

    def share_left(self) -> float:
        """Of the training samples' budget."""
        left, whole = (self.accountant.noise_left(spent) for spent in (self.ledger.everything, ()))
        return (whole / left) ** 2 if left and whole else 0

    def budget(self, share: float, split: Split = "training") -> Budget | None:
        """That share of what is left, or None if nothing is.

        `book` its releases before any of them leaves the peer. Until then, a crash has spent nothing.
        """
        noise = self.accountant.noise_left(self.ledger.everything, split)
        return Budget(noise / share**0.5) if noise and share else None

    def book(self, *releases: Release, **facts: Any) -> None:
        """A negative count gives back steps that were booked and not taken. `facts` are the ledger's."""
        ledger = self.ledger.model_copy(update={"releases": merged([*self.ledger.releases, *releases])})
        spent, delta = self.accountant.spent(ledger.everything), self.accountant.delta
        self.ledger = ledger.model_copy(update={"epsilon": spent, "delta": delta, **facts})
        for path in self._paths:
            self.ledger.write(path)
        self._log(e.Spent(epsilon=spent, delta=delta))
