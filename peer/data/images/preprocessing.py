"""What happens between a file and the uint8 input: decided once for a run, recorded, and applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peer.data.images import ranges
from peer.data.images.assemble import Images, Note
from peer.data.images.form import MAX_SIDE, MIN_SIDE, Form
from peer.data.images.pictures import from_pictures
from peer.data.images.pixels import Range, Shape, from_array, quantized
from peer.data.images.survey import Measures, Survey
from protocol.errors import InputError
from protocol.record import migration

VERSION = 2
RELEASED = migration.PREPROCESSING_1
KEPT_SIDE = 256  # pictures of one size keep it, up to this


@dataclass(frozen=True)
class Preprocessing:
    shape: Shape
    span: Range | None = None  # for values that are not uint8
    standardized: bool = False  # the source's values have no known relation to pixels
    own_steps: tuple[str, ...] = ()  # transforms in the user's function that prediction cannot repeat
    version: int = VERSION
    levels: Range | None = None  # 8-bit pixels that are stretched to black and white, as the last step

    def to_json(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "shape": list(self.shape),
            "range": _range_to_json(self.span),
            "levels": _range_to_json(self.levels),
            "standardized": self.standardized,
            "own_steps": list(self.own_steps),
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Preprocessing:
        if record.get("version") not in (1, VERSION) or len(record.get("shape", ())) != 3:
            raise InputError(f"this version cannot apply the preprocessing {dict(record)} to images")
        span, levels = (
            ends and (ends["black"], ends["white"]) for ends in map(record.get, ("range", "levels"))
        )
        standardized, own_steps = record.get("standardized", False), tuple(record.get("own_steps", ()))
        return cls(tuple(record["shape"]), span, standardized, own_steps, record["version"], levels)

    def able_to_read(self, splits: Sequence[Measures]) -> Preprocessing:
        """With a range, if `splits` need one and the run has seen only 8-bit images."""
        if self.span or not (deep := [split for split in splits if split.lows]):
            return self
        return replace(self, span=ranges.range_of_type(deep, "the run knows only 8-bit images: convert them"))

    def apply(self, images: Images) -> np.ndarray:
        if isinstance(images, np.ndarray):
            pixels = from_array(images, self.shape, self.span)
        else:
            pixels = from_pictures(images, self.shape, self.span)
        return quantized(pixels, self.levels) if self.levels else pixels

    def warnings(self, splits: Sequence[Measures]) -> list[Note]:
        """What is lost when this is applied to a source's splits."""
        names = ("the images", "the test images")
        return [
            note
            for split, name in zip(splits, names, strict=False)
            if self.span and split.lows
            for note in ranges.range_warnings(split, self.span, name)
        ]

    def unfit_for_files(self) -> str | None:
        """Why picture files cannot be treated as the training images were, and the way out."""
        if self.standardized:
            return (
                "the training images were standardized in a way that cannot be undone, so the model "
                "does not fit picture files; predict on an NPZ file of images standardized alike, "
                "or train on the pixels themselves"
            )
        if self.own_steps:
            return (
                f"prediction cannot repeat the data function's {', '.join(self.own_steps)} on picture files; "
                "predict on an NPZ file of uint8 images that have been through it, or train without it"
            )
        return None


def _range_to_json(span: Range | None) -> dict[str, list[float]] | None:
    return {"black": list(span[0]), "white": list(span[1])} if span else None


def is_released(record: Mapping[str, Any] | None) -> bool:
    return record is not None and record.get("version") == RELEASED["version"]


