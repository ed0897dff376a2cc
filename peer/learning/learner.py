"""One peer's model, data and optimizer: it trains, and mixes with other models."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from peer.data.records import Samples
from peer.learning.batches import Jitter, Stream
from peer.learning.cuda_graph import captured
from peer.learning.flat import FlatModel
from peer.learning.objectives import Objective
from peer.learning.optimizer import Optimizer, Pull
from protocol.config.settings import Settings

STEPS_A_DRAW = 1024


class Other(Protocol):
    """Another peer's model, and what it counts for."""

    @property
    def peer(self) -> int: ...
    @property
    def weight(self) -> float: ...
    @property
    def payload(self) -> Any: ...
    @property
    def restart(self) -> bool: ...


class Learner:
    def __init__(self, settings: Settings, me: int, model: FlatModel, shard: Samples, classes: int) -> None:
        self.model = model
        self._settings = settings
        self._me = me
        self._shard = shard
        self._device = model.values.device.type
        self._random = np.random.default_rng([settings.seed, me])
        self._objective = Objective(settings, model.module, classes, self._device)
        self._optimizer = Optimizer(settings, model)
        self._sets: dict[int, Samples] = {}
        self._counts = {me: np.bincount(shard.labels, minlength=classes)}
        self._gone: Collection[int] | None = None
        self._streams: list[Stream] = []
        self._order = np.empty(0, np.int64)
        self._run_step: Callable[[], None] | None = None
        self._loss = torch.zeros((), device=self._device)
        self._steps = 0
        self._sent = model.values
        self._wire = getattr(torch, settings.model.wire)

    def add_set(self, origin: int, images: Samples, counts: Sequence[int]) -> None:
        self._sets[origin] = images
        self._counts[origin] = np.array(counts)
        self._gone = self._run_step = None

    def _prepare(self) -> Callable[[], None]:
        """Lay out the batches for the sets in hand."""
        train, synthetic = self._settings.train, self._settings.synthetic
        flip = self._shard.inputs.shape[1] == 3 if train.flip is None else train.flip
        sets = dict(sorted(self._sets.items()))
        own = self._shard
        if synthetic.use == "merge":
            own = _joined([own, *(held for origin, held in sets.items() if origin != self._me)])
        elif synthetic.use == "only":
            own = sets[self._me]
        first = Stream(own, train.batch_size, Jitter(train.shift, 0, flip), self._device)
        order = self._streams[0].order if self._streams else self._order
        first.order = order[order < first.samples]
        self._streams = [first]
        if synthetic.use in ("anchors", "replay") and sets:
            jitter = Jitter(synthetic.shift, synthetic.scale, flip)
            pool = _joined(list(sets.values()))
            self._streams.append(Stream(pool, synthetic.batch_size, jitter, self._device, by_class=True))
        self._plan = torch.zeros(sum(stream.size for stream in self._streams), 7, device=self._device)
        if self._device == "cuda" and self._settings.cuda_graphs and self.model.built_in:
            return captured(
                self._step, [self.model.values, self._optimizer.iterate, self._loss, *self.model.counters]
            )
        return self._step

    def train(self, round: int, steps: int, partners: Sequence[int], gone: Collection[int]) -> None:
        self._steps = steps
        if not steps:
            return
        if gone != self._gone:
            self._gone = gone
            self._objective.set_members(self._me, self._counts, gone)
        self._objective.set_progress((round + 1) / self._settings.train.rounds)
        self._optimizer.begin(round, steps, partners)
        self._run_step = self._run_step or self._prepare()
        # Dropout in a user's model draws from torch's generator, which thus needs no saving.
        if not self.model.built_in:
            torch.manual_seed(int(self._random.integers(2**62)))
        self._loss.zero_()
        for done in range(0, steps, STEPS_A_DRAW):
            count = min(STEPS_A_DRAW, steps - done)
            plans = np.concatenate([stream.draw(count, self._random) for stream in self._streams], axis=1)
            for plan in self._upload(plans):
                self._plan.copy_(plan)
                self._run_step()

    def _step(self) -> None:
        if len(self._plan):
            plans = self._plan.split([stream.size for stream in self._streams])
            loaded = [
                stream.load(plan) for stream, plan in zip(self._streams, plans, strict=True) if len(plan)
            ]
            images, labels = (torch.cat(parts) for parts in zip(*loaded, strict=True))
            loss = self._objective(self.model.inputs(images), labels, real=self._streams[0].size)
            self.model.backward(loss)
            self._loss.add_(loss.detach())
        else:
            self.model.gradient.zero_()
        self._optimizer.step()

    def outcome(self, share: bool = True) -> tuple[float | None, memoryview | None]:
        """The mean loss of the last steps, if any had samples, and a copy of the model as it travels."""
        if share:
            self._sent = torch.cat([self._optimizer.iterate, self.model.statistics]).to(self._wire)
        total, *copies = self._download([self._loss, self._sent] if share else [self._loss])
        if not np.isfinite(total):
            raise FloatingPointError(f"the loss became {str(total).replace('nan', 'NaN')}; try a lower --lr")
        if share and not np.isfinite(copies[0]).all():
            raise FloatingPointError(
                f"the model became non-finite as {self._settings.model.wire}; lower --lr"
            )
        loss = float(total) / self._steps if self._steps and len(self._plan) else None
        return loss, copies[0].data.cast("B") if share else None

    def _download(self, tensors: list[Tensor]) -> list[np.ndarray]:
        """Peers take turns on a shared GPU, so wait for it once only, and asleep."""
        tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        if self._device == "cuda":
            done = torch.cuda.Event(blocking=True)
            done.record()
            done.synchronize()
        return [tensor.numpy() for tensor in tensors]

    def mix(self, others: Sequence[Other]) -> None:
        """Move towards each of the others by its weight. They are summed in the order given.

        In synchronous rounds the gaps are to the model as it was shared, so both ends' moves cancel.
        """
        own = self._sent if self._settings.exchange.strategy == "rounds" else self.model.values
        pulls = (Pull(o.peer, o.weight, self._received(o.payload).sub_(own), o.restart) for o in others)
        self._optimizer.mix(pulls, sum(other.weight for other in others))

    def become(self, others: Sequence[Other]) -> None:
        """Replace the model by the others' weighted sum."""
        self.model.values.zero_()
        for other in others:
            self.model.values.add_(self._received(other.payload), alpha=other.weight)
        self._optimizer.iterate.copy_(self.model.weights)

    def _received(self, payload: Any) -> Tensor:
        return self._upload(np.frombuffer(payload, self._settings.model.wire)).float()

    def _upload(self, array: np.ndarray) -> Tensor:
        """A copy on the device, by way of pinned memory."""
        dtype = getattr(torch, array.dtype.name)
        staged = torch.empty(array.shape, dtype=dtype, pin_memory=self._device == "cuda")
        staged.numpy()[...] = array
        return staged.to(self._device, non_blocking=True)

    def snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """All that the rest of the run depends on, but for the sets: as arrays, and as plain data."""
        arrays = {f"model.{name}": array for name, array in self.model.state_dict().items()}
        arrays |= {f"optimizer.{name}": term.cpu().numpy() for name, term in self._optimizer.terms.items()}
        arrays["order"] = self._streams[0].order if self._streams else self._order
        return arrays, {"random": self._random.bit_generator.state, "mixed_in": self._optimizer.mixed_in}

    def restore(self, arrays: dict[str, np.ndarray], state: dict[str, Any]) -> None:
        def section(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): torch.tensor(array, device=self._device)
                for name, array in arrays.items()
                if name.startswith(prefix)
            }

        self.model.module.load_state_dict(section("model."))
        self._optimizer.restore(section("optimizer."), state["mixed_in"])
        self._order = arrays["order"]
        self._random.bit_generator.state = state["random"]


def _joined(splits: Sequence[Samples]) -> Samples:
    return Samples(np.concatenate([s.inputs for s in splits]), np.concatenate([s.labels for s in splits]))
