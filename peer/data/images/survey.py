"""What a source holds, as far as the choice of a preprocessing depends on it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peer.data.images.assemble import Found, Images, Note
from peer.data.images.pictures import deep_values, opened
from peer.data.images.pixels import Range
from protocol.errors import InputError

_ORIENTATION_TAG = 0x0112


@dataclass
class Measures:
    """Of one split. Values are deep if they are not uint8."""

    arrays: bool  # not picture files
    channels: int = 1
    sizes: list[tuple[int, int]] = field(default_factory=list)  # each height and width that occurs
    # The extremes of the deep values: for each channel of arrays, and for all channels of pictures.
    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)
    whites: list[int] = field(default_factory=list)  # white by convention, for each type of deep values
    over_8_bits: int = 0  # how many values
    over_12_bits: int = 0

    def add_deep(self, values: np.ndarray) -> None:
        axes = (0, 2, 3) if self.arrays else None
        lows, highs = (np.ravel(found).astype(float) for found in (values.min(axes), values.max(axes)))
        if not np.isfinite(np.append(lows, highs)).all():
            raise InputError("the images hold NaN or infinity")
        self.lows = np.minimum(lows, self.lows or lows).tolist()
        self.highs = np.maximum(highs, self.highs or highs).tolist()
        white = 1 if values.dtype.kind in "bf" else 65535 if values.dtype.str[1:] == "u2" else 255
        self.whites = sorted({*self.whites, white})
        if highs.max() > 255:
            self.over_8_bits += int(np.count_nonzero(values > 255))
            self.over_12_bits += int(np.count_nonzero(values > 4095))


@dataclass(frozen=True)
class Survey:
    splits: list[Measures]  # training and, if there is one, test
    classes: tuple[str, ...]
    numbered: bool
    warnings: tuple[Note, ...]
    own_steps: tuple[str, ...]
    levels: Range | None

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> Survey:
        splits = [
            Measures(**{**split, "sizes": list(map(tuple, split["sizes"]))}) for split in facts["splits"]
        ]
        warnings = tuple(map(tuple, facts["warnings"]))
        classes, own_steps = tuple(facts["classes"]), tuple(facts["own_steps"])
        return cls(splits, classes, facts["numbered"], warnings, own_steps, facts["levels"])


def survey(found: Found) -> Survey:
    splits = list(map(measure, found.images))
    return Survey(splits, found.classes, found.numbered, found.warnings, found.own_steps, found.levels)


def measure(images: Images) -> Measures:
    if isinstance(images, np.ndarray):
        _, channels, height, width = images.shape
        measures = Measures(True, channels, [(height, width)])
        if images.dtype != np.uint8:
            measures.add_deep(images)
        return measures
    measures, sizes = Measures(False), set()
    for i, item in enumerate(images):
        with opened(item, i) as picture:
            turned = "exif" in picture.info and picture.getexif().get(_ORIENTATION_TAG) in (5, 6, 7, 8)
            sizes.add(picture.size if turned else picture.size[::-1])
            if picture.mode not in ("1", "L", "LA") and not picture.mode.startswith(("I", "F")):
                measures.channels = 3
            if (values := deep_values(picture, item)) is not None:
                measures.add_deep(values)
    measures.sizes = sorted(sizes)
    return measures
