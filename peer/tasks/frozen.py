"""Texts or pictures under a frozen encoder. Where the data is read, each sample becomes a vector.

Peers see only the vectors, and their model is one linear layer. The stored preprocessing holds the `reader`'s
own schema, the backbone's record as `encoder`, and the `mean` and `std` that scale the vectors.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from peer.api import Dataset, InputError, Samples, Task
from peer.data.records import check_bytes
from peer.learning import features, hub
from peer.learning.encoders import WholeModel
from peer.learning.normalization import doubts_about
from peer.tasks.backbones import Backbone, HubBackbone, HubPictures, HubText, OwnPictures
from peer.tasks.images import Images
from peer.tasks.private import Scale
from peer.tasks.text import Text
from peer.tasks.tokens import Tokens, cut_warnings
from protocol.config.names import is_hub_model
from protocol.config.settings import ModelSettings, Settings
from protocol.config.sizes import Schema
from protocol.record.code import helpers_of

# The typical length of the head's input, so that one learning rate suits encoders of any width.
LENGTH_FOR_CLASSES, LENGTH_FOR_NUMBERS = 48, 4
EVALUATION_BATCH = 1024
LABEL_SCALE = ("label_mean", "label_std")


class Frozen(Task):
    def __init__(self, run: Settings, schema: Schema | None = None) -> None:
        super().__init__(run, schema)
        self._stored = self.preprocessing or {}
        if schema and "reader" not in self._stored:
            raise InputError(
                f"--from {run.from_run}: that run had no frozen or LoRA encoder, and this one has"
            )
        kind = Text if run.task == "text" else Images
        self.reader: Task = kind(run, Schema.checked(self._stored["reader"]) if self._stored else None)

    @cached_property
    def backbone(self) -> Backbone:
        settings, revision = self.run.model, self._stored.get("revision")
        found: Backbone
        if is_hub_model(settings.name):
            found = (HubText if isinstance(self.reader, Text) else HubPictures)(settings, revision)
        else:
            found = OwnPictures(settings, self._stored.get("encoder"))
        if self._stored and found.record != self._stored["encoder"]:
            raise InputError(
                f"{settings.pretrained or settings.name} is not the encoder that the run began with, or is "
                "set otherwise; restore it, or start a new run"
            )
        return found

    # Reading.

    def load_all(self, source: str) -> Dataset:
        return self._encoded([self._sized_reader().load_all(source)])[0]

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        return self._encoded(self._sized_reader().load_each(sources, whole))

    def blank(self) -> Dataset:
        return self._encoded([self._sized_reader().blank()])[0]

    def _sized_reader(self) -> Task:
        """Large pictures keep as much detail as the encoder can use."""
        if side := self.backbone.record.get("side"):
            assert isinstance(self.reader, Images)
            self.reader.mixed_side = side
        return self.reader

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        names, samples = self.reader.read_inputs(paths, warn)
        stored, cut = self._stored_form(samples, self._encoding(self.reader, "cpu"), trained_on=False)
        for kind, text in self._cut_warnings(cut, "texts"):
            warn(kind, text)
        return names, stored

    def _encoded(self, sites: Sequence[Dataset]) -> list[Dataset]:
        reader = type(self.reader)(self.run, sites[0].schema)
        terms, compute = (
            (self.run.task, self.backbone.record, _code_of(self.run)),
            self._encoding(reader, self.run.device),
        )

        def encoding(samples: np.ndarray) -> features.Arrays:
            return features.cached(terms, samples, lambda: compute(samples))

        encoded, doubts = [], doubts_about(self.backbone.record)
        for data in sites:
            train, cut = self._stored_form(data.train.inputs, encoding, trained_on=True)
            test, test_cut = self._stored_form(data.test.inputs, encoding, trained_on=False)
            warnings = (
                *self._cut_warnings(cut, "training texts"),
                *self._cut_warnings(test_cut, "test texts"),
            )
            splits = Samples(train, data.train.labels), Samples(test, data.test.labels)
            encoded.append(
                replace(data, train=splits[0], test=splits[1], warnings=data.warnings + doubts + warnings)
            )
        width = encoding(sites[0].train.inputs[:0])["vectors"].shape[1]
        record = self._stored or self._record(reader.schema, encoded, width)
        return [replace(data, preprocessing=record) for data in encoded]

    def _stored_form(
        self, samples: np.ndarray, encoding: Callable[[np.ndarray], features.Arrays], trained_on: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """What peers hold of these samples, and which were cut."""
        found = encoding(samples)
        return found["vectors"], found["cut"]

    def vectors_in(self, stored: np.ndarray, width: int) -> np.ndarray:
        return stored

    def _encoding(self, reader: Task, setting: str) -> Callable[[np.ndarray], features.Arrays]:
        """From samples to their `vectors`, and which were `cut`. The network is loaded when first needed."""
        backbone, name = self.backbone, self.run.model.name

        @cache
        def loaded() -> tuple[nn.Module, torch.device]:
            device = features.first_device(setting)
            return backbone.module(reader).to(device, torch.float32), device

        def vectors(rows: np.ndarray) -> np.ndarray:
            module, device = loaded()
            with hub.blamed(f"{name} cannot encode these samples"):
                return features.encode(lambda batch: module(backbone.inputs(batch, reader)), rows, device)

        def encoding(samples: np.ndarray) -> features.Arrays:
            rows, cut = backbone.rows(samples)
            none = vectors(np.zeros((1, *rows.shape[1:]), rows.dtype))[:0]
            check_bytes(len(rows) * none.itemsize * none.shape[1])
            if not np.isfinite(found := vectors(rows) if len(rows) else none).all():
                raise InputError(f"{name} gives NaN or infinity for some samples")
            return {"vectors": found, "cut": cut}

        return encoding

    def _cut_warnings(self, cut: np.ndarray, things: str) -> tuple[tuple[str, str], ...]:
        return cut_warnings(cut, things, self.backbone.record.get("max_tokens", 0))

    def _record(self, read: Schema, sites: Sequence[Dataset], width: int) -> dict[str, Any]:
        seen = (
            0 if self.run.privacy.epsilon else None
        )  # every member gets the record, so it tells of no sample
        mean, std = features.scale_of([self.vectors_in(data.train.inputs[:seen], width) for data in sites])
        return {
            "reader": read.model_dump(mode="json"),
            "encoder": self.backbone.record,
            "revision": self.backbone.revision if isinstance(self.backbone, HubBackbone) else None,
            "mean": mean.tolist(),
            "std": (std / (LENGTH_FOR_CLASSES if read.classes else LENGTH_FOR_NUMBERS)).tolist(),
            **{key: read.preprocessing.get(key) for key in LABEL_SCALE},
        }

    # The model.

    @property
    def width(self) -> int:
        return len(self._stored["mean"])

    def model(self) -> nn.Module:
        return nn.Linear(self.width, self.schema.outputs)

    def inputs(self, stored: Tensor) -> Tensor:
        return (stored - self.constant("mean", stored)) / self.constant("std", stored)

    def input_scale(self) -> Scale | None:
        return Scale(0, self.width**-0.5)  # the vectors are of unit length

    def evaluation_batch(self, device: str) -> int:
        return EVALUATION_BATCH

    # Export.

    def for_export(self, model: nn.Module) -> tuple[Task, nn.Module]:
        return self._whole(self.backbone.module(self.reader), model)

    def _whole(self, encoder: nn.Module, head: nn.Module) -> tuple[Task, nn.Module]:
        """Encoder and head as one model of pictures or token ids, and a task that needs no other files."""
        name, read = self.run.model.name, self.reader.schema
        whole = WholeModel(encoder.float(), head, self._stored["mean"], self._stored["std"])
        model = ModelSettings(name=Path(name).name if Path(name).is_absolute() else name)
        run = self.run.model_copy(update={"model": model})
        if not isinstance(self.backbone, HubText):
            return Images(run, read.model_copy(update={"classes": self.classes})), whole
        record = {key: self._stored[key] for key in LABEL_SCALE}
        record |= {"table": read.preprocessing, "tokenizer": self.backbone.tokenizer.to_str()}
        form = {"shape": (self.backbone.record["max_tokens"],), "dtype": "int32", "preprocessing": record}
        return Tokens(run.model_copy(update={"task": "tokens"}), self.schema.model_copy(update=form)), whole


def _code_of(run: Settings) -> object:
    """Beside the weights, what decides a network that is not the hub's."""
    if plugin := run.plugins.get("model"):
        file = Path(plugin.file).expanduser()
        return plugin.function, hub.digest_of([file, *helpers_of(file).values()])
    return None if is_hub_model(run.model.name) else run.model.name