def decide(
    sources: Sequence[Survey], form: Form, scored: Sequence[Survey] = (), whole: bool = True
) -> Preprocessing:
    """From the training splits of `sources`. Unless they are the `whole` run's, no value sets the range."""
    training = [source.splits[0] for source in sources]
    for source in sources:
        _check_splits(source.splits, form)
    own_steps = tuple(sorted({step for source in (*sources, *scored) for step in source.own_steps}))
    steps = Preprocessing(_shape(training, form), own_steps=own_steps)
    if form.value_range:
        return replace(steps, span=([form.value_range[0]], [form.value_range[1]]))
    if whole:
        steps = replace(steps, levels=ranges.common_levels([s.levels for s in sources], steps.shape[0]))
    deep = [split for split in training if split.lows]
    # Where all training images are 8-bit, a range does not touch them, and only the test images can tell it.
    used = deep or [split for source in (*sources, *scored) for split in source.splits if split.lows]
    if not used:
        return steps
    if not whole:
        advice = "members cannot see each other's, so give all the same --set 'data.range=[BLACK, WHITE]'"
        return replace(steps, span=ranges.range_of_type(used, advice))
    span = ranges.usual_range(used)
    if ranges.extremes(used)[1] > 16 and any(s.whites == [1] and 0 < max(s.highs) <= 1 for s in used):
        raise InputError(
            f"some sources have values up to 1, and others up to {ranges.extremes(used)[1]:g}; "
            "save them on one scale, or set data.range"
        )
    standardized = not span and any(split.arrays for split in deep)
    return replace(steps, span=span or ranges.stretch(used), standardized=standardized)


def decide_as_released(sources: Sequence[Survey], form: Form) -> list[Preprocessing]:
    """As version 0.2 did: test splits count too, and each source has its own range."""
    shape, found = _shape([split for source in sources for split in source.splits], form), []
    for source in sources:
        deep = [split for split in source.splits if split.lows]
        usual = ranges.usual_range(deep, spare_hot_pixels=False) if deep else None
        stretched = ranges.stretch(deep) if deep and not usual else None
        standardized = bool(stretched) and deep[0].arrays
        found.append(Preprocessing(shape, usual or stretched, standardized, version=RELEASED["version"]))
    return found


def _check_splits(splits: Sequence[Measures], form: Form) -> None:
    shapes = dict.fromkeys((split.channels, *split.sizes[0]) for split in splits if split.arrays)
    if len(shapes) > 1 and not (form.size and form.channels):
        both = " and ".join(map(str, shapes))
        raise InputError(f"the splits' images differ in shape, {both}; set data.size and data.channels")


def _shape(splits: Sequence[Measures], form: Form) -> Shape:
    for split in splits:
        if split.channels in (2, 4) and not form.channels:
            raise InputError(
                f"the images have {split.channels} channels; if the last is alpha, set data.channels"
            )
    channels = form.channels or max(split.channels for split in splits)
    if form.size:
        return channels, form.size, form.size
    sizes = {size for split in splits for size in split.sizes}
    longest, shortest = max(map(max, sizes)), min(map(min, sizes))
    arrays = all(split.arrays for split in splits)
    if len(sizes) == 1:
        height, width = sizes.pop()
        if shortest >= MIN_SIDE and longest <= (MAX_SIDE if arrays else KEPT_SIDE):
            return channels, height, width
        if arrays:
            raise InputError(
                f"images of {height}x{width} are outside {MIN_SIDE} to {MAX_SIDE}; set data.size"
            )
    side = max(MIN_SIDE, min(longest, form.mixed_side, MAX_SIDE))
    return channels, side, side


def describe(record: Mapping[str, Any]) -> dict[str, Any]:
    """The `preprocessing` of an export's model.json: the steps from a file to the model's input."""
    steps = Preprocessing.from_json(record)
    channels, height, width = steps.shape
    black, white = (np.broadcast_to(end, channels) / 255 for end in steps.levels or (0, 255))
    return {
        "mode": "L" if channels == 1 else "RGB",
        "resize": {"height": height, "width": width, "filter": "bilinear"},
        "divide_by": 255,
        "mean": ((white + black) / 2).tolist(),
        "std": ((white - black) / 2).tolist(),
        **steps.to_json(),
        "warning": steps.unfit_for_files(),
    }
