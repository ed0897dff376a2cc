"""The codecs and the public copies, in the test's own process."""

import json
import struct
from compression import zstd

import networkx as nx
import numpy as np
import pytest
import torch
from lone_peers import LonePeer, blobs
from networks import make_spec
from torch import nn

from experiments.fake_network import sizes_of
from launcher.plan import request
from launcher.plan.planning import plan
from peer.codecs import quantized
from peer.codecs.codec import Change, Piece
from peer.codecs.copies import Copies
from peer.codecs.top_k import TopK
from peer.learning.flat import FlatModel
from protocol.config.settings import Settings
from protocol.errors import InputError, WireError
from protocol.node import actions as a
from protocol.wire.encoding import Encoding
from protocol.wire.messages import Model
from protocol.wire.payload import forms_of, join

PIECES = [Piece(slice(0, 4001), (4001,)), Piece(slice(4004, 4507), (503,))]


def run(codec="quantized", **exchange):
    return Settings.checked({"exchange": {"codec": codec, **exchange}})


def noise(size, seed=0):
    return np.random.default_rng(seed).normal(size=size).astype(np.float32)


def through(codec, difference, moves=None):
    message = codec.encode(Change(0, difference.copy(), moves))
    return codec.decode(memoryview(message)), 8 * len(message) / len(difference)


def test_each_parameters_step_follows_the_peers_own_moves_and_the_bits_are_near_the_entropy():
    difference, moves = noise(4507), np.array([1.0, 0.2])
    difference[4001:4004] = 0
    decoded, _ = through(quantized.Quantized(run(coarseness=2), PIECES), difference, moves)
    for piece, step in zip(PIECES, 2 * moves, strict=True):
        counts = np.floor(np.abs(difference[piece.span]) / step + 0.5 - quantized.DEAD_ZONE)
        assert decoded[piece.span] == pytest.approx(np.sign(difference[piece.span]) * counts * step)
    counts = np.rint(noise(100_000) / 2.5)
    shares = np.unique(counts, return_counts=True)[1] / len(counts)
    assert 8 * len(quantized.pack_counts(counts)) / len(counts) < -1.05 * shares @ np.log2(shares)


@pytest.mark.parametrize("scale", [0, 1e-38, 1e-6, 1, 1e15])
def test_without_moves_or_with_an_outlier_the_error_stays_under_a_step(scale):
    difference = noise(4507) * np.float32(scale)
    difference[4001:4004], difference[7] = 0, 1000 * scale
    decoded, bits = through(quantized.Quantized(run(), PIECES), difference)
    assert np.abs(decoded - difference).max() <= max(1000 * scale / 127, 1e-30) and bits < 5.5


def test_top_k_keeps_the_largest_exactly():
    difference = noise(4507)
    decoded, bits = through(TopK(run("top-k", keep=0.1), PIECES), difference)
    is_large = np.abs(difference) >= np.sort(np.abs(difference))[-451]
    assert np.array_equal(decoded, difference * is_large) and bits < 3.9


class Link:
    """A sender and a receiver, whose method shares the model, a second vector and a counter."""

    def __init__(self, codec="quantized", wire="float32", width=40, retention=1):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(width, 15), nn.BatchNorm1d(15))
        self.model = FlatModel(Settings().model, module, "cpu")
        self.arrays = {
            "model": self.model.values.numpy().astype(wire),
            "tracker": np.zeros((20, 15), wire),
            "count": np.array(0),
        }
        self.sender, self.receiver, self.spare = (
            Copies(run(codec, retention=retention), forms_of(self.arrays), self.model) for _ in range(3)
        )

    def move(self, round):
        self.arrays = {
            name: np.asarray(array + (0.01 * noise(array.shape, round) if array.ndim else 1), array.dtype)
            for name, array in self.arrays.items()
        }
        return self.sender.publish(round, self.arrays, np.full(4, 0.01))


