"""Arrays to and from the device."""

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: str) -> Tensor:
    """A copy on the device, by way of pinned memory."""
    staged = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=device == "cuda")
    staged.numpy()[...] = array
    return staged.to(device, non_blocking=True)


def download(tensors: list[Tensor], device: str) -> list[np.ndarray]:
    """Peers take turns on a shared GPU, so this waits for it once only, and asleep."""
    tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if device == "cuda":
        done = torch.cuda.Event(blocking=True)
        done.record()
        done.synchronize()
    return [tensor.numpy() for tensor in tensors]
