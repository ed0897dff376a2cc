"""What a node is made of, for a planned run or an open one."""

from collections.abc import Callable
from typing import Any

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.errors import InputError
from protocol.exchange.strategies import strategy_of
from protocol.exchange.strategy import Strategy
from protocol.node.actions import Outbox
from protocol.node.links import Links
from protocol.node.membership import Membership
from protocol.node.open_neighbourhood import OpenNeighbourhood
from protocol.node.planned_neighbourhood import PlannedNeighbourhood
from protocol.node.registrar import Registrar
from protocol.node.set_exchange import SetExchange
from protocol.wire.messages import Status


class Parts:
    def __init__(
        self,
        spec: RunSpec,
        sizes: Sizes,
        me: int,
        credentials: Credentials | None,
        status: Callable[[], Status],
    ) -> None:
        self.out: Outbox = []
        self.links = links = Links(spec, self.out, credentials.directory if credentials else None)
        self.membership = Membership(spec, me, credentials)
        self.strategy = strategy_of(spec, me)(spec, sizes, me, links, self.membership, self.out)
        self.sets = SetExchange(spec, sizes, me, credentials, links, self.out) if spec.spreads_sets else None
        self.registrar: Registrar | None = None
        self.group: OpenNeighbourhood | None = None  # the neighbourhood, where the run is open
        if credentials:
            self.registrar = Registrar(credentials, me, self.membership, self.sets, self.out)
            if spec.open:
                self.group = OpenNeighbourhood(self.strategy, self.sets, status, self.registrar, credentials)
        elif spec.open:
            raise InputError("an open run needs keys that can sign; these were made by an earlier release")
        self.neighbourhood = self.group or PlannedNeighbourhood(self.strategy, self.sets, status)
        # Each of these gives its own state to a checkpoint, under this key.
        self._saved: dict[str, Links | Membership | Strategy | PlannedNeighbourhood] = {
            "links": links,
            "facts": self.membership,
            "strategy": self.strategy,
            "neighbourhood": self.neighbourhood,
        }

    @property
    def members_ever(self) -> int:
        return max(self.strategy.spec.members, len(self.registrar.directory.members) if self.registrar else 0)

    def state_dict(self) -> dict[str, Any]:
        return {key: part.state_dict() for key, part in self._saved.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for key, part in self._saved.items():
            part.load_state_dict(state.get(key, {}))
