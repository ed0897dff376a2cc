"""Classifying pictures, which are stored as uint8, N x C x H x W."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import condense
from condense.private import packed_shape, private_pictures
from peer.api import Augmentation, Budget, Dataset, InputError, Samples, Task
from peer.learning import models
from peer.learning.normalization import doubts_about, normalization_for
from peer.tasks import private
from peer.tasks.jitter import Jitter, Refocus
from peer.tasks.task import EVALUATION_NUMBERS, Condensed
from protocol.config.sizes import SetFormat
from protocol.record import migration

IMAGES_IN_BUDGET = 1500
PRIVATE_VALUES_IN_BUDGET = 2**25  # private sets are all that peers train on, so they take more of them


class Images(Task):
    mixed_side: int | None = None  # the most that is kept of pictures of several sizes, if not the usual

    def load(self, source: str) -> Dataset:
        from peer.data.images import load

        return self._with_normalization(load(source, **self._reading()))[0]

    def load_all(self, source: str) -> Dataset:
        return self.load(source)

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        from peer.data.images import load_each

        data, reading = self.run.data, self._reading()
        # A run that was planned without data has stored no scale, so no machine's values may decide one.
        whole &= bool(reading["preprocessing"]) or self._schema is None or self._continues_format_1
        loaded = load_each(
            sources,
            test=data.test,
            whole=whole,
            skip_other_classes=data.skip_other_classes,
            holdout=data.holdout,
            **reading,
        )
        return self._with_normalization(*loaded)

    @property
    def _continues_format_1(self) -> bool:
        """Such a run decides its preprocessing anew, since the earlier one stored none."""
        return bool(self.run.from_run) and self.preprocessing == migration.PREPROCESSING_1

    def _with_normalization(self, *loaded: Dataset) -> list[Dataset]:
        """A new run looks up that of its pretrained weights. An encoder applies its own."""
        model, found = self.run.model, (self.preprocessing or {}).get("normalization")
        if not model.has_encoder and (model.normalization or self._schema is None):
            found = normalization_for(model)
        record, warnings = {"normalization": found} if found else {}, doubts_about(found)
        return [
            replace(data, preprocessing=data.preprocessing | record, warnings=data.warnings + warnings)
            for data in loaded
        ]

    def _reading(self) -> dict:
        from peer.data.cache import cache_folder

        data, record = self.run.data, self.preprocessing or {}
        form = {"size": data.size, "channels": data.channels, "value_range": data.range}
        form |= {"mixed_side": self.mixed_side} if self.mixed_side else {}
        return {
            "cache": cache_folder(),
            "classes": data.classes,
            "label": data.label,
            "preprocessing": record if "version" in record and not self._continues_format_1 else None,
            **form,
        }

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        from peer.data.images import read_inputs

        return read_inputs(paths, self._record, lambda text: warn("input", text))

    @property
    def _record(self) -> dict[str, Any]:
        """The whole preprocessing. Format 1 stored none, and a private run knows only its settings."""
        given = self.run.data.range
        span = given and {"black": [given[0]], "white": [given[1]]}
        return {
            **migration.PREPROCESSING_1,
            "shape": self.schema.shape,
            "range": span,
        } | self.schema.preprocessing

    def blank(self) -> Dataset:
        data = self.run.data
        if not (data.classes and data.size and data.channels):
            wanted = {"--classes A,B": data.classes, "--set data.size=N": data.size}
            wanted["--set data.channels=1|3"] = data.channels
            raise InputError(
                "members with their own folders cannot see each other's classes and picture sizes; give "
                + " ".join(option for option, value in wanted.items() if not value)
            )
        nothing = Samples(np.zeros((0, data.channels, data.size, data.size), np.uint8), np.zeros(0, np.int64))
        classes = tuple(name.strip() for name in data.classes)
        return self._with_normalization(
            Dataset(nothing, nothing, classes, self._reading()["preprocessing"] or {})
        )[0]

    def model(self) -> nn.Module:
        return models.lenet(self.schema.shape, len(self.classes))

    def inputs(self, stored: Tensor) -> Tensor:
        """Grey levels become floats in [-1, 1], or are normalized as the pretrained weights expect."""
        layout = models.layout_of(self.run.model.name)
        if "normalization" not in self.schema.preprocessing:
            return stored.to(torch.float32, memory_format=layout, copy=True).div_(127.5).sub_(1)
        pixels = stored.float()
        mean, std = (self.constant(f"normalization.{key}", pixels).view(-1, 1, 1) for key in ("mean", "std"))
        if self.schema.shape[0] == 1 and self.run.model.name not in models.TORCHVISION_NAMES:
            mean, std = mean.mean(), std.mean()  # only torchvision's models take three channels for grey
        return ((pixels / 255 - mean) / std).clone(memory_format=layout)

    def example_inputs(self, count: int) -> Tensor:
        return torch.randint(256, (count, *self.schema.shape), dtype=torch.uint8)

    def to_program_inputs(self, stored: Tensor) -> Tensor:
        """The file's own pixels, in [-1, 1]. Whatever else the run does to them is part of the program."""
        pixels = stored.float()
        if self._record.get("levels"):
            black, step = self._levels(pixels)
            pixels = black + pixels * step
        return pixels / 127.5 - 1

    def from_program_inputs(self, given: Tensor) -> Tensor:
        pixels = (given + 1) * 127.5
        if self._record.get("levels"):
            black, step = self._levels(pixels)
            pixels = ((pixels - black) / step).round().clamp(0, 255)
        return pixels

    def _levels(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """For each channel, the file's value of stored black, and the step to the next stored level."""
        black, white = (
            like.new_tensor(self._record["levels"][end]).view(-1, 1, 1) for end in ("black", "white")
        )
        return black, (white - black).clamp(min=1e-3) / 255

    def export_description(self) -> dict[str, Any]:
        from peer.data.images import describe

        return {"input": {"layout": "NCHW"}, "preprocessing": describe(self._record | {"levels": None})}

    def augmentation(self, synthetic: bool) -> Augmentation:
        train, (channels, height, width) = self.run.train, self.schema.shape
        flip = channels == 3 if train.flip is None else train.flip
        if synthetic and self.run.privacy.epsilon:
            return Refocus((width, height), self.run.synthetic.shift, self.run.synthetic.scale, flip)
        if synthetic:
            return Jitter((width, height), self.run.synthetic.shift, self.run.synthetic.scale, flip)
        return Jitter((width, height), train.shift, 0, flip)

    def evaluation_batch(self, device: str) -> int:
        return max(4, EVALUATION_NUMBERS[device] // math.prod(self.schema.shape[1:]))

    @property
    def blurs_sets(self) -> bool:
        return condense.RECIPES[self.run.synthetic.recipe].tiles_for(self.schema.shape) > 1

    def set_format(self) -> SetFormat:
        """A synthetic picture may travel at down to a quarter of each side."""
        channels, height, width = shape = self.schema.shape
        budget = IMAGES_IN_BUDGET * math.prod(shape)
        if self.run.privacy.epsilon:
            budget = max(budget, min(PRIVATE_VALUES_IN_BUDGET, 8 * budget))
        return SetFormat("uint8", (channels, height // 4, width // 4), shape, budget)

    def condense(self, shard: Samples, seed: int, device: str) -> Condensed:
        settings = self.run.synthetic
        changes = {"size_rule": settings.size_rule, "source": settings.source}
        iterations = {} if settings.iterations is None else {"iterations": settings.iterations}
        recipe = replace(condense.RECIPES[settings.recipe], **changes, **iterations)  # type: ignore[arg-type]
        made = condense.condense(shard.inputs, shard.labels, recipe, seed=seed, device=device)
        return Condensed(Samples(made.packed, made.labels), made.withheld, made.nearest)

    def condense_privately(
        self, shard: Samples, counts: np.ndarray, budget: Budget, seed: int, device: str
    ) -> Condensed:
        most = self.private_set_size(math.prod(packed_shape(self.schema.shape)))
        steps, left = self.run.synthetic.iterations, private.remainder(budget)
        made = private_pictures(shard.inputs, shard.labels, counts, left, most=most, steps=steps, seed=seed)
        return Condensed(Samples(*made))

    def privacy_doubt(self, counts: np.ndarray, budget: Budget) -> str | None:
        return private.doubt(counts, private.PICTURE_WIDTH, budget, self.run.privacy)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        _, height, width = self.schema.shape
        return condense.unpack(packed.copy(), (height, width))
