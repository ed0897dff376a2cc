"""What members must agree on beyond the settings. It follows from the data, the model and the method."""

import math
from functools import cached_property
from typing import Any, NamedTuple

from protocol.config.settings import Settings
from protocol.config.strict import Strict

MODEL = "model"  # the name under which the whole model travels
ITEM_BYTES = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "float16": 2,
    "float32": 4,
    "float64": 8,
}


class ArrayForm(NamedTuple):
    dtype: str  # one of ITEM_BYTES
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return ITEM_BYTES[self.dtype] * math.prod(self.shape)


class Schema(Strict):
    """What the run's samples look like. The defaults are those of pictures with classes."""

    shape: tuple[int, ...]  # of one input
    dtype: str = "uint8"
    classes: tuple[str, ...] = ()  # none, where labels are not classes
    label: ArrayForm = ArrayForm("int64", ())
    preprocessing: dict[str, Any] = {}  # what the task decided between the files and the inputs

    @property
    def outputs(self) -> int:
        """How many numbers the model gives for a sample."""
        return len(self.classes) or math.prod(self.label.shape)

    @property
    def strata(self) -> int:
        """How many counts describe a shard: one for each class, or else one for all its samples."""
        return len(self.classes) or 1


class SetFormat(NamedTuple):
    """The synthetic samples that may travel: their type, and the least and most of each dimension."""

    dtype: str
    least: tuple[int, ...]
    most: tuple[int, ...]
    budget: int  # bytes of others' sets that a peer takes, unless `synthetic.budget` says

    def allows(self, shape: tuple[int, ...]) -> bool:
        bounds = zip(self.least, shape, self.most, strict=False)
        return len(shape) == len(self.most) and all(low <= size <= high for low, size, high in bounds)


class Sizes(Schema):
    values: int  # how many numbers the model has, frozen ones aside
    shared: dict[str, ArrayForm]  # the tensors that the method sends in a round, in order
    sets: SetFormat

    def set_budget(self, settings: Settings) -> int:
        budget = settings.synthetic.budget
        return self.sets.budget if budget is None else budget

    def set_sample_bytes(self, shape: tuple[int, ...]) -> int:
        """Of one synthetic sample. A label travels only where it is no class: sets are sorted by class."""
        return ArrayForm(self.sets.dtype, shape).bytes + (0 if self.classes else self.label.bytes)

    @cached_property
    def shares_model(self) -> bool:
        return MODEL in self.shared

    def payload(self, settings: Settings, with_model: bool = False) -> dict[str, ArrayForm]:
        """The tensors of a round's message. A neighbour that catches up also needs the whole model."""
        extra = with_model and not self.shares_model
        return self.shared | ({MODEL: ArrayForm(settings.model.wire, (self.values,))} if extra else {})

    def payload_bytes(self, settings: Settings, with_model: bool = False) -> int:
        return sum(form.bytes for form in self.payload(settings, with_model).values())

    def checkpoint_every(self, settings: Settings) -> int:
        if settings.checkpoints.every is not None:
            return settings.checkpoints.every
        if settings.train.local_steps is None or settings.train.local_steps >= 50:
            return 1
        return 25 if self.values < 1_000_000 else 50
