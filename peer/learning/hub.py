"""Hugging Face models: their files, and loading them without running any code of theirs."""

import hashlib
import importlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from protocol.errors import InputError

_SETTINGS = ("*.json", "*.txt", "*.model")  # a model's configuration, tokenizer and pooling
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # the first that a model has is used
_READERS = ("tokenizer.json", "vocab.*", "*.model", "preprocessor_config.json")


def require_libraries() -> None:
    if not all(map(find_spec, ("transformers", "peft"))):
        raise InputError(
            "text and Hugging Face models need transformers and peft; "
            "in Remnant's checkout: pip install -e '.[text]'"
        )


def locate(name: str, revision: str | None = None) -> Path:
    """The model's folder, downloaded if need be. A whole copy on disk is used without asking the hub."""
    if (folder := Path(name).expanduser()).is_absolute() or folder.is_dir():
        if not _is_whole(folder):
            raise InputError(
                f"--model {name} must be a folder with config.json, the weights, and the tokenizer or "
                "preprocessor_config.json, as save_pretrained writes them"
            )
        return folder
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils import disable_progress_bars

    with suppress(ValueError):  # not a name of the hub's form, which the download reports
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str) and _is_whole(Path(cached).parent):
            return Path(cached).parent
    disable_progress_bars()
    with blamed(f"cannot get {name} from Hugging Face, and it is no folder here"):
        for weights in _WEIGHTS:
            patterns = [*_SETTINGS, weights]
            if _is_whole(folder := Path(snapshot_download(name, revision=revision, allow_patterns=patterns))):
                return folder
    raise InputError(f"--model {name} lacks config.json, PyTorch weights, or a tokenizer or preprocessor")


def _is_whole(folder: Path) -> bool:
    return all(_first(folder, patterns) for patterns in (("config.json",), _WEIGHTS, _READERS))


def _first(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return next((found for pattern in patterns if (found := sorted(folder.glob(pattern)))), [])


def files_of(folder: Path) -> list[Path]:
    """All that is read of a model."""
    settings = sorted(file for pattern in (*_SETTINGS, "1_Pooling/*.json") for file in folder.glob(pattern))
    return [*settings, *_first(folder, _WEIGHTS)]


def digest_of(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with open(file, "rb") as opened:
            hashlib.file_digest(opened, lambda: digest)
    return digest.hexdigest()


def settings_in(file: Path) -> dict[str, Any]:
    """One of a model's JSON files, which may be absent."""
    with blamed(f"cannot read {file}"):
        return dict(json.loads(file.read_text("utf-8"))) if file.exists() else {}


@contextmanager
def blamed(problem: str) -> Iterator[None]:
    """The libraries and the files that they read fail in many ways, all of which are the model's fault."""
    try:
        yield
    except InputError, MemoryError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = "it needs code from its repository, which is never run"
        raise InputError(f"{problem}: {cause or type(error).__name__}") from error


def _transformers() -> Any:
    require_libraries()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def import_code_of(folder: Path) -> None:
    """Import the libraries' code for a model, so that forked peers share it. This touches no tensor."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = (
        "1"  # the libraries look for a GPU, which must not start CUDA
    )
    transformers = _transformers()
    importlib.import_module("peft")
    with blamed(f"cannot load the model in {folder}"):
        transformers.MODEL_MAPPING[
            type(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))
        ]


def load_tokenizer(folder: Path) -> Any:
    """As a `tokenizers.Tokenizer`, which one JSON file can hold."""
    with blamed(f"cannot load the tokenizer in {folder}"):
        return (
            _transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False).backend_tokenizer
        )


def load_network(folder: Path, tower: str) -> tuple[Any, bool]:
    """The network without its head, and whether its pooling layer was trained.

    Of a model with a tower for text and one for pictures, such as CLIP, it is the one named.
    """
    with blamed(f"cannot load the model in {folder}"):
        network, report = _transformers().AutoModel.from_pretrained(
            folder, trust_remote_code=False, dtype="auto", output_loading_info=True
        )
    if missing := sorted(
        key for key in report["missing_keys"] if not {"pooler", "decoder"} & {*key.split(".")}
    ):
        raise InputError(f"the weights in {folder} lack {len(missing)} tensors, first {missing[0]}")
    if network.config.is_encoder_decoder:
        network = network.get_encoder()
    network = getattr(network, tower, network)
    network.config.use_cache = False
    return network.eval().requires_grad_(False), not report["missing_keys"]
