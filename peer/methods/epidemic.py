"""Epidemic Learning (de Vos, Farhadkhani, Guerraoui, Kermarrec, Pires and Sharma, 2023).

This is its variant EL-Oracle: each round has a new random regular graph, and a peer takes the plain mean of
its own model and its partners'. The run's seed stands in for the oracle, so no coordinator is needed.
Both halves are settings (`exchange.partners=random` and `exchange.mixing=uniform`), and the rest is D-PSGD.
"""

from peer.api import Method


class Epidemic(Method):
    """Its settings are in `protocol.config.presets`."""
