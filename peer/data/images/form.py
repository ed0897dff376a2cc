"""The form that pictures are brought to."""

import math
from dataclasses import dataclass

from protocol.errors import InputError

MIN_SIDE, MAX_SIDE = 8, 512
MIXED_SIDE = 64


@dataclass(frozen=True)
class Form:
    """What the user asks images to be brought to. `None` leaves the choice to the data."""

    size: int | None = None
    channels: int | None = None
    value_range: tuple[float, float] | None = None  # black and white, for values that are not uint8
    mixed_side: int = MIXED_SIDE  # the most that is kept of pictures of several sizes, or of large ones

    def __post_init__(self) -> None:
        if self.size is not None and not MIN_SIDE <= self.size <= MAX_SIDE:
            raise InputError(f"data.size must be from {MIN_SIDE} to {MAX_SIDE}, not {self.size}")
        if self.channels not in (None, 1, 3):
            raise InputError(f"data.channels must be 1 or 3, not {self.channels}")
        if self.value_range and not -math.inf < self.value_range[0] < self.value_range[1] < math.inf:
            raise InputError(f"data.range must be a number and a larger one, not {list(self.value_range)}")
