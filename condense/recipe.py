"""The settings of a condensation, and the sizes that follow from them."""

import math
from dataclasses import dataclass

from condense.embedders import EMBEDDERS

MIN_CLASS = 30  # distinct samples, below which the safe rule shares nothing of a class
MIN_GROUP = 10  # distinct samples behind each image, under the safe rule
MAX_IMAGES = 1000  # per class, which bounds memory
MIN_SIDE = 4  # of a packed image


@dataclass(frozen=True)
class Recipe:
    """How to condense. The defaults are the `fast` recipe; docs/condensation.md explains each field."""

    iterations: int | None = None
    lr: float = 0.1
    tiles: int | None = None
    size_rule: str = "safe"
    source: str = "synthetic"
    embedders: tuple[str, ...] = ("light",)
    augment: bool = False
    decay: bool = True
    spectrum: bool = True
    real_per_image: int = 2
    group_weight: float = 0.1
    spread_weight: float = 1.0

    def __post_init__(self) -> None:
        names = self.embedders if isinstance(self.embedders, tuple) else ()
        checks = {
            "iterations": (
                self.iterations is None or _whole(self.iterations, 0),
                "None or a whole number, 0 or more",
            ),
            "lr": (_amount(self.lr) and self.lr > 0, "a positive number"),
            "tiles": (self.tiles is None or _whole(self.tiles, 1), "None or a whole number, 1 or more"),
            "size_rule": (self.size_rule in ("safe", "paper"), "'safe' or 'paper'"),
            "source": (self.source in ("synthetic", "real"), "'synthetic' or 'real'"),
            "embedders": (
                bool(names) and all(name in tuple(EMBEDDERS) for name in names),
                f"a tuple of names out of {', '.join(EMBEDDERS)}",
            ),
            "augment": (isinstance(self.augment, bool), "True or False"),
            "decay": (isinstance(self.decay, bool), "True or False"),
            "spectrum": (isinstance(self.spectrum, bool), "True or False"),
            "real_per_image": (_whole(self.real_per_image, 1), "a whole number, 1 or more"),
            "group_weight": (_amount(self.group_weight), "a number, 0 or more"),
            "spread_weight": (_amount(self.spread_weight), "a number, 0 or more"),
        }
        for field, (valid, expected) in checks.items():
            if not valid:
                raise ValueError(f"{field} must be {expected}, not {getattr(self, field)!r}")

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


def _whole(value: object, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def _amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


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
