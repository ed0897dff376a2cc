"""A training step as a CUDA graph: one launch in place of hundreds."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def captured(step: Callable[[], None], changed: Sequence[Tensor]) -> Callable[[], None]:
    """`step` as a graph. Capturing needs a trial run, whose effect on `changed` is undone."""
    before = [tensor.clone() for tensor in changed]
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    for tensor, value in zip(changed, before, strict=True):
        tensor.copy_(value)
    return graph.replay
