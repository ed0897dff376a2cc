"""Which stored values are black and white, where the values are not uint8."""

from collections.abc import Sequence

import numpy as np

from peer.data.images.pixels import USUAL_RANGES, Range
from peer.data.images.survey import Measures
from protocol.errors import InputError

_HOT_SHARE = 1 / 1000


def extremes(deep: Sequence[Measures]) -> tuple[float, float]:
    return min(min(split.lows) for split in deep), max(max(split.highs) for split in deep)


def usual_range(deep: Sequence[Measures], spare_hot_pixels: bool = True) -> Range | None:
    """The narrowest usual range that holds the values, unless they would be all but black in it."""
    low, high = extremes(deep)
    over_8, over_12 = sum(split.over_8_bits for split in deep), sum(split.over_12_bits for split in deep)
    if spare_hot_pixels and 0 < over_12 <= _HOT_SHARE * over_8:
        high = 4095
    for bottom, top in USUAL_RANGES:
        if low >= bottom - top / 1000 and high <= top * 1.001:
            return ([bottom], [top]) if top == 1 or high > (top + 1) / 16 else None
    return None


def stretch(deep: Sequence[Measures]) -> Range:
    """From the least value to the greatest. By channel, it undoes the usual mean and deviation by channel."""
    if len({len(split.lows) for split in deep}) > 1:
        low, high = extremes(deep)
        return [low], [high]
    lows, highs = [split.lows for split in deep], [split.highs for split in deep]
    return np.min(lows, axis=0).tolist(), np.max(highs, axis=0).tolist()


def common_levels(each: Sequence[Range | None], channels: int) -> Range | None:
    """The extremes of all sources' pixels, if every source has them and there is something to stretch."""
    known = [own for own in each if own]
    if len(known) < len(each):
        return None
    if any(len(lows) != channels for lows, _ in known):
        known = [([min(lows)], [max(highs)]) for lows, highs in known]
    lows, highs = np.min(known, axis=0)[0], np.max(known, axis=0)[1]
    return (lows.tolist(), highs.tolist()) if 0 < (highs - lows).min() < 255 else None


def range_of_type(deep: Sequence[Measures], otherwise: str) -> Range:
    """The range that the number type has by convention, so that it depends on no values. They must fit it."""
    span = usual_range(deep)
    if span and all(span == ([0], [white]) for split in deep for white in split.whites):
        return span
    low, high = extremes(deep)
    raise InputError(f"the images are not 8-bit, and have values from {low:g} to {high:g}; {otherwise}")


def range_warnings(split: Measures, span: Range, name: str) -> list[tuple[str, str]]:
    """Whether the split loses much of its content in `span`."""
    (low, high), black, white = extremes([split]), min(span[0]), max(span[1])
    facts = f"the values of {name} go from {low:g} to {high:g}, and the run's from {black:g} to {white:g}"
    if max(black - low, high - white) > (white - black) / 20:
        return [("clipped_values", f"{facts}; those outside are clipped (data.range sets the run's)")]
    if high - black < (white - black) / 16:
        return [("dark_images", f"{facts}; these images are all but black (data.range sets the run's)")]
    return []
