"""Arrays to and from the device."""

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: str) -> Tensor:
    """A copy on the device, by way of pinned memory."""
    if device == "cpu":
        return torch.from_numpy(array.copy())
    staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def download(tensors: list[Tensor], device: str) -> list[np.ndarray]:
    """Peers take turns on a shared GPU, so this waits for it once only, and asleep."""
    if device == "cuda":
        tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        done = torch.cuda.Event(blocking=True)
        done.record()
        done.synchronize()
    return [tensor.numpy() for tensor in tensors]
