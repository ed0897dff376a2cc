"""How good a model is, and where it lies."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from peer.data.records import Samples
from peer.learning.flat import FlatModel
from peer.tasks import metrics

# Pixels a batch. On the CPU, small batches keep the activations in the cache.
BATCH_PIXELS = {"cpu": 32 * 32 * 32, "cuda": 1000 * 32 * 32}
SKETCH_LENGTH = 256


def evaluate(model: FlatModel, split: Samples, classes: int, limit: int | None) -> dict[str, Any]:
    device = model.values.device
    images, labels = torch.from_numpy(split.inputs[:limit]), split.labels[:limit]
    size = max(4, BATCH_PIXELS[device.type] // math.prod(images.shape[2:]))
    model.module.eval()
    with torch.inference_mode():
        logits = torch.cat(
            [model.module(model.inputs(batch.to(device))) for batch in images.split(size)]
        ).cpu()
    model.train()
    loss = functional.cross_entropy(logits, torch.from_numpy(labels)).item()
    pairs = labels * classes + logits.argmax(dim=1).numpy()
    confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    return {
        "samples": len(labels),
        "loss": loss if math.isfinite(loss) else None,
        **metrics.scores(confusion),
    }


def sketch(model: FlatModel) -> list[float]:
    """A fixed random projection of the parameters, which roughly keeps distances between models."""
    weights = model.weights.cpu().numpy()
    signs = np.random.default_rng(0).integers(0, 2, len(weights), dtype=np.int8) * 2 - 1
    signed = np.pad(weights * signs, (0, -len(weights) % SKETCH_LENGTH))
    return signed.reshape(-1, SKETCH_LENGTH).sum(axis=0, dtype=np.float64).round(5).tolist()
