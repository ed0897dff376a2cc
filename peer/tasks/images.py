"""Classifying pictures, which are stored as uint8, N x C x H x W."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import condense
from peer.api import Augmentation, Dataset, InputError, Samples, Task
from peer.learning import models
from peer.tasks.task import EVALUATION_NUMBERS, Condensed
from protocol.config.sizes import SetFormat
from protocol.record import migration

IMAGES_IN_BUDGET = 1500


@dataclass(frozen=True)
class Jitter(Augmentation):
    """Shifts, zooms and mirrors. What it draws is the 2 x 3 matrix that warps each picture."""

    sides: tuple[int, ...]  # width and height
    shift: float = 0  # of the side; in whole pixels, which keeps a picture sharp, unless it is also zoomed
    scale: float = 0
    flip: bool = False
    width = 6

    @property
    def _is_on(self) -> bool:
        return bool(self.shift or self.scale or self.flip)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        warps = np.zeros((count, self.width), np.float32)
        if self._is_on:
            zoom = 1 + self.scale * random.uniform(-1, 1, count)
            warps[:, 0] = zoom * (random.choice((-1, 1), count) if self.flip else 1)
            warps[:, 4] = zoom
            if self.scale:
                warps[:, 2::3] = random.uniform(-2, 2, (count, 2)) * self.shift
            else:
                sides = np.array(self.sides)
                reach = np.round(self.shift * sides).astype(int)
                warps[:, 2::3] = random.integers(-reach, reach + 1, (count, 2)) * 2 / sides
        return warps

    def apply(self, inputs: Tensor, drawn: Tensor) -> Tensor:
        images = inputs.float()
        if not self._is_on:
            return images
        grid = functional.affine_grid(drawn.view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


class Images(Task):
    mixed_side: int | None = None  # the most that is kept of pictures of several sizes, if not the usual

    def load(self, source: str) -> Dataset:
        from peer.data.images import load

        return load(source, **self._reading())

    def load_all(self, source: str) -> Dataset:
        return self.load(source)

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        from peer.data.images import load_each

        data = self.run.data
        return load_each(
            sources,
            test=data.test,
            whole=whole,
            skip_other_classes=data.skip_other_classes,
            **self._reading(),
        )

    def _reading(self) -> dict:
        """A run that continues one of format 1 decides anew, since that stored nothing."""
        from peer.data.cache import cache_folder

        data, record = self.run.data, self.preprocessing
        form = {"size": data.size, "channels": data.channels, "value_range": data.range}
        form |= {"mixed_side": self.mixed_side} if self.mixed_side else {}
        return {
            "cache": cache_folder(),
            "classes": data.classes,
            "label": data.label,
            "preprocessing": None if self.run.from_run and record == migration.PREPROCESSING_1 else record,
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
        return Dataset(nothing, nothing, tuple(name.strip() for name in data.classes))

    def model(self) -> nn.Module:
        return models.lenet(self.schema.shape, len(self.classes))

    def inputs(self, stored: Tensor) -> Tensor:
        """Grey levels become floats in [-1, 1]."""
        layout = models.layout_of(self.run.model.name)
        return stored.to(torch.float32, memory_format=layout, copy=True).div_(127.5).sub_(1)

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
        if synthetic:
            return Jitter((width, height), self.run.synthetic.shift, self.run.synthetic.scale, flip)
        return Jitter((width, height), train.shift, 0, flip)

    def evaluation_batch(self, device: str) -> int:
        return max(4, EVALUATION_NUMBERS[device] // math.prod(self.schema.shape[1:]))

    def set_format(self) -> SetFormat:
        """A synthetic picture may travel at down to a quarter of each side."""
        channels, height, width = shape = self.schema.shape
        return SetFormat(
            "uint8", (channels, height // 4, width // 4), shape, IMAGES_IN_BUDGET * math.prod(shape)
        )

    def condense(self, shard: Samples, seed: int, device: str) -> Condensed:
        settings = self.run.synthetic
        changes = {"size_rule": settings.size_rule, "source": settings.source}
        iterations = {} if settings.iterations is None else {"iterations": settings.iterations}
        recipe = replace(condense.RECIPES[settings.recipe], **changes, **iterations)  # type: ignore[arg-type]
        made = condense.condense(shard.inputs, shard.labels, recipe, seed=seed, device=device)
        return Condensed(Samples(made.packed, made.labels), made.withheld, made.nearest)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        _, height, width = self.schema.shape
        return condense.unpack(packed.copy(), (height, width))
