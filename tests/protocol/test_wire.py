"""Any bytes either decode, or raise the one wire error."""

import contextlib
import math
import tracemalloc
from collections import Counter

import msgpack
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from experiments.fuzz import SIZES, episode, examples, spec_of
from protocol.errors import WireError
from protocol.wire import messages as m
from protocol.wire.encoding import MAX_HEADER, VERSION, Encoding

CODEC = Encoding(spec_of("relay"), SIZES)
EXAMPLES = examples(round=3, origin=1)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


def usable_length(message):
    return (
        4 * SIZES.values
        if isinstance(message, m.Model)
        else sum(message.per_class) * math.prod(message.shape)
    )


def decodes_or_is_refused(frames):
    with contextlib.suppress(WireError):
        message = CODEC.decode(1, frames)
        if CODEC.fault(message) is None and isinstance(message, m.Model | m.SyntheticSet):
            assert len(message.payload) == usable_length(message)
            assert (
                isinstance(message, m.SyntheticSet) or np.isfinite(np.frombuffer(message.payload, "f4")).all()
            )
        assert CODEC.decode(1, CODEC.encode(1, message)) == message


@pytest.mark.parametrize("message", EXAMPLES, ids=lambda message: type(message).__name__)
def test_a_message_survives_the_wire_and_no_truncation_does(message):
    header, *rest = CODEC.encode(1, message)
    assert CODEC.decode(1, [header, *rest]) == message and CODEC.fault(message) is None
    for length in range(len(header)):
        with pytest.raises(WireError):
            CODEC.decode(1, [header[:length], *rest])


@given(st.lists(st.binary(max_size=200), max_size=4))
def test_arbitrary_bytes(frames):
    decodes_or_is_refused(frames)


@given(st.sampled_from(EXAMPLES), st.integers(0, 120), st.integers(0, 3), st.binary(max_size=4))
def test_mutated_bytes(message, at, removed, inserted):
    header, *rest = CODEC.encode(1, message)
    at %= len(header)
    decodes_or_is_refused([header[:at] + inserted + header[at + removed :], *rest])


@given(
    st.sampled_from([each for each in EXAMPLES if hasattr(each, "payload")]),
    st.binary(min_size=14, max_size=34),
)
@example(EXAMPLES[2], np.full(4, np.nan, "f4").tobytes())
def test_any_tensor(message, payload):
    decodes_or_is_refused([CODEC.encode(1, message)[0], payload])


@given(st.sampled_from(EXAMPLES), st.integers(0, 7), VALUES)
def test_any_value_in_any_field(message, index, value):
    header, *rest = CODEC.encode(1, message)
    *start, body = msgpack.unpackb(header)
    body[[*body, "payload"][index % (len(body) + 1)]] = value
    decodes_or_is_refused([msgpack.packb((*start, body)), *rest])


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        (msgpack.packb((VERSION + 1, "fuzz", 1, "pulse", {})), "wire version"),
        (msgpack.packb((VERSION, "fuzz", 1, "pickle", {})), "unknown kind"),
        (msgpack.packb((VERSION, "fuzz", 1, "status", {"round": -2, "through": 0})), "bad status header"),
        (CODEC.encode(1, m.Catalog(0, ((4, 0, 1, 1, False),)))[0], "not a member"),
        (b"\x95" + b"\x91" * 1010 + bytes(5), "wire version"),
        (b"\x91" * 1010 + bytes(2), "not msgpack"),
        (b"\xdd\x00\x01\x00\x00" * 100 + bytes(2**17), "not msgpack"),
        (bytes(MAX_HEADER + 1), "above the limit"),
    ],
    ids=["version", "kind", "range", "origin", "deep", "deep with extra", "long arrays", "large"],
)
def test_a_hostile_header_is_refused_cheaply(header, reason):
    tracemalloc.start()
    try:
        with pytest.raises(WireError, match=reason):
            CODEC.decode(1, [header])
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_nothing_that_decodes_breaks_a_node_or_its_own_messages():
    tally = sum(map(episode, range(200)), Counter())
    assert min(tally[kind] for kind in ("decoded", "refused", "trained")) > 1000
