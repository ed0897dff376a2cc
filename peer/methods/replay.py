"""`synthetic.use=replay`: a few synthetic samples beside each batch of real ones."""

from collections.abc import Mapping

from torch import Tensor

from peer.api import Batch, Method, Samples


class Replay(Method):
    def replayed_samples(self, sets: Mapping[int, Samples]) -> Samples | None:
        wanted = self.run.synthetic.use in ("replay", "anchors")
        return Samples.joined(sets.values()) if wanted and sets else None

    def loss(self, batch: Batch) -> Tensor:
        losses = self.sample_losses(batch)
        real = losses[: batch.real].sum() / max(1, batch.real)
        if not batch.synthetic:
            return real
        return real + self.run.synthetic.weight * losses[batch.real :].sum() / batch.synthetic
