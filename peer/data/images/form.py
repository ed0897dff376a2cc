"""The form that pictures are brought to."""

from dataclasses import dataclass

from protocol.errors import InputError

MIN_SIDE, MAX_SIDE = 8, 512


@dataclass(frozen=True)
class Form:
    """The side and the channels that images are brought to. `None` leaves the choice to the data."""

    size: int | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not MIN_SIDE <= self.size <= MAX_SIDE:
            raise InputError(f"data.size must be from {MIN_SIDE} to {MAX_SIDE}, not {self.size}")
        if self.channels not in (None, 1, 3):
            raise InputError(f"data.channels must be 1 or 3, not {self.channels}")
