"""From neighbours' tensors as they arrive, to what a method is given to mix."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from peer.learning.flat import FlatModel
from peer.learning.limits import Limits
from peer.learning.transfer import upload
from peer.methods.method import Received


class Arrival(NamedTuple):
    """One neighbour's tensors, still on the host."""

    peer: int
    weight: float
    arrays: Mapping[str, np.ndarray] | None  # None: they could not be decoded
    samples: int = 0
    restart: bool = False  # the link's two ends disagree on its past


def admitted(arrivals: Sequence[Arrival], limits: Limits, device: str) -> list[Received]:
    sizes = limits.believed_sizes({arrival.peer: arrival.samples for arrival in arrivals})
    return [
        Received(peer, weight, sizes[peer], partial(_read, arrays, device))
        for peer, weight, arrays, *_ in arrivals
        if arrays is not None and limits.admits_tensors(peer, weight, arrays)
    ]


def _read(arrays: Mapping[str, np.ndarray], device: str, name: str) -> Tensor:
    tensor = upload(arrays[name], device)
    return tensor.float() if tensor.is_floating_point() else tensor


def as_mean(received: list[Received], arrivals: Sequence[Arrival], by_samples: bool) -> list[Received]:
    """With weights that still add up to 1, where an arrival was left out or its size was cut."""
    if [other.samples for other in received] == [arrival.samples for arrival in arrivals]:
        return received
    weights = [max(1, other.samples) if by_samples else other.weight for other in received]
    return [replace(other, weight=w / sum(weights)) for other, w in zip(received, weights, strict=True)]


def keep_variances_positive(model: FlatModel) -> None:
    for name, buffer in model.module.named_buffers() if len(model.statistics) else ():
        if name.endswith("running_var"):
            buffer.data.clamp_(min=0)