@pytest.mark.parametrize(
    ("codec", "wire", "retention"),
    [("quantized", "float32", 0.2), ("quantized", "float16", 0.2), ("top-k", "float16", 1)],
)
def test_both_ends_hold_the_same_bits_and_what_is_left_out_is_carried(codec, wire, retention):
    link = Link(codec, wire, retention=retention)
    weights = len(link.model.weights)
    for round in range(100):
        link.receiver.follow(7, round + 1, link.move(round), is_difference=True)
        held = link.receiver.of(7)
        assert all(held[name].tobytes() == own.tobytes() for name, own in link.sender.own.arrays.items())
        assert np.array_equal(held["model"][weights:], link.arrays["model"][weights:])  # running statistics
        assert held["count"] == round + 1
    assert all(0 < np.abs(held[name] - link.arrays[name]).max() < 0.04 for name in ("model", "tracker"))
    saved = {}
    link.spare.load_state_dict(saved, json.loads(json.dumps(link.sender.state_dict(saved))))
    assert link.move(100) == link.spare.publish(100, link.arrays, np.full(4, 0.01))


def test_a_whole_copy_with_its_trailer_gives_the_guess_too():
    link, size = Link(retention=0.25), len(Link().model.weights)
    before, first = link.sender.own.arrays["model"][:size], link.move(0)
    moved = link.sender.own.arrays["model"][:size] - before
    assert link.sender.own.guesses["model"] == pytest.approx(before + 0.25 * moved, abs=1e-6)
    whole, second = bytes(join(list(link.sender.own.arrays.values()))), link.move(1)
    link.receiver.follow(7, 1, whole + first, is_difference=False, trailer=len(first))
    link.receiver.follow(7, 2, second, is_difference=True)
    assert np.array_equal(link.receiver.of(7)["model"], link.sender.own.arrays["model"])
    link.receiver.follow(7, 1, whole, is_difference=False)
    with pytest.raises(WireError, match="another copy than its sender has"):
        link.receiver.follow(7, 2, second, is_difference=True)


def test_a_tiny_model_and_a_peer_that_has_jumped_send_their_tensors_exactly():
    tiny, jumped = Link(width=4), Link()
    jumped.sender.start_afresh()
    for link in (tiny, jumped):
        assert link.move(0) is None and link.sender.own.arrays is link.arrays
    assert jumped.move(1) is not None


def test_a_difference_is_never_applied_to_another_copy():
    link = Link()
    first, second, third = (link.move(round) for round in range(3))
    link.receiver.follow(7, 1, first, is_difference=True)
    with pytest.raises(WireError, match="copy 2, which is not held"):
        link.receiver.follow(7, 3, third, is_difference=True)
    link.receiver.follow(7, 1, join(list(link.arrays.values())), is_difference=False)  # of another life
    with pytest.raises(WireError, match="another copy than its sender has"):
        link.receiver.follow(7, 2, second, is_difference=True)
    assert link.receiver.of(7) is None


@pytest.mark.parametrize("codec", ["quantized", "top-k"])
def test_a_damaged_message_is_refused_with_a_reason_or_changes_nothing(codec):
    link, random = Link(codec), np.random.default_rng(0)
    message, refused = link.move(0), 0
    damaged = [message[:end] for end in range(0, len(message), 7)] + [message + b"\0"]
    for at in range(len(message)):
        damaged.append(message[:at] + bytes([message[at] ^ 1 << random.integers(8)]) + message[at + 1 :])
    for each in damaged:
        try:
            link.receiver.follow(7, 1, each, is_difference=True)
        except WireError:
            refused += 1
        else:
            assert all(np.array_equal(link.receiver.of(7)[k], v) for k, v in link.sender.own.arrays.items())
    assert refused > 0.95 * len(damaged)


def test_a_frame_that_would_unpack_to_more_than_the_model_is_not_unpacked():
    codec, steps = quantized.Quantized(run(), PIECES), struct.pack("<2f", 1, 1)
    short_window = {zstd.CompressionParameter.window_log: 17}
    with pytest.raises(ValueError, match="does not hold 1127 bytes"):
        codec.decode(memoryview(steps + zstd.compress(bytes(2**24), options=short_window)))
    streamed = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 24})
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        codec.decode(memoryview(steps + streamed.compress(bytes(1127)) + streamed.flush()))


