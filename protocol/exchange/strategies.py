"""Which strategy each member follows."""

from protocol.config.spec import RunSpec
from protocol.exchange.federated import Client, Hub
from protocol.exchange.gossip import Gossip
from protocol.exchange.rounds import Rounds
from protocol.exchange.strategy import Strategy


def strategy_of(spec: RunSpec, me: int) -> type[Strategy]:
    if me == spec.hub:
        return Hub
    by_name: dict[str, type[Strategy]] = {"rounds": Rounds, "federated": Client, "gossip": Gossip}
    return by_name[spec.exchange.strategy]
