"""Texts or pictures under an encoder that LoRA adapts.

A stored sample is a row of bytes: a mark, its vector under the encoder as it was, and its tokens or pixels.
Sets are condensed from the vectors. A synthetic sample has only a vector, which goes straight to the head.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from peer.api import Augmentation, Budget, Samples, Task
from peer.data.records import check_bytes
from peer.learning import features, lora
from peer.learning.encoders import NO_TOKEN
from peer.tasks.frozen import Frozen
from peer.tasks.task import Condensed
from protocol.config.sizes import SetFormat

MARK = 4  # bytes, of which the first is 1 in a real sample; four keep what follows aligned
EVALUATION_BYTES = 2**22


class AsRows(Augmentation):
    """Gives synthetic vectors the form of stored samples."""

    def __init__(self, row_bytes: int) -> None:
        self._row_bytes = row_bytes

    def apply(self, inputs: Tensor, drawn: Tensor) -> Tensor:
        vectors = inputs.view(torch.uint8)
        return functional.pad(vectors, (MARK, self._row_bytes - MARK - vectors.shape[1]))


class Adapted(Frozen):
    @property
    def _sample_form(self) -> tuple[torch.dtype, tuple[int, ...]]:
        if self.run.task == "text":
            return torch.int32, (self.backbone.record["max_tokens"],)
        return torch.uint8, self.reader.schema.shape

    def _stored_form(
        self, samples: np.ndarray, encoding: Callable[[np.ndarray], features.Arrays], trained_on: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, cut = self.backbone.rows(samples)
        vectors = encoding(samples if trained_on else samples[:0])["vectors"].view(np.uint8)
        shape = self._sample_form[1] if self.run.task == "text" else rows.shape[1:]
        start, count = MARK + vectors.shape[1], math.prod(shape)
        check_bytes(len(rows) * (start + count * rows.itemsize))
        stored = np.zeros((len(rows), start + count * rows.itemsize), np.uint8)
        stored[:, 0], stored[: len(vectors), MARK:start] = 1, vectors
        own, given = stored[:, start:].view(rows.dtype), math.prod(rows.shape[1:])
        own[:, :given], own[:, given:] = rows.reshape(len(rows), given), np.array(NO_TOKEN).astype(rows.dtype)
        return stored, cut

    def vectors_in(self, stored: np.ndarray, width: int) -> np.ndarray:
        return stored[:, MARK : MARK + 4 * width].view(np.float32)

    def _split(self, stored: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (dtype, shape), start = self._sample_form, MARK + 4 * self.width
        places = stored[:, 0].nonzero().flatten()
        samples = stored[:, start:].contiguous().view(dtype).view(len(stored), *shape)
        return stored[:, MARK:start].contiguous().view(torch.float32), places, samples

    def model(self) -> nn.Module:
        encoder = self.backbone.module(self.reader)
        lora.add_adapters(encoder, self.run.model)
        lora.share_frozen(encoder, self.backbone.record["digest"])
        head = nn.Linear(self.width, self.schema.outputs)
        for parameter in head.parameters():  # or its noise would be the adapters' first lesson
            nn.init.zeros_(parameter)
        return lora.AdaptedModel(
            encoder, head, self._split, lambda rows: self.backbone.inputs(rows, self.reader), super().inputs
        )

    def for_export(self, model: nn.Module) -> tuple[Task, nn.Module]:
        assert isinstance(model, lora.AdaptedModel)
        encoder = self.backbone.module(self.reader).float()
        lora.merge_adapters(encoder, self.run.model, model.adapters)
        return self._whole(encoder, model.head)

    def inputs(self, stored: Tensor) -> Tensor:
        return stored

    def augmentation(self, synthetic: bool) -> Augmentation:
        return AsRows(self.schema.shape[0]) if synthetic else Augmentation()

    def evaluation_batch(self, device: str) -> int:
        return max(4, EVALUATION_BYTES // self.schema.shape[0])

    def set_format(self) -> SetFormat:
        return self._of_vectors().set_format()

    def condense(self, shard: Samples, seed: int, device: str) -> Condensed:
        vectors = Samples(self.vectors_in(shard.inputs, self.width), shard.labels)
        return self._of_vectors().condense(vectors, seed, device)

    def condense_privately(
        self, shard: Samples, counts: np.ndarray, budget: Budget, seed: int, device: str
    ) -> Condensed:
        vectors = Samples(self.vectors_in(shard.inputs, self.width), shard.labels)
        return self._of_vectors().condense_privately(vectors, counts, budget, seed, device)

    def privacy_doubt(self, counts: np.ndarray, budget: Budget) -> str | None:
        return self._of_vectors().privacy_doubt(counts, budget)

    def _of_vectors(self) -> Frozen:
        return Frozen(self.run, self.schema.model_copy(update={"dtype": "float32", "shape": (self.width,)}))

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """Sets that are only replayed stay vectors, which are far smaller than a picture's row."""
        if self.run.synthetic.use in ("replay", "anchors"):
            return packed.copy()
        return self.augmentation(synthetic=True).apply(torch.tensor(packed), torch.empty(0)).numpy()
