"""The pretrained network that a run names, and how samples are brought to it.

A backbone reads only its files' settings until it is asked for `module`, so a run whose vectors are in the
cache loads no network.
"""

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from peer.learning import hub, models, pretrained
from peer.learning.encoders import HubFeatures, PictureEncoder, TextEncoder, without_head
from peer.learning.normalization import NAMED, normalization_for
from peer.tasks.task import Task
from peer.tasks.tokens import tokenized
from protocol.config.settings import ModelSettings
from protocol.errors import InputError

DEFAULT_TOKENS = 256
IMAGENET_SIDE = 224


class Backbone:
    """`record` is JSON of all that decides the vectors. A run stores it, and refuses any other."""

    record: dict[str, Any]
    folder: Path
    files: list[Path]

    def copy_to(self, target: Path) -> None:
        for file in self.files:
            (copy := target / file.relative_to(self.folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)

    def module(self, reader: Task) -> nn.Module:
        """The encoder, which takes `inputs`."""
        raise NotImplementedError

    def rows(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Samples as an array of numbers, and for each whether it had to be cut."""
        return samples, np.zeros(len(samples), bool)

    def inputs(self, rows: Tensor, reader: Task) -> Tensor:
        return reader.inputs(rows)


class HubBackbone(Backbone):
    def __init__(self, settings: ModelSettings, revision: str | None) -> None:
        hub.require_libraries()
        self.folder = hub.locate(settings.name, revision)
        self.revision = revision or (None if Path(settings.name).is_dir() else self.folder.name)
        self.files = hub.files_of(self.folder)
        self.record = {"digest": hub.digest_of(self.files)}


class HubText(HubBackbone):
    def __init__(self, settings: ModelSettings, revision: str | None) -> None:
        super().__init__(settings, revision)
        if not any(file.name.startswith(("tokenizer", "vocab")) for file in self.folder.iterdir()):
            raise InputError(f"--model {settings.name} has no tokenizer, so it cannot read text")
        config, tokenizer, pooling = (
            hub.settings_in(self.folder / file)
            for file in ("config.json", "tokenizer_config.json", "1_Pooling/config.json")
        )
        config |= config.get("text_config") or {}
        limits = [config.get("max_position_embeddings"), config.get("n_positions")]
        most = min(filter(None, [*limits, tokenizer.get("model_max_length")]), default=2**31)
        if (settings.max_tokens or 0) > most:
            raise InputError(f"model.max_tokens is {settings.max_tokens}, but {settings.name} reads {most}")
        modes = {"pooling_mode_cls_token": "first", "pooling_mode_lasttoken": "last"}
        named = {"cls": "first", "lasttoken": "last"}.get(str(pooling.get("pooling_mode")), "mean")
        self.record |= {
            "max_tokens": settings.max_tokens or int(min(most, DEFAULT_TOKENS)),
            "pooling": next((mode for key, mode in modes.items() if pooling.get(key)), named),
        }

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = hub.load_tokenizer(self.folder)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.record["max_tokens"])
        return tokenizer

    def module(self, reader: Task) -> nn.Module:
        return TextEncoder(hub.load_network(self.folder, "text_model")[0], self.record["pooling"])

    def rows(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return tokenized(self.tokenizer, samples)

    def inputs(self, rows: Tensor, reader: Task) -> Tensor:
        return rows


class HubPictures(HubBackbone):
    def __init__(self, settings: ModelSettings, revision: str | None) -> None:
        super().__init__(settings, revision)
        if not (given := hub.settings_in(self.folder / "preprocessor_config.json")):
            raise InputError(
                f"--model {settings.name} has no preprocessor_config.json, so it cannot read pictures; "
                "for text, name its column with --text"
            )
        size = (given.get("do_center_crop", True) and given.get("crop_size")) or given.get("size")
        if isinstance(size, dict):
            size = size.get("height") or size.get("shortest_edge")
        if not isinstance(side := settings.resolution or size, int):
            raise InputError(f"--model {settings.name} names no size of its pictures; set model.resolution")
        channels = hub.settings_in(self.folder / "config.json").get("num_channels", 3)
        self.record["side"] = side
        for name, plain, usual in (("mean", 0, 0.5), ("std", 1, 0.5)):
            value = given.get(f"image_{name}", usual) if given.get("do_normalize", True) else plain
            self.record[name] = np.broadcast_to(value, channels).astype(float).tolist()

    def module(self, reader: Task) -> nn.Module:
        network = HubFeatures(*hub.load_network(self.folder, "vision_model"))
        return PictureEncoder(network, self.record["side"], self.record["mean"], self.record["std"])


class OwnPictures(Backbone):
    """A built-in model or a user's, with `--pretrained` weights."""

    def __init__(self, settings: ModelSettings, stored: dict[str, Any] | None) -> None:
        assert settings.pretrained
        self._settings, self.file = settings, pretrained.locate(settings.name, settings.pretrained)
        self.folder, self.files = self.file.parent, [self.file]
        found = stored or normalization_for(settings) or {}  # a bundle's copy has no files beside it to tell
        of_imagenet = settings.name in models.TORCHVISION_NAMES and found["mean"] == NAMED["imagenet"]["mean"]
        side = settings.resolution or (IMAGENET_SIDE if of_imagenet else 0)  # 0: as they are stored
        self.record = found | {"digest": hub.digest_of(self.files), "side": side}

    def module(self, reader: Task) -> nn.Module:
        from peer.tasks.registry import named_model

        name, schema, side = self._settings.name, reader.schema, self.record["side"]
        channels = 3 if name in models.TORCHVISION_NAMES else schema.shape[0]
        shape = (channels, *((side, side) if side else schema.shape[1:]))
        model = named_model(type(reader)(reader.run, schema.model_copy(update={"shape": shape})))
        pretrained.load_pretrained(model, name, str(self.file))
        network = without_head(model).to(memory_format=models.layout_of(name))
        mean, std = (
            np.broadcast_to(self.record[key], 3).reshape(channels, -1).mean(1) for key in ("mean", "std")
        )
        return PictureEncoder(network, side, mean.tolist(), std.tolist()).eval().requires_grad_(False)
