"""The interface of a method. As it stands, `Method` is D-PSGD: local SGD steps, then a weighted mean.

In each round, a peer that trains calls these, any of which a subclass may replace:

    begin_round()
    train_step(batch), for each step:   loss(batch), the backward pass, adjust_gradient(), step()
    share()                             its tensors go to the round's partners
    mix(received)

With `exchange.overlap`, share() comes before the steps, and mix() adds its moves to theirs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from peer.data.records import Samples
from peer.learning.batches import Batch
from peer.learning.flat import FlatModel
from peer.privacy.budget import Budget
from peer.tasks.task import Condensed, Task
from protocol.config.settings import Settings as RunSettings
from protocol.config.sizes import SetFormat
from protocol.config.spec import RunSpec
from protocol.config.strict import Strict


@dataclass(frozen=True)
class Peer:
    """What a method is given when its peer starts."""

    id: int
    run: RunSettings
    task: Task
    model: FlatModel
    samples: int  # in its shard
    log: Callable[[str, float | Tensor], None]
    warnings: list[str] = field(default_factory=list)  # those that have yet to be logged

    @property
    def members(self) -> int:
        return self.run.members if isinstance(self.run, RunSpec) else 1

    @property
    def among_strangers(self) -> bool:
        """Whether members bring their own data to a run across machines."""
        return isinstance(self.run, RunSpec) and self.run.spans_machines and bool(self.run.data.folders)


@dataclass(frozen=True)
class Round:
    index: int = 0
    steps: int = 0
    rate: float = 0  # the learning rate, after warm-up and decay
    neighbours: Sequence[int] = ()  # those that the peer may mix with, paused ones too
    samples: int = 0  # of all members together, as far as the peer can tell


@dataclass(frozen=True)
class Received:
    """What one neighbour shared. `received[name]` is a new copy of that tensor, on this peer's device."""

    peer: int
    weight: float  # by `exchange.mixing`; what is left of 1 belongs to this peer
    samples: int  # in the neighbour's shard
    read: Callable[[str], Tensor] = field(repr=False)

    def __getitem__(self, name: str) -> Tensor:
        return self.read(name)


