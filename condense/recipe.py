"""The settings of a condensation, and the sizes that follow from them."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from condense.embedders import EMBEDDERS

MIN_CLASS = 30  # distinct samples, below which the safe rule shares nothing of a class
MIN_GROUP = 10  # distinct samples behind each image, under the safe rule
MAX_IMAGES = 1000  # per class, which bounds memory
MIN_SIDE = 4  # of a packed image


Amount = Annotated[float, Field(ge=0)]
AtLeastOne = Annotated[int, Field(ge=1)]


@dataclass(frozen=True, config=ConfigDict(strict=True, allow_inf_nan=False, extra="forbid"))
class Recipe:
    """How to condense. The defaults are the `fast` recipe; docs/condensation.md explains each field."""

    iterations: Annotated[int, Field(ge=0)] | None = None
    lr: Annotated[float, Field(gt=0)] = 0.1
    tiles: AtLeastOne | None = None
    size_rule: Literal["safe", "paper"] = "safe"
    source: Literal["synthetic", "real"] = "synthetic"
    embedders: Annotated[tuple[str, ...], Field(min_length=1)] = ("light",)
    augment: bool = False
    decay: bool = True
    spectrum: bool = True
    real_per_image: AtLeastOne = 2
    group_weight: Amount = 0.1
    spread_weight: Amount = 1.0

    @field_validator("embedders")
    @classmethod
    def _embedders_exist(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not set(names) <= EMBEDDERS.keys():
            raise ValueError(f"embedders must be among {', '.join(EMBEDDERS)}")
        return names

    def iterations_for(self, channels: int) -> int:
        if self.iterations is None:
            return 200 if channels > 1 else 100
        return self.iterations

    def tiles_for(self, shape: tuple[int, ...]) -> int:
        """Images per side of a slot, the bytes of one full-size image, for images shaped CxHxW."""
        channels, side = shape[0], min(shape[1:])
        if self.tiles is None:
            return 4 if side >= 128 else 2 if side >= (32 if channels > 1 else 48) else 1
        if self.tiles > 1 and side // self.tiles < MIN_SIDE:
            raise ValueError(
                f"tiles={self.tiles} leaves under {MIN_SIDE} of the images' {side} pixels a side"
            )
        return self.tiles

    def count(self, samples: int, tiles: int) -> int:
        """How many images to make for a class with this many distinct samples."""
        budget = min(max(10, samples // 100) * tiles**2, MAX_IMAGES)
        if self.size_rule == "paper":
            return budget
        return min(budget, samples // MIN_GROUP) if samples >= MIN_CLASS else 0


RECIPES = {
    "paper": Recipe(
        iterations=150,
        lr=0.01,
        tiles=1,
        embedders=("cnn", "lenet", "resnet"),
        augment=True,
        decay=False,
        spectrum=False,
        real_per_image=6,
        group_weight=0.0,
        spread_weight=0.0,
    ),
    "fast": Recipe(),
}
