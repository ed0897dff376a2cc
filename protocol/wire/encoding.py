"""Messages as frames: a msgpack header, then at most one frame of raw tensors. See docs/protocol.md."""

import dataclasses
import reprlib
from collections.abc import Sequence
from typing import Any, get_args

import msgpack
from pydantic import TypeAdapter, ValidationError

from protocol.config.sizes import Sizes
from protocol.config.spec import MAX_MEMBERS_EVER, RunSpec
from protocol.errors import WireError
from protocol.wire.messages import MAX_EDITIONS, Catalog, Message, Model, Payload, SyntheticSet
from protocol.wire.payload import all_finite, set_arrays, split

VERSION = 3
MAX_HEADER = 2**18
MAX_FRAMES = 2
MAX_OFFERS = 2**14  # more do not fit into a header

_HEADER_LIMITS = {"max_str_len": 256, "max_bin_len": MAX_HEADER, "max_ext_len": 0, "max_map_len": 16}
_KINDS = {kind.__name__.lower(): kind for kind in get_args(Message)}
_ADAPTERS = {name: TypeAdapter(kind) for name, kind in _KINDS.items()}
_FIELDS = {
    kind: [field.name for field in dataclasses.fields(kind) if field.name != "payload"]
    for kind in _KINDS.values()
}


class Encoding:
    """Encodes and decodes the messages of one run."""

    def __init__(self, spec: RunSpec, sizes: Sizes) -> None:
        self._spec = spec
        self._sizes = sizes
        self._tensors = sizes.payload(spec, with_model=True)
        self._lengths = sorted({sizes.payload_bytes(spec, with_model) for with_model in (False, True)})
        sets = sizes.set_budget(spec) if spec.spreads_sets else 0
        self._longest_trailer = self._lengths[0] if spec.exchange.guesses else 0
        self.max_frame = max(
            MAX_HEADER, self._lengths[-1] + self._longest_trailer, min(sets, spec.network.max_message)
        )
        offers = MAX_MEMBERS_EVER if spec.open else min(MAX_EDITIONS * spec.members, MAX_OFFERS)
        self._longest_array = max(16, offers, len(sizes.classes))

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
            raise WireError(f"wire version {_abridged(version)}, not {VERSION}")
        if run != self._spec.id:
            raise WireError("the message belongs to another run")
        if claimed != sender:
            raise WireError(f"false sender: member {sender} spoke as {_abridged(claimed)}")
        if not isinstance(name, str) or name not in _KINDS or not isinstance(body, dict):
            raise WireError(f"unknown kind of message {_abridged(name)}")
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
        origins = [offer.origin for offer in message.offers] if isinstance(message, Catalog) else []
        if not self._spec.open and max(origins, default=0) >= self._spec.members:
            raise WireError(f"a catalog offers a set of {max(origins)}, who is not a member")
        return message

    def fault(self, message: Message) -> str | None:
        """Why the tensors of a well-formed message must not be used, if so."""
        if isinstance(message, Model) and message.trailer > (
            0 if message.difference else self._longest_trailer
        ):
            return f"a trailer of {message.trailer} bytes, for which this message has no place"
        if isinstance(message, Model) and message.difference:  # only the holder of the copy can tell more
            if not self._spec.exchange.is_coded:
                return "a difference, in a run without a codec"
            return "a difference longer than the model" if len(message.payload) > self._lengths[0] else None
        if isinstance(message, Model):
            if len(message.tensors) not in self._lengths:
                return f"wrong-shaped model: {len(message.tensors)} bytes, not {self._lengths[0]}"
            return None if all_finite(split(message.tensors, self._tensors).values()) else "non-finite model"
        return self._set_fault(message) if isinstance(message, SyntheticSet) else None

    def _set_fault(self, sent: SyntheticSet) -> str | None:
        sizes, samples = self._sizes, sum(sent.per_class)
        if not len(sent.counts) == len(sent.per_class) == sizes.strata:
            return f"wrong-shaped set: not {sizes.strata} classes"
        if not sizes.sets.allows(sent.shape):
            return f"wrong-shaped set: samples of {sent.shape} for data of {sizes.shape}"
        if len(sent.payload) != samples * sizes.set_sample_bytes(sent.shape):
            return f"wrong-shaped set: {len(sent.payload)} bytes for {samples} samples"
        return None if all_finite(set_arrays(sent, sizes)) else "non-finite set"


def _abridged(value: Any) -> str:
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