class Method:
    """One peer's algorithm. Its attributes are checkpointed, so a subclass needs no code for resuming."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # the run's settings that it changes, as {"train.lr": 0.05}
    handles: ClassVar[Collection[str]] = ()  # settings that it carries out itself, in a hook that it replaces
    needs_rounds: ClassVar[bool] = False  # whether it is wrong under gossip or federated exchange
    unsaved: ClassVar[Collection[str]] = ("peer", "run", "task", "model", "settings", "round", "rate", "sent")
    Settings: ClassVar[type[Strict]] = Strict  # its own, which users give as method.KEY

    def __init__(self, peer: Peer) -> None:
        self.peer, self.run, self.task, self.model = peer, peer.run, peer.task, peer.model
        self.settings: Any = self.Settings.checked(peer.run.method_settings, "method")
        self.round = Round()
        self.rate = torch.zeros((), device=self.model.device)  # `round.rate`, where a CUDA graph sees it
        self.iterate = self.model.weights  # what steps and mixing move, and neighbours see
        self.optimizer: torch.optim.Optimizer | None = None  # if left so, `train.optimizer` decides
        self.sent: Mapping[str, Tensor] = {}  # what `share` returned last, as the neighbours got it
        # State for each neighbour. It is dropped when the neighbour leaves, or the link lost a message.
        self.links: dict[int, dict[str, Any]] = defaultdict(dict)
        self._prior_decay = torch.zeros_like(self.rate)
        self._prox_origin = torch.zeros_like(self.iterate) if peer.run.train.prox else None

    # What the peer sends once, and all others keep. As it stands, that is the task's synthetic set.

    def set_format(self) -> SetFormat:
        return self.task.set_format()

    def condense(self, shard: Samples, seed: int) -> Condensed:
        return self.task.condense(shard, seed, self.model.device)

    def condense_privately(self, shard: Samples, counts: np.ndarray, budget: Budget, seed: int) -> Condensed:
        """The set under `--epsilon`. All that it learns of the shard must come out of `budget`."""
        return self.task.condense_privately(shard, counts, budget, seed, self.model.device)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return self.task.unpack(packed)

    # Which samples are trained on. `sets` are the synthetic sets in hand, its own too, by their origin.

    def sets_changed(self, sets: Mapping[int, Samples]) -> None:
        pass

    def training_samples(self, shard: Samples, sets: Mapping[int, Samples]) -> Samples:
        return shard

    def replayed_samples(self, sets: Mapping[int, Samples]) -> Samples | None:
        """Samples of which `synthetic.batch_size` follow the real ones in each batch."""
        return None

    def members_changed(self, counts: Mapping[int, np.ndarray], gone: Collection[int]) -> None:
        """`counts` are the samples of each class, of this peer and of every member whose set it holds."""

    # A round.

    def enter(self, round: Round) -> None:
        """The learner calls this; to add to it, write `begin_round`."""
        self.round = round
        self.rate.fill_(round.rate)
        self._prior_decay.fill_(self.run.train.prior / max(1, round.samples))
        for group in self.optimizer.param_groups if self.optimizer else ():
            group["lr"] = round.rate
        if self._prox_origin is not None:
            self._prox_origin.copy_(self.model.weights)
        self.begin_round()

    def begin_round(self) -> None:
        pass

    def train_step(self, batch: Batch | None) -> Tensor | None:
        """One step, and its loss. A peer without samples steps too, with no batch and a gradient of zero."""
        loss = None if batch is None else self.loss(batch)
        self.model.backward(loss)
        self.adjust_gradient()
        self.step()
        return loss

    def loss(self, batch: Batch) -> Tensor:
        return self.sample_losses(batch).sum() / len(batch.labels)

    def sample_losses(self, batch: Batch) -> Tensor:
        return self.task.losses(self.model(batch.inputs), batch.labels)

    def private_losses(self, real: Batch, replayed: Batch | None) -> Tensor:
        """For DP-SGD: a loss for each real sample that depends on no other. It must keep nothing of them."""
        return self.sample_losses(real)

    def adjust_gradient(self) -> None:
        """Apply `train.clip`, `train.weight_decay`, `train.prior` and `train.prox` to `model.gradient`."""
        train, weights, gradient = self.run.train, self.model.weights, self.model.gradient
        if train.clip:
            gradient.mul_((train.clip / gradient.norm()).clamp_(max=1))
        if train.weight_decay and train.optimizer != "adamw":
            gradient.add_(weights, alpha=train.weight_decay)
        if train.prior:
            gradient.addcmul_(weights, self._prior_decay)
        if self._prox_origin is not None:
            gradient.add_(weights - self._prox_origin, alpha=train.prox)

    def step(self) -> None:
        if self.optimizer:
            self.optimizer.step()
        else:
            self.iterate.addcmul_(self.model.gradient, self.rate, value=-1)

    def own_move(self, moved: Tensor) -> Tensor:
        """Of how far the round's steps `moved` the iterate, the part that is due to the peer's own gradients.

        A codec rounds by its size. Whatever was learnt from neighbours must be taken out, in place or not.
        """
        return moved

    def share(self) -> Mapping[str, Tensor]:
        """The tensors for the partners: the same names, shapes and types in every round.

        `model` is kept for the whole model, as `model.values` lays it out. It need not be among them.
        """
        if self.iterate is self.model.weights:
            return {"model": self.model.values}
        return {"model": torch.cat([self.iterate, self.model.statistics])}

    def mix(self, received: Sequence[Received]) -> None:
        """Close the round with what came, in the order of the senders' ids. Under churn it may be none."""
        total = sum(other.weight for other in received)
        for other in received:
            # The gap is to the model as it was sent, so that the moves of a link's two ends cancel.
            gap = other["model"].sub_(self.sent["model"])
            # Running statistics take a plain mean, since overshooting could make a variance negative.
            self.model.statistics.add_(gap[len(self.iterate) :], alpha=other.weight / max(1, total))
            self.pull(other, gap[: len(self.iterate)])

    def pull(self, other: Received, gap: Tensor) -> None:
        """Move towards one neighbour. `gap` is its weights less this peer's."""
        self.iterate.add_(gap, alpha=other.weight)

    def adopt(self, received: Sequence[Received]) -> None:
        """Replace the model by the weighted sum of others': to catch up, and in a federated round."""
        self.model.values.zero_()
        for other in received:
            self.model.values.add_(other["model"], alpha=other.weight)
        self.iterate.copy_(self.model.weights)

    # For subclasses to call.

    def link_vector(self, peer: int, name: str) -> Tensor:
        """A vector in `links`, as long as the weights, that starts at zero."""
        if name not in self.links[peer]:
            self.links[peer][name] = torch.zeros_like(self.iterate)
        vector: Tensor = self.links[peer][name]
        return vector

    def log(self, **metrics: float | Tensor) -> None:
        """Record numbers of the method's own. Each one's mean over the round reaches logs and reports."""
        for name, value in metrics.items():
            self.peer.log(name, value)

    def warn(self, text: str) -> None:
        """Say that this peer's result is other than it seems. It reaches the summary."""
        self.peer.warnings.append(text)
