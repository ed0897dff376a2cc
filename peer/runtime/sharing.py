"""Between a learner's tensors and the payloads of messages: as they are, or by way of a codec."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from peer.codecs.copies import Copies
from peer.learning.arrivals import Arrival
from peer.learning.learner import Learner
from peer.runtime.formats import Arrays
from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.errors import WireError
from protocol.node import actions as a
from protocol.wire import payload


class Sharing:
    def __init__(self, spec: RunSpec, sizes: Sizes, learner: Learner) -> None:
        """The learner must still have the run's initial weights."""
        self._sizes = sizes
        self._wire = spec.model.wire
        self._tensors = sizes.payload(spec, with_model=True)
        self._learner = learner
        self.copies = Copies(spec, sizes.shared, learner.model) if spec.exchange.is_coded else None

    def outgoing(self, job: a.TrainSteps, loss: float | None, shared: Arrays) -> a.Trained:
        sizes, learner = self._sizes, self._learner
        if (forms := payload.forms_of(shared)) != sizes.shared:
            raise ValueError(
                f"share() must give the same tensors in every round: {sizes.shared}, not {forms}"
            )
        shared = {name: shared[name] for name in sizes.shared}
        whole = [learner.whole_model()] if job.with_model and not sizes.shares_model else []
        self.refuse_unless_finite(*shared.values(), *whole)
        arrays, sequence, difference = list(shared.values()), 0, None
        if self.copies:
            difference = self.copies.publish(job.round, shared, learner.own_moves)
            arrays, sequence = list(self.copies.own.arrays.values()), self.copies.own.sequence
            learner.note_sent(self.copies.own.arrays)
        with_model = payload.join(arrays + whole) if whole else None
        return a.Trained(loss, payload.join(arrays), with_model, sequence=sequence, difference=difference)

    def refuse_unless_finite(self, *arrays: np.ndarray) -> None:
        if not payload.all_finite(arrays):
            raise FloatingPointError(f"the model became non-finite as {self._wire}; lower --lr")

    def note_jump(self) -> None:
        """The model has moved other than by a round that the neighbours have followed."""
        if self.copies:
            self.copies.start_afresh()

    def follow(self, job: a.Follow) -> a.Undecodable | None:
        assert self.copies
        try:
            self.copies.follow(job.peer, job.sequence, job.payload, job.is_difference, job.trailer)
        except WireError as error:
            return a.Undecodable(job.peer, job.sequence, str(error))
        return None

    def merge(self, job: a.Merge) -> None:
        arrivals = [Arrival(p.peer, p.weight, self._arrays(p), p.samples, p.restart) for p in job.parts]
        if job.replace:
            self._learner.adopt(arrivals)
            self.note_jump()
        else:
            self._learner.mix(arrivals)

    def _arrays(self, part: a.Contribution) -> Mapping[str, np.ndarray] | None:
        if self.copies and part.payload is None:
            return self.copies.of(part.peer)
        return payload.split(part.payload, self._tensors)

    def forget_link(self, peer: int) -> None:
        self._learner.forget_link(peer)
        if self.copies:
            self.copies.forget(peer)

    def state_dict(self, arrays: Arrays) -> dict[str, Any]:
        return {"copies": self.copies.state_dict(arrays)} if self.copies else {}

    def load_state_dict(self, arrays: Arrays, state: dict[str, Any]) -> None:
        if self.copies:
            self.copies.load_state_dict(arrays, state["copies"])
