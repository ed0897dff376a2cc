"""Saves and restores an object's attributes without pickle, so that a method needs no code for checkpoints.

A saved value is JSON, in which each tensor or array is the name of an entry in a separate table.
"""

import random
import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from peer.learning.flat import FlatModel

Arrays = dict[str, np.ndarray]
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (dict, list, set, int, float)}
_CONSTANTS = (torch.device, torch.dtype, np.dtype, range, slice, bytes, PurePath, RemovableHandle)


class SavedAttributes:
    """Make it right after the object. What that held from the start is restored in place, as others may
    refer to it: tensors, optimizers, modules and other objects. Everything else is made anew."""

    def __init__(self, owner: object, model: FlatModel, prefix: str = "method") -> None:
        """It leaves out what the owner's classes name in `unsaved`. Its arrays' names begin with `prefix`."""
        self._owner = owner
        self._prefix = prefix
        self._left_out = {name for base in type(owner).__mro__ for name in vars(base).get("unsaved", ())}
        self._elsewhere = model.values.untyped_storage().data_ptr()  # the model is saved apart
        self._device = model.device
        # Parameters, and their ids, serve as keys. In another process they are known by their place.
        self._parameters = model.parameters
        self._places = {id(parameter): place for place, parameter in enumerate(model.parameters)}
        self._constants: dict[str, Any] = {}  # what takes no weak reference, and is not saved
        self._original: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        for name, value in self._attributes():
            self._remember(value, f"{prefix}.{name}")

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value in vars(self._owner).items() if name not in self._left_out)

    def _remember(self, value: Any, path: str) -> None:
        if isinstance(value, (*_CONSTANTS, defaultdict)) or (
            callable(value) and not hasattr(value, "state_dict")
        ):
            self._constants[path] = value
        with suppress(TypeError):  # plain values take no weak reference
            self._original[path] = value
        if isinstance(value, dict | list | tuple):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                self._remember(inner, f"{path}[{self._save_key(key)}]")

    def state_dict(self, arrays: Arrays) -> dict[str, Any]:
        """The attributes as JSON. Their tensors are added to `arrays`, uncopied, so write them at once."""
        return {
            name: self._save(value, f"{self._prefix}.{name}", arrays) for name, value in self._attributes()
        }

    def _save_key(self, key: Any) -> Any:
        if id(key) in self._places:
            return {"parameter": self._places[id(key)]}
        if isinstance(key, int) and key in self._places:
            return {"parameter_id": self._places[key]}
        if isinstance(key, tuple):
            return {"items": [self._save_key(part) for part in key], "kind": "tuple"}
        if isinstance(key, str | int | float | np.generic | None):
            return key.item() if isinstance(key, np.generic) else key
        raise TypeError(f"a checkpoint cannot hold a dict whose key is a {type(key).__name__}")

    def _save(self, value: Any, path: str, arrays: Arrays) -> Any:
        original = self._original.get(path) is value
        match value:
            case Tensor() if id(value) in self._places:
                return {"parameter": self._places[id(value)]}
            case np.generic() | np.ndarray():
                arrays[path] = np.array(value, order="C")
                return {"array": path, "scalar": isinstance(value, np.generic)}
            case None | bool() | int() | float() | str():
                return value
            case Tensor() if original and value.untyped_storage().data_ptr() == self._elsewhere:
                return {"original": None}
            case Tensor():
                wide = value.float() if value.dtype == torch.bfloat16 else value  # numpy lacks that type
                arrays[path] = np.asarray(wide.detach().cpu().numpy(), order="C")
                how = {"in_place": original, "dtype": str(value.dtype), "cpu": value.is_cpu}
                return {"tensor": path, **how}
            case dict():
                pairs = [
                    [self._save_key(key), self._save(inner, f"{path}[{self._save_key(key)}]", arrays)]
                    for key, inner in value.items()
                ]
                return {
                    "dict": pairs,
                    "kind": _kind_of_dict(value, path in self._constants, self._as_written(path)),
                }
            case list() | tuple() | set() | frozenset() | deque() if not hasattr(value, "_fields"):
                items = [self._save(inner, f"{path}[{at}]", arrays) for at, inner in enumerate(value)]
                return {"items": items, "kind": type(value).__name__, "most": getattr(value, "maxlen", None)}
            case np.random.Generator():
                return {"numpy_random": value.bit_generator.state}
            case random.Random():
                return {"random": self._save(value.getstate(), "", arrays)}
            case torch.Generator():
                return {"torch_random": value.get_state().tolist(), "device": str(value.device)}
        if original and hasattr(value, "load_state_dict"):
            return {"state_dict": self._save(self._original[path].state_dict(), f"{path}.state", arrays)}
        if self._constants.get(path) is value:
            return {"original": None}
        raise TypeError(
            f"{self._as_written(path)} is a {type(value).__name__}, which a checkpoint cannot "
            "hold. Use tensors, numbers, lists and dicts, or objects with a state_dict that __init__ makes; "
            "or name the attribute in the class's `unsaved`, if it need not outlast a round"
        )

    def _as_written(self, path: str) -> str:
        return f"self{path.removeprefix(self._prefix)}"

    def load_state_dict(self, state: dict[str, Any], arrays: Arrays) -> None:
        for name, saved in state.items():
            setattr(
                self._owner,
                name,
                self._load(saved, f"{self._prefix}.{name}", arrays, getattr(self._owner, name, None)),
            )

    def _load(self, saved: Any, path: str, arrays: Arrays, now: Any = None) -> Any:
        match saved:
            case {"original": _}:
                return self._constants.get(path, self._original.get(path, now))
            case {"parameter": place}:
                return self._parameters[place]
            case {"parameter_id": place}:
                return id(self._parameters[place])
            case {"array": name}:
                return arrays[name][()] if saved["scalar"] else arrays[name].copy()
            case {"tensor": name}:
                tensor = torch.tensor(arrays[name], device="cpu" if saved.get("cpu") else self._device)
                original = self._original.get(path) if saved.get("in_place") else None
                if original is not None and original.shape == tensor.shape:
                    original.detach().copy_(tensor)
                    return original
                return tensor.bfloat16() if saved.get("dtype") == "torch.bfloat16" else tensor
            case {"dict": pairs}:
                return self._load_dict(saved.get("kind", "as it is"), pairs, path, arrays, now)
            case {"items": inner, "kind": kind}:
                items = [self._load(item, f"{path}[{at}]", arrays) for at, item in enumerate(inner)]
                return deque(items, saved["most"]) if kind == "deque" else _SEQUENCES.get(kind, tuple)(items)
            case {"state_dict": inner}:
                self._original[path].load_state_dict(self._load(inner, f"{path}.state", arrays))
                return self._original[path]
            case {"numpy_random": state}:
                bits = getattr(np.random, state["bit_generator"])()
                bits.state = state
                return np.random.Generator(bits)
            case {"random": state}:
                draws = random.Random()
                draws.setstate(self._load(state, "", arrays))
                return draws
            case {"torch_random": state}:
                return torch.Generator(saved["device"]).set_state(torch.tensor(state, dtype=torch.uint8))
        return saved

    def _load_dict(self, kind: str, pairs: list[Any], path: str, arrays: Arrays, now: Any) -> dict[Any, Any]:
        loaded = {}
        for saved_key, inner in pairs:
            key = self._load(saved_key, "", arrays)
            loaded[key] = self._load(inner, f"{path}[{self._save_key(key)}]", arrays)
        if kind == "as it is" and isinstance(now := self._constants.get(path, now), defaultdict):
            return defaultdict(now.default_factory, loaded)
        if kind in _FACTORIES:
            return defaultdict(_FACTORIES[kind], loaded)
        return Counter(loaded) if kind == "counter" else loaded


def _kind_of_dict(value: dict[Any, Any], original: bool, name: str) -> str:
    if not isinstance(value, defaultdict):
        return "counter" if isinstance(value, Counter) else "plain"
    if value.default_factory in _FACTORIES.values():
        return str(getattr(value.default_factory, "__name__", ""))
    if not original:
        raise TypeError(f"{name} is a defaultdict that __init__ must make")
    return "as it is"
