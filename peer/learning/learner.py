"""The training loop. It feeds one peer's method its batches and its neighbours' tensors."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peer.data.records import Samples
from peer.learning.arrivals import Arrival, admitted, as_mean, keep_variances_positive
from peer.learning.attributes import Arrays, SavedAttributes
from peer.learning.batches import Batch, Stream
from peer.learning.cuda_graph import captured
from peer.learning.flat import FlatModel
from peer.learning.limits import Limits, Size, Source
from peer.learning.moves import OwnMoves
from peer.learning.schedule import optimizer_for, rate_at
from peer.learning.transfer import download, upload
from peer.methods.method import Method, Peer, Received, Round
from peer.tasks.task import Task
from protocol.config.sizes import MODEL

STEPS_A_DRAW = 1024


def seed_libraries(seed: int) -> None:
    """Users' code draws from these generators. Seeded in each round, they need no place in a checkpoint."""
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


class Learner:
    def __init__(
        self,
        method: type[Method],
        task: Task,
        model: FlatModel,
        me: int,
        shard: Samples,
        size: Size | None = None,
    ) -> None:
        """A private peer gives it an empty `shard`, and the `size` that it has released."""
        size = size or Size(len(shard), task.counts(shard.labels))
        self.model = model
        self.limits = Limits(task, model, me, shard, size)
        self.private_gradient: Callable[[Method, Batch | None], Tensor | None] | None = None  # DP-SGD
        self._task = task
        self._settings = settings = task.run
        self._shard = shard
        self._random = np.random.default_rng([settings.seed, me])
        self._metrics: dict[str, list[float | Tensor]] = defaultdict(list)
        seed_libraries(settings.seed * 2**16 + me)
        self._make_method(method, Peer(me, settings, task, model, size.samples, self._note_metric))
        self._sets: dict[int, Samples] = {}
        self._has_new_sets = False
        self._all_samples = 0  # where it has not heard of all members, the others count as much as those
        self._counts = {me: size.counts}  # as each member claims them
        self._gone: Collection[int] | None = None  # as the method last heard it
        self._streams: list[Stream] = []  # the real samples, then any replayed ones
        self._restored_order = np.empty(0, np.int64)
        self._run_step: Callable[[], None] | None = None
        self._has_loss = False  # a peer without samples has none, nor a method that takes no steps
        self._loss = torch.zeros((), device=model.device)
        self._moves = OwnMoves(model) if settings.exchange.is_coded else None
        self._new_moves: list[Tensor] = []  # their sizes, until they leave the device with the outcome
        self.own_moves: np.ndarray | None = None  # for a codec: each parameter's RMS in the last steps

    def _make_method(self, method: type[Method], peer: Peer) -> None:
        self.method = method(peer)
        if self.method.optimizer is None and "train.momentum" not in method.handles:
            self.method.optimizer = optimizer_for(peer.run.train, self.method.iterate, self.model.gradient)
        self._attributes = SavedAttributes(self.method, self.model)

    def start_over(self, without: Source) -> None:
        """After the model has diverged, and has been given its initial weights again."""
        if without.kind == "set":
            self.drop_set(without.member)
        sent = self.method.sent  # with `exchange.overlap`, the round's message may have gone
        self._make_method(type(self.method), self.method.peer)
        self.method.sent = sent
        self._note_new_sets()

    def add_set(self, origin: int, samples: Samples, counts: Sequence[int]) -> None:
        if origin == self.method.peer.id:
            self.limits.note_own_samples(samples)
        elif not self.limits.admits_set(origin, samples):
            return
        self._sets[origin] = samples
        self._counts[origin] = np.array(counts)
        self._note_new_sets()

    def drop_set(self, origin: int) -> None:
        """Forget another member's set and counts."""
        if self._sets.pop(origin, None) is not None:
            del self._counts[origin]
            self._note_new_sets()

    def _note_new_sets(self) -> None:
        self._gone = self._run_step = None
        self._has_new_sets = bool(self._sets)

    def forget_link(self, peer: int) -> None:
        self.method.links.pop(peer, None)

    def train(self, round: int, steps: int, neighbours: Sequence[int], gone: Collection[int]) -> None:
        self.enter(round, steps, neighbours, gone)
        self.take_steps()

    def enter(self, round: int, steps: int, neighbours: Sequence[int], gone: Collection[int]) -> None:
        if self._has_new_sets:
            self._has_new_sets, self._sets = False, dict(sorted(self._sets.items()))
            self.method.sets_changed(self._sets)
        if gone != self._gone:
            self._gone, self._run_step = gone, None
            believed = self.limits.believed_counts(self._counts)
            self.method.members_changed(believed, gone)
            if self._settings.trades_statistics and not self.model.weights.isfinite().all():
                raise FloatingPointError("the members' statistics give a model that is not finite")
            heard_of = sum(int(counts.sum()) for counts in believed.values())
            self._all_samples = heard_of * max(1, self.method.peer.members // len(self._counts))
        if self._settings.plugins:
            seed_libraries(int(self._random.integers(2**62)))
        self.method.enter(
            Round(round, steps, rate_at(self._settings.train, round), neighbours, self._all_samples)
        )
        self._loss.zero_()

    def take_steps(self) -> None:
        steps = self.method.round.steps
        if steps and not self._run_step:
            self._run_step = self._prepare_step()
        if self._moves:
            self._moves.begin(self.method)
        for done in range(0, steps, STEPS_A_DRAW):
            count = min(STEPS_A_DRAW, steps - done)
            plans = [upload(stream.draw(count, self._random), self.model.device) for stream in self._streams]
            for step in range(count):
                for stream, planned in zip(self._streams, plans, strict=True):
                    stream.plan.copy_(planned[step])
                assert self._run_step
                self._run_step()
        self._new_moves = [self._moves.end(self.method)] if self._moves and steps else []

    def _prepare_step(self) -> Callable[[], None]:
        """Lay out the batches for the sets in hand."""
        settings, task, device = self._settings, self._task, self.model.device
        shard = self._shard
        if settings.privacy.epsilon is not None and settings.synthetic.use == "merge":
            shard = self._sets.get(self.method.peer.id, shard)  # which stands in for the real samples
        pool = self.method.training_samples(shard, self._sets)
        real = Stream(pool, settings.train.batch_size, task.augmentation(synthetic=False), device)
        real.order = self._order[self._order < real.samples]
        self._streams = [real]
        if (replayed := self.method.replayed_samples(self._sets)) is not None:
            self._keep_sets_within(replayed)
            size, augmentation = settings.synthetic.batch_size, task.augmentation(synthetic=True)
            self._streams.append(Stream(replayed, size, augmentation, device, by_class=bool(task.classes)))
        is_built_in = settings.plugins.keys() <= {"codec"}  # which has no part in a step
        recordable = is_built_in and self.method.optimizer is None and not settings.trades_statistics
        if device == "cuda" and settings.cuda_graphs and recordable and not self.private_gradient:
            state = [value for value in vars(self.method).values() if isinstance(value, Tensor)]
            return captured(self._step, [self.model.values, self._loss, *self.model.counters, *state])
        return self._step

    def _keep_sets_within(self, pool: Samples) -> None:
        """Where the pool is the sets in a row, they become views of it, and so take their memory once."""
        views = np.split(pool.inputs, np.cumsum([len(held) for held in self._sets.values()], dtype=int))
        for (origin, held), view in zip(list(self._sets.items()), views, strict=False):
            if view.dtype == held.inputs.dtype and np.array_equal(view, held.inputs):
                self._sets[origin] = Samples(view, held.labels)

    @property
    def _order(self) -> np.ndarray:
        return self._streams[0].order if self._streams else self._restored_order

    def _step(self) -> None:
        batch = None
        if loaded := [stream.load() for stream in self._streams if stream.size]:
            inputs, labels = loaded[0] if len(loaded) == 1 else map(torch.cat, zip(*loaded, strict=True))
            batch = Batch(self._task.inputs(inputs), labels, real=self._streams[0].size)
        if self.private_gradient:
            with self._unheard():
                self.model.released = self.private_gradient(self.method, batch)
        if (loss := self.method.train_step(batch)) is not None:
            self._loss.add_(loss.detach())
            self._has_loss = True
        self.model.released = None

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        """What the method logs or warns of inside is thrown away, as it may tell of real samples."""
        warnings = self.method.peer.warnings
        metrics, self._metrics, before = self._metrics, defaultdict(list), len(warnings)
        yield
        self._metrics = metrics
        del warnings[before:]

    def outcome(self, share: bool = True) -> tuple[float | None, Arrays]:
        """The mean loss of the round's steps, if any had samples, and copies of what the method shares."""
        shared = (
            {name: self._for_wire(tensor) for name, tensor in self.method.share().items()} if share else {}
        )
        total, *copies = download([self._loss, *shared.values(), *self._new_moves], self.model.device)
        if self._new_moves:
            self._new_moves, self.own_moves = [], copies.pop()
        arrays = dict(zip(shared, copies, strict=True))
        if share:
            self.method.sent = shared
            self.limits.note_own_tensors(arrays)
        steps = self.method.round.steps if self._has_loss else 0
        return float(total) / steps if steps else None, arrays

    def note_sent(self, arrays: Mapping[str, np.ndarray]) -> None:
        """What neighbours will take this round's outcome to be, where a codec has changed it."""
        self.method.sent = {name: upload(array, self.model.device) for name, array in arrays.items()}

    def whole_model(self) -> np.ndarray:
        """For a neighbour that catches up, where the method itself shares less."""
        return download([self._for_wire(self.model.values)], self.model.device)[0]

    def _for_wire(self, tensor: Tensor) -> Tensor:
        dtype = getattr(torch, self._settings.model.wire) if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to(dtype, copy=True)

    def mix(self, arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            if arrival.restart:
                self.forget_link(arrival.peer)
        if self._settings.exchange.strategy != "rounds":
            # Mixing does not follow each send, and may come before any: gaps are to the model as it is now.
            self.method.sent = {**self.method.sent, MODEL: self.model.values}
        self.method.mix(self._admitted(arrivals))
        keep_variances_positive(self.model)

    def adopt(self, arrivals: Sequence[Arrival]) -> None:
        received = as_mean(
            self._admitted(arrivals), arrivals, self._settings.exchange.strategy == "federated"
        )
        if received or not arrivals:
            self.method.adopt(received)
            keep_variances_positive(self.model)

    def _admitted(self, arrivals: Sequence[Arrival]) -> list[Received]:
        received = admitted(arrivals, self.limits, self.model.device)
        for peer in {arrival.peer for arrival in arrivals} - {other.peer for other in received}:
            self.forget_link(peer)
        return received

    def _note_metric(self, name: str, value: float | Tensor) -> None:
        self._metrics[name].append(value.detach().clone() if isinstance(value, Tensor) else value)

    def take_metrics(self) -> dict[str, float | None]:
        """The means of what the method has logged since the last call."""
        means = {name: sum(map(float, values)) / len(values) for name, values in self._metrics.items()}
        self._metrics.clear()
        return {name: mean if math.isfinite(mean) else None for name, mean in means.items()}

    def state_dict(self) -> tuple[Arrays, dict[str, Any]]:
        """All that the rest of the run depends on, but for the sets: as arrays, and as JSON."""
        arrays = {f"model.{name}": array for name, array in self.model.state_dict().items()}
        arrays["order"] = self._order
        if self.own_moves is not None:
            arrays["moves"] = self.own_moves
        method = self._attributes.state_dict(arrays)
        return arrays, {"random": self._random.bit_generator.state, "method": method}

    def load_state_dict(self, arrays: Arrays, state: dict[str, Any]) -> None:
        self.model.load_state_dict(
            {
                name.removeprefix("model."): array
                for name, array in arrays.items()
                if name.startswith("model.")
            }
        )
        self._attributes.load_state_dict(state["method"], arrays)
        self._restored_order = arrays["order"]
        self.own_moves = arrays.get("moves")
        self._random.bit_generator.state = state["random"]
