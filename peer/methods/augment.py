"""The churn paper's `augment`, and its experiment with synthetic data alone."""

from collections.abc import Mapping

from peer.api import Method, Samples


class Augment(Method):
    """`synthetic.use=merge`: the neighbours' sets become part of the shard."""

    def training_samples(self, shard: Samples, sets: Mapping[int, Samples]) -> Samples:
        return Samples.joined([shard, *(held for origin, held in sets.items() if origin != self.peer.id)])


class OwnSetOnly(Method):
    """`synthetic.use=only`: the peer's own set takes the place of its shard."""

    def training_samples(self, shard: Samples, sets: Mapping[int, Samples]) -> Samples:
        return sets[self.peer.id]