def lone(folder, codec="quantized", **settings):
    asked = {"method": "dpsgd", "model": "mlp", "epsilon": "none", "exchange.codec": codec}
    return LonePeer(folder, blobs(), **asked | settings)


def test_a_worker_mixes_decoded_copies_judges_them_by_the_limits_and_frees_them(tmp_path):
    peer = lone(tmp_path)
    model, copies = peer.learner.model, peer._worker._sharing.copies
    initial = model.values.numpy().copy()
    for member, shift in ((1, 0.5), (2, 1e9)):
        other = Copies(peer.spec, peer.sizes.shared, model)
        difference = other.publish(0, {"model": initial + np.float32(shift)}, None)
        assert peer.do(a.Follow(member, 1, difference, True)) is None
    assert peer.do(a.Follow(3, 1, b"junk", True)).reason.startswith("malformed difference")
    sent = np.frombuffer(peer.do(a.TrainSteps(0, 3)).payload, np.float32)
    before = model.values.numpy().copy()
    assert 0 < np.abs(sent - before).max() < np.abs(initial - before).max()
    peer.do(a.Merge(0, tuple(a.Contribution(member, 0.25, None) for member in (1, 2, 3))))
    assert model.values.numpy() == pytest.approx(before + 0.25 * (copies.of(1)["model"] - sent), abs=1e-6)
    peer.conclude()
    assert ["member 2 sent weights" in text for text in peer.warnings("limit")] == [True]
    peer.do(a.ForgetLink(1))
    assert copies.of(1) is None


@pytest.mark.parametrize(
    ("decoded", "error"),
    [
        ("np.full(self.size, self.calls, 'f')", "must depend on the message alone"),
        ("np.zeros(self.size)", "float32 numbers"),
        ("1 / 0", r"own\.py:Own failed at line 9: ZeroDivisionError"),
    ],
)
def test_a_faulty_codec_is_refused_before_any_peer_starts(tmp_path, decoded, error):
    (tmp_path / "own.py").write_text(
        "import numpy as np\nfrom peer.api import Codec\nclass Own(Codec):\n    calls = 0\n"
        "    def encode(self, change):\n        self.calls += 1\n        return b''\n"
        f"    def decode(self, message):\n        return {decoded}\n"
    )
    with pytest.raises(InputError, match=error):
        lone(tmp_path / "run", f"{tmp_path}/own.py:Own")


@pytest.mark.parametrize(
    "other", [{"strategy": "gossip"}, {"strategy": "federated"}, {"partners": "random:2"}]
)
def test_a_codec_that_cannot_work_is_refused(other):
    with pytest.raises(InputError, match=r"does not go with exchange\..*set exchange\.codec=dense"):
        run(**other)


def test_relay_falls_to_dense_where_nobody_asked_for_a_codec_and_choco_does_not():
    asked = {"exchange.partners": "random"}
    assert plan(request.layer(asked)).spec.exchange.codec == "dense"
    for more in ({"exchange.codec": "quantized"}, {"method": "choco"}):
        with pytest.raises(InputError, match=r"does not go with exchange\.partners"):
            plan(request.layer(asked | more))


def test_the_wire_refuses_a_difference_that_is_too_long_or_has_no_place_in_the_run():
    sizes = sizes_of((1, 8, 8), "ab", values=100)
    coded, dense = (Encoding(make_spec(nx.path_graph(2), method), sizes) for method in ("choco", "dpsgd"))
    short, long = (Model(0, payload=bytes(size), sequence=1, difference=True) for size in (50, 401))
    assert coded.fault(short) is None and "longer than the model" in coded.fault(long)
    assert "no place" in coded.fault(Model(0, payload=bytes(450), sequence=1, trailer=50))
    assert "without a codec" in dense.fault(short)
