"""Pretrained weights for everything but a model's head."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from peer.learning import hub
from peer.learning.models import TORCHVISION_NAMES, head
from protocol.errors import InputError

HUB_COPIES = {"resnet18": "timm/resnet18.tv_in1k"}  # the same weights as torchvision's
HUB_FILES = ("model.safetensors", "pytorch_model.bin")
FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
_OFFLINE = "without a network, pass a file: --pretrained WEIGHTS.safetensors"


def load_pretrained(model: nn.Module, name: str, source: str) -> None:
    """Fill the model called `name` from `source`: "default", a Hugging Face id or a file."""
    last = head(model)
    prefix = next(key for key, layer in model.named_modules() if layer is last)
    in_head = {f"{prefix}.weight", f"{prefix}.bias"}

    def backbone(state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {k: v for k, v in state.items() if k not in in_head and not k.endswith("num_batches_tracked")}

    wanted, given = backbone(model.state_dict()), read_weights(locate(name, source))
    # Wrappers such as DataParallel, torch.compile and Lightning put a prefix on every key.
    while given and not wanted.keys() & given.keys() and len({key.split(".")[0] for key in given}) == 1:
        given = {key.partition(".")[2]: value for key, value in given.items() if "." in key}
    given = backbone(given)
    _load(model, wanted, given, f"the pretrained weights {source!r} do not fit {name}")


def load_fitting(model: nn.Module, given: Mapping[str, torch.Tensor], problem: str) -> None:
    """Load a whole state dict, or refuse it."""
    _load(model, model.state_dict(), given, problem)


def _load(
    model: nn.Module, wanted: Mapping[str, torch.Tensor], given: Mapping[str, torch.Tensor], problem: str
) -> None:
    """Refuse weights unless they have just the wanted names and shapes, finite where the model's are."""
    if missing := [key for key in wanted if key not in given]:
        raise InputError(
            f"{problem}: {len(missing)} of {len(wanted)} tensors are missing, first {missing[0]}"
        )
    if extra := [key for key in given if key not in wanted]:
        raise InputError(f"{problem}: the model has no place for {len(extra)} tensors, first {extra[0]}")
    for key, tensor in given.items():
        if tensor.shape != wanted[key].shape and not _resizes_itself(model, key):
            raise InputError(f"{problem}: {key} is {tuple(tensor.shape)}, not {tuple(wanted[key].shape)}")
        if not tensor.isfinite().all() and wanted[key].numel() and wanted[key].isfinite().all():
            raise InputError(f"{problem}: {key} holds NaN or infinity")
    try:
        model.load_state_dict(given, strict=False)
    except RuntimeError as error:
        raise InputError(f"{problem}: {' '.join(str(error).split())}") from None


def _resizes_itself(model: nn.Module, key: str) -> bool:
    """Observers and their like have a buffer that is empty or a single number until they have seen data."""
    buffer = dict(model.named_buffers(remove_duplicate=False)).get(key)
    return buffer is not None and buffer.numel() <= 1


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    """The state dict in a safetensors or PyTorch file. No code in the file is run."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # each of the formats fails in many ways
        raise InputError(
            f"{path} is damaged or holds more than weights ({type(error).__name__}); "
            "save a state dict, as in torch.save(model.state_dict(), FILE)"
        ) from error
    for key in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping):
        raise InputError(f"{path} holds a {type(state).__name__}, not a state dict")
    return {str(key): value for key, value in state.items() if isinstance(value, torch.Tensor)}


def locate(name: str, source: str) -> Path:
    """The local file of the weights, downloaded if need be. Touches no tensor."""
    if source == "default":
        return _default(name)
    path = Path(source).expanduser()
    if path.is_dir():
        if found := [path / file for file in HUB_FILES if (path / file).is_file()]:
            return found[0]
        raise InputError(f"the folder {source} holds neither {' nor '.join(HUB_FILES)}")
    if path.exists():
        return path
    if path.suffix.lower() in FILE_SUFFIXES or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source):
        raise InputError(f"the pretrained weights {source!r} are neither a file nor a Hugging Face id")
    return _from_hub(source)


def file_beside(weights: Path, source: str, name: str) -> Path:
    """Where another file of the weights' folder or repository lies, if there is such a file."""
    if not (weights.with_name(name).exists() or Path(source).expanduser().exists()):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError

        revision = weights.parent.name
        if try_to_load_from_cache(source, name, revision=revision) is None:  # else it is known to be absent
            with hub.blamed(f"cannot get {name} of {source} from Hugging Face"), suppress(EntryNotFoundError):
                hf_hub_download(source, name, revision=revision)
    return weights.with_name(name)


def _default(name: str) -> Path:
    if name not in TORCHVISION_NAMES:
        raise InputError(
            f"{name} has no default pretrained weights; use {' or '.join(TORCHVISION_NAMES)}, "
            "or give --pretrained a file or a Hugging Face id"
        )
    from torchvision.models import get_model_weights

    url = get_model_weights(TORCHVISION_NAMES[name])["IMAGENET1K_V1"].url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if path.is_file():
        return path
    if name in HUB_COPIES:
        try:
            return _from_hub(HUB_COPIES[name])
        except InputError:
            pass  # torchvision's own host may still answer
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), path.stem.rpartition("-")[2], progress=False)
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot download the weights of {name} ({error}); {_OFFLINE}") from error
    return path


def _from_hub(repository: str) -> Path:
    """A copy on disk is used as it is, so that peers neither wait for the hub nor see two revisions."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    try:
        for file in HUB_FILES:
            if isinstance(cached := try_to_load_from_cache(repository, file), str):
                return Path(cached)
        try:
            return Path(hf_hub_download(repository, HUB_FILES[0]))
        except EntryNotFoundError:
            return Path(hf_hub_download(repository, HUB_FILES[1]))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot get {repository} from Hugging Face ({cause}); {_OFFLINE}") from error
