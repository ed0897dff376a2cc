"""The interface of a task. Given a `load`, `Task` as it stands learns classes or numbers from arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import condense
from peer.data.merging import with_common_classes
from peer.data.records import Dataset, Samples
from peer.learning import models
from peer.learning.batches import Augmentation
from peer.privacy.budget import Budget
from peer.tasks import metrics, private
from protocol.config.settings import Settings as RunSettings
from protocol.config.sizes import ArrayForm, Schema, SetFormat
from protocol.config.spec import RunSpec
from protocol.config.strict import Strict
from protocol.errors import InputError

# Input numbers in a batch of evaluation. On the CPU, small batches keep the activations in the cache.
EVALUATION_NUMBERS = {"cpu": 32 * 32 * 32, "cuda": 1000 * 32 * 32}
SET_BUDGET_SAMPLES, SET_BUDGET_BYTES = 20_000, 64 * 2**20  # by default a peer takes the lesser
PRIVATE_SHARERS = 16  # among so many members at most, private sets divide that in advance


class Condensed(NamedTuple):
    """A synthetic set as it travels, and what the audit found."""

    samples: Samples
    withheld: int = 0  # near copies of real samples, which were removed
    nearest: float | None = None  # the least distance to a real sample


class Task:
    """What is learnt. One instance reads the data; each peer then has its own, which is given the schema."""

    defaults: ClassVar[Mapping[str, Any]] = {}  # the run's settings that it changes
    Settings: ClassVar[type[Strict]] = Strict  # its own, which users give as task.KEY
    varying_axes: ClassVar[tuple[int, ...]] = ()  # of an exported program's input, beside the batch's

    def __init__(self, run: RunSettings, schema: Schema | None = None) -> None:
        self.run = run
        self.settings: Any = self.Settings.checked(run.task_settings, "task")
        self._schema = schema
        self._constants: dict[tuple[str, torch.dtype, torch.device], Tensor] = {}

    @property
    def schema(self) -> Schema:
        """The shape, type and classes of the run's samples, once they have been read."""
        assert self._schema is not None, "the data has not been read yet"
        return self._schema

    @property
    def classes(self) -> tuple[str, ...]:
        return self.schema.classes

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """The `Dataset.preprocessing` that the run has stored. It is None while a new run reads its data."""
        return (self._schema and self._schema.preprocessing) or None

    def constant(self, key: str, like: Tensor) -> Tensor:
        """An entry of the preprocessing, as in "mean" or "scale.mean", of the type and device of `like`."""
        if (key, like.dtype, like.device) not in self._constants:
            record = self.schema.preprocessing
            values = record[key] if key in record else reduce(getitem, key.split("."), record)
            with torch.inference_mode(False):
                self._constants[key, like.dtype, like.device] = like.new_tensor(values)
        return self._constants[key, like.dtype, like.device]

    # Reading.

    def load(self, source: str) -> Dataset:
        """Read `--dataset`, or one peer's own source. If the test split is empty, a fifth is held out."""
        raise NotImplementedError("a task must have a method load(self, source)")

    def load_all(self, source: str) -> Dataset:
        """The one data set that is dealt to all peers."""
        return with_common_classes([self.load(source)], self.run.data.classes)[0]

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        """One data set for each of the private sources, all with the same classes and preprocessing.

        `whole` says that no other machine holds a source.
        """
        data, loaded = self.run.data, []
        for source in [*sources, *filter(None, [data.test])]:
            loaded.append(self.load(source))
            self._schema = self._schema or loaded[0].schema  # so that the others can reuse its preprocessing
        return with_common_classes(loaded, data.classes, last_is_test=bool(data.test), holdout=data.holdout)

    def blank(self) -> Dataset:
        """A data set of the right form, for planning a run whose members bring their own data."""
        if not self.run.data.source:
            raise InputError("give --dataset an example of the members' data, which tells the model's size")
        return self.load_all(self.run.data.source)

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        """For `launcher predict`: a name for each sample in these files and folders, and the inputs."""
        raise InputError(f"to predict, {type(self).__name__} needs a method read_inputs(self, paths, warn)")

    # The model, its loss and its scores.

    def model(self) -> nn.Module:
        """The model of a run that names none."""
        return models.mlp(self.schema.shape, self.schema.outputs)

    def inputs(self, stored: Tensor) -> Tensor:
        """A batch of stored inputs as the model takes it."""
        return stored.float() if stored.is_floating_point() else stored

    def augmentation(self, synthetic: bool) -> Augmentation:
        return Augmentation()

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One loss for each sample."""
        if self.classes:
            return functional.cross_entropy(outputs, labels, reduction="none")
        errors = self.predictions(outputs) - labels
        if self._scales_labels:
            errors = errors / self.constant("label_std", errors)
        return errors.square().reshape(len(labels), -1).mean(1).float()

    def predictions(self, outputs: Tensor) -> Tensor:
        """The logits; or the numbers, in the labels' shape and units.

        Where the preprocessing has `label_mean` and `label_std`, the model gives standardized numbers.
        """
        if self.classes:
            return outputs
        numbers = outputs.reshape(outputs.shape[0], *self.schema.label.shape)
        if self._scales_labels:
            numbers = numbers.to(getattr(torch, self.schema.label.dtype))
            return numbers * self.constant("label_std", numbers) + self.constant("label_mean", numbers)
        return numbers

    @property
    def _scales_labels(self) -> bool:
        return self.schema.preprocessing.get("label_std") is not None

    def metrics(self, outputs: Tensor, labels: Tensor) -> dict[str, Any]:
        """Named scores of a whole test set, the main one first."""
        if self.classes:
            return metrics.classification(outputs.argmax(dim=1).numpy(), labels.numpy(), len(self.classes))
        return metrics.regression(self.predictions(outputs).numpy(), labels.numpy())

    def evaluation_batch(self, device: str) -> int:
        return max(4, EVALUATION_NUMBERS[device] // math.prod(self.schema.shape))

    # Export. The program is `from_program_inputs`, `inputs`, the model and `predictions`, in one piece.

    def for_export(self, model: nn.Module) -> tuple[Task, nn.Module]:
        """The task and the model to export, where peers hold only a part of the model."""
        return self, model

    def example_inputs(self, count: int) -> Tensor:
        """Made-up stored inputs, from torch's generator. The program is traced and checked on them."""
        shape, dtype = (count, *self.schema.shape), getattr(torch, self.schema.dtype)
        return (torch.rand(shape) if dtype.is_floating_point else torch.randint(2, shape)).to(dtype)

    def to_program_inputs(self, stored: Tensor) -> Tensor:
        """What the exported program is given for a batch of stored inputs."""
        return stored

    def from_program_inputs(self, given: Tensor) -> Tensor:
        """The inverse of `to_program_inputs`, in tensor operations."""
        return given

    def export_description(self) -> dict[str, Any]:
        """Entries of model.json, for those who make the program's inputs without Remnant."""
        return {"preprocessing": self.schema.preprocessing}

    # Synthetic sets.

    def counts(self, labels: np.ndarray) -> np.ndarray:
        """The samples of each class; without classes, all of them."""
        return np.bincount(labels, minlength=len(self.classes)) if self.classes else np.array([len(labels)])

    @property
    def blurs_sets(self) -> bool:
        """Whether synthetic samples lose detail on their way, so that they are unlike real ones."""
        return False

    def set_format(self) -> SetFormat:
        schema = self.schema
        sample = ArrayForm(schema.dtype, schema.shape).bytes
        budget = min(SET_BUDGET_SAMPLES * sample, SET_BUDGET_BYTES)
        return SetFormat(schema.dtype, schema.shape, schema.shape, budget)

    def condense(self, shard: Samples, seed: int, device: str) -> Condensed:
        """Synthetic samples that stand for the shard, and copy none of it. They leave the peer."""
        if self.run.synthetic.source == "real":  # the control experiment: as many samples, but real ones
            count = len(condense.condense_vectors(shard.inputs.astype("f4"), shard.labels, seed=seed).labels)
            return Condensed(shard.take(np.random.default_rng(seed).permutation(len(shard))[:count]))
        if shard.inputs.dtype.kind != "f" or (not self.classes and shard.labels.dtype.kind != "f"):
            return Condensed(shard.take(np.arange(0)))  # a mean of token ids or the like would mean nothing
        made = condense.condense_vectors(shard.inputs, shard.labels, seed=seed)
        return Condensed(Samples(made.inputs, made.labels), made.withheld, made.nearest)

    def condense_privately(
        self, shard: Samples, counts: np.ndarray, budget: Budget, seed: int, device: str
    ) -> Condensed:
        """The set under `--epsilon`. It may know the released `counts`, and what `budget` releases."""
        if not private.are_vectors(self.schema):
            return Condensed(shard.take(np.arange(0)))
        schema = self.schema
        label_bytes = 0 if self.classes else schema.label.bytes
        most = self.private_set_size(ArrayForm(schema.dtype, schema.shape).bytes + label_bytes)
        return Condensed(private.vector_set(shard, counts, budget, self.input_scale(), schema, most, seed))

    def private_set_size(self, sample_bytes: int) -> int:
        """The samples in one member's part of what a peer takes. More would be thinned on their way."""
        sharers = min(self.run.members, PRIVATE_SHARERS) if isinstance(self.run, RunSpec) else 1
        room = self.set_format().budget if self.run.synthetic.budget is None else self.run.synthetic.budget
        return room // sample_bytes // sharers

    def input_scale(self) -> private.Scale | None:
        """For private sets: a public mean and deviation of the stored inputs. Without one, it is sought."""
        return None

    def privacy_doubt(self, counts: np.ndarray, budget: Budget) -> str | None:
        """Whether a shard is too small for its budget. It tells of the true `counts`, so it must stay."""
        return private.doubt(counts, math.prod(self.schema.shape), budget, self.run.privacy)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """The inputs of a set that has travelled, as stored inputs."""
        return packed.copy()
