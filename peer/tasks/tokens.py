"""The task of an exported text model, whose program takes token ids. It holds the tokenizer."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from peer.api import Task
from peer.data.records import check_bytes
from peer.learning import features, hub
from peer.learning.encoders import NO_TOKEN

TEXTS_AT_ONCE = 1024
EVALUATION_BATCH = 32


def tokenized(tokenizer: Any, texts: np.ndarray, width: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A row of token ids for each text, by default as wide as the longest; and whether the text was cut."""
    ids, cut = [], []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        for encoding in tokenizer.encode_batch_fast(texts[start : start + TEXTS_AT_ONCE].tolist()):
            ids.append(np.array(encoding.ids or [0], np.int32))  # a network needs one token at least
            cut.append(bool(encoding.overflowing))
    width = width or max(map(len, ids), default=1)
    check_bytes(4 * len(ids) * width)
    rows = np.full((len(ids), width), NO_TOKEN, np.int32)
    for row, own in zip(rows, ids, strict=True):
        row[: len(own)] = own
    return rows, np.array(cut, bool)


def cut_warnings(cut: np.ndarray, things: str, tokens: int) -> tuple[tuple[str, str], ...]:
    text = f"{cut.sum():,} of {len(cut):,} {things} are cut to their first {tokens} tokens (model.max_tokens)"
    return (("truncated", text),) if cut.any() else ()


class Tokens(Task):
    varying_axes = (1,)

    @cached_property
    def _tokenizer(self) -> Any:
        hub.require_libraries()
        from tokenizers import Tokenizer

        with hub.blamed("cannot load the export's tokenizer"):
            return Tokenizer.from_str(self.schema.preprocessing["tokenizer"])

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        from peer.data import tables

        names, texts = tables.read_inputs(paths, self.schema.preprocessing["table"], warn)
        rows, cut = tokenized(self._tokenizer, texts, *self.schema.shape)
        for warning in cut_warnings(cut, "texts", *self.schema.shape):
            warn(*warning)
        return names, rows

    def evaluation_batch(self, device: str) -> int:
        return EVALUATION_BATCH

    def example_inputs(self, count: int) -> Tensor:
        """Of unlike lengths."""
        (width,) = self.schema.shape
        ids = torch.randint(self._tokenizer.get_vocab_size(False), (count, width), dtype=torch.int32)
        return ids.masked_fill(torch.arange(width) > torch.arange(count)[:, None] + 1, NO_TOKEN)

    def to_program_inputs(self, stored: Tensor) -> Tensor:
        return features.trimmed(stored).long()

    def export_description(self) -> dict[str, Any]:
        (most,) = self.schema.shape
        return {
            "input": {"shape": [f"1 to {most} token ids, with {NO_TOKEN} after a shorter text"]},
            "preprocessing": {"tokenizer": "in schema.preprocessing.tokenizer, for Tokenizer.from_str"},
        }
