"""How pretrained weights expect pictures: the mean and deviation of each channel, for pixels in [0, 1]."""

import re
from pathlib import Path
from typing import Any

from peer.learning import hub, pretrained
from peer.learning.models import TORCHVISION_NAMES
from peer.runtime.formats import stored_schema
from protocol.config.settings import ModelSettings
from protocol.errors import InputError
from protocol.record.exported import is_export, read_description
from protocol.record.folder import RunFolder

Normalization = dict[str, Any]  # `mean` and `std`; and `guessed`, where the weights did not tell them

NAMED: dict[str, Normalization] = {
    "imagenet": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "symmetric": {"mean": [0.5], "std": [0.5]},  # [-1, 1], which a model without pretrained weights gets
}


def normalization_for(model: ModelSettings) -> Normalization | None:
    """None where the settings call for none."""
    if isinstance(given := model.normalization, str):
        return NAMED[given]
    if given:
        return _checked(*given, "model.normalization")
    if not model.pretrained:
        return None
    guess = "imagenet" if model.name in TORCHVISION_NAMES else "symmetric"
    return _declared(model.name, model.pretrained) or NAMED[guess] | {"guessed": guess}


def doubts_about(normalization: Normalization | None) -> tuple[tuple[str, str], ...]:
    if not (guess := (normalization or {}).get("guessed")):
        return ()
    text = (
        f"the pretrained weights do not say how their pictures were normalized, so {guess} is assumed; "
        "set model.normalization to imagenet, symmetric or [[MEANS], [DEVIATIONS]]"
    )
    return (("normalization", text),)


def _declared(name: str, source: str) -> Normalization | None:
    if source == "default":
        return NAMED["imagenet"]
    file = pretrained.locate(name, source)
    if re.fullmatch(r"(resnet18|shufflenetv2_x1)-[0-9a-f]{8,10}\.pth", file.name):  # torchvision's download
        return NAMED["imagenet"]
    if file.name not in pretrained.HUB_FILES:  # the files beside it may be of any other model
        return None
    if (record := _own_record(file.absolute())) is not None:
        return record.get("normalization") or NAMED["symmetric"]
    path = pretrained.file_beside(file, source, "preprocessor_config.json")
    if (given := hub.settings_in(path)).get("do_normalize") is False:
        return {"mean": [0], "std": [1]}
    if "image_mean" in given:
        return _checked(given["image_mean"], given.get("image_std"), path)
    path = pretrained.file_beside(file, source, "config.json")
    given = (config := hub.settings_in(path)).get("pretrained_cfg") or config  # as timm writes it
    return _checked(given["mean"], given.get("std"), path) if "mean" in given else None


def _own_record(file: Path) -> dict[str, Any] | None:
    """The preprocessing of weights that lie in an export, or in a peer's folder of a run."""
    if is_export(file.parent):
        return read_description(file.parent)[1].preprocessing
    if file.match("peers/*/*") and (run := RunFolder(file.parents[2])).initial.exists():
        return schema.preprocessing if (schema := stored_schema(run)) else {}
    return None


def _checked(mean: Any, std: Any, where: object) -> Normalization:
    parts = [list(part) if isinstance(part, list | tuple) else [part] for part in (mean, std)]
    fits = all(len(part) in (1, 3) and all(isinstance(x, int | float) for x in part) for part in parts)
    if not fits or not all(x > 0 for x in parts[1]) or not all(0 <= x <= 1 for x in parts[0]):
        raise InputError(
            f"{where}: the mean {mean} and deviation {std} must be 1 or 3 numbers each, for pixels in [0, 1]"
        )
    width = max(map(len, parts))
    return {key: part * (width // len(part)) for key, part in zip(("mean", "std"), parts, strict=True)}
