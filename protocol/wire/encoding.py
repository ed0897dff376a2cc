"""Messages as frames: a msgpack header, then at most one raw tensor. See docs/protocol.md."""

import dataclasses
import math
import reprlib
from collections.abc import Sequence
from typing import Any, get_args

import msgpack
import numpy as np
from pydantic import TypeAdapter, ValidationError

from protocol.config.spec import RunSpec, Sizes
from protocol.errors import WireError
from protocol.wire.messages import Catalog, Message, Model, Payload, SyntheticSet

VERSION = 1
MAX_HEADER = 2**18
MAX_FRAMES = 2

_HEADER_LIMITS = {"max_str_len": 256, "max_bin_len": 0, "max_ext_len": 0, "max_map_len": 16}
_KINDS = {kind.__name__.lower(): kind for kind in get_args(Message)}
_ADAPTERS = {name: TypeAdapter(kind) for name, kind in _KINDS.items()}
_FIELDS = {
    kind: [field.name for field in dataclasses.fields(kind) if field.name != "payload"]
    for kind in _KINDS.values()
}


class Codec:
    """Encodes and decodes the messages of one run."""

    def __init__(self, spec: RunSpec, sizes: Sizes) -> None:
        self._spec = spec
        self._sizes = sizes
        self._dtype = np.dtype(spec.model.wire).newbyteorder("<")
        sets = sizes.set_budget(spec) if spec.spreads_sets else 0
        self.max_frame = max(MAX_HEADER, sizes.model_bytes(spec), min(sets, spec.network.max_message))
        self._longest_array = max(16, spec.members, len(sizes.classes))

    def encode(self, sender: int, message: Message) -> list[Payload]:
        kind = type(message)
        body = {name: getattr(message, name) for name in _FIELDS[kind]}
        header = msgpack.packb((VERSION, self._spec.id, sender, kind.__name__.lower(), body))
        return [header, message.payload] if isinstance(message, Model | SyntheticSet) else [header]

    def decode(self, sender: int, frames: Sequence[Payload]) -> Message:
        """The message in `frames`, which the transport has proved to come from `sender`."""
        if not 1 <= len(frames) <= MAX_FRAMES:
            raise WireError(f"a message has 1 to {MAX_FRAMES} frames, not {len(frames)}")
        version, run, claimed, name, body = _unpack(frames[0], self._longest_array)
        if version != VERSION:
            raise WireError(f"wire version {_shown(version)}, not {VERSION}")
        if run != self._spec.id:
            raise WireError("the message belongs to another run")
        if claimed != sender:
            raise WireError(f"false sender: member {sender} spoke as {_shown(claimed)}")
        if not isinstance(name, str) or name not in _KINDS or not isinstance(body, dict):
            raise WireError(f"unknown kind of message {_shown(name)}")
        has_payload = _KINDS[name] in (Model, SyntheticSet)
        if len(frames) != 1 + has_payload:
            raise WireError(f"a {name} message has {1 + has_payload} frames, not {len(frames)}")
        try:
            message: Message = _ADAPTERS[name].validate_python(
                {**body, "payload": frames[1]} if has_payload else body
            )
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise WireError(f"bad {name} header: {first['loc']!r:.60}: {first['msg']}") from None
        origins = [offer[0] for offer in message.offers] if isinstance(message, Catalog) else []
        if max(origins, default=0) >= self._spec.members:
            raise WireError(f"a catalog offers a set of {max(origins)}, who is not a member")
        return message

    def fault(self, message: Message) -> str | None:
        """Why the tensor of a well-formed message must not be used, if so."""
        if isinstance(message, Model):
            expected = self._sizes.model_bytes(self._spec)
            if len(message.payload) != expected:
                return f"wrong-shaped model: {len(message.payload)} bytes, not {expected}"
            if not np.isfinite(np.frombuffer(message.payload, self._dtype)).all():
                return "non-finite model"
        if isinstance(message, SyntheticSet):
            channels, height, width = self._sizes.shape
            if not len(message.counts) == len(message.shown) == len(self._sizes.classes):
                return f"wrong-shaped set: not {len(self._sizes.classes)} classes"
            found_channels, found_height, found_width = message.shape
            fits = height / 4 <= found_height <= height and width / 4 <= found_width <= width
            if found_channels != channels or not fits:
                return f"wrong-shaped set: images of {message.shape} for data of {self._sizes.shape}"
            if len(message.payload) != sum(message.shown) * math.prod(message.shape):
                return f"wrong-shaped set: {len(message.payload)} bytes for {sum(message.shown)} images"
        return None


def _shown(value: Any) -> str:
    """A neighbour's value for the log. It may be nested too deeply for `repr`."""
    return reprlib.repr(value)[:40]


def _unpack(header: Payload, longest_array: int) -> tuple[Any, ...]:
    """msgpack allocates an array as soon as it reads the length, so lengths need a limit of their own."""
    if len(header) > MAX_HEADER:
        raise WireError(f"a header of {len(header)} bytes is above the limit of {MAX_HEADER}")
    try:
        fields = msgpack.unpackb(header, use_list=False, max_array_len=longest_array, **_HEADER_LIMITS)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise WireError(f"the header is not msgpack: {type(error).__name__}") from None
    if not isinstance(fields, tuple) or len(fields) != 5:
        raise WireError("the header is not an array of five")
    return fields
