"""One member cannot end another's run by what it sends, or win any weight that it claims."""

from dataclasses import replace

import numpy as np
import pytest
import running
from lone_peers import LonePeer, blobs
from mock_peer import mocked, model
from running import PLUGINS

from peer.data.records import Samples
from peer.runtime.formats import as_set
from protocol.node import actions as a
from protocol.wire import messages as m

OPEN = {"epsilon": "none", "rounds": 100}


def round_with(peer, round, values, replace=False, samples=0):
    """Member 2 sends back what it was sent, and member 1 sends `values` of that."""
    own = np.frombuffer(peer.do(a.TrainSteps(round, 3, neighbours=(1, 2))).payload, np.float32)
    parts = (
        a.Contribution(1, 1 / 3, values(own).astype(np.float32).tobytes(), samples=samples),
        a.Contribution(2, 1 / 3, own.tobytes(), samples=400),
    )
    peer.do(a.Merge(round, parts, replace))
    return own


def signs(own):
    return np.random.default_rng(0).choice([-1, 1], len(own))


ATTACKS = {
    "huge": lambda own: 3e38 * signs(own),
    "large": lambda own: 500 * signs(own),
    "creeping": lambda own: np.clip(own.astype(float) * 30, -3e38, 3e38),
}


@pytest.mark.parametrize("attack", ATTACKS)
@pytest.mark.parametrize("method", ["dpsgd", "relay"])
def test_no_finite_model_ends_a_neighbours_run(tmp_path, method, attack):
    peer = LonePeer(tmp_path, blobs(), method=method, model="mlp", **OPEN)
    for round in range(40):
        round_with(peer, round, ATTACKS[attack])
    peer.conclude()
    if attack != "large":  # which harms the model, but need not make it diverge
        assert any("member 1" in text for text in peer.warnings("limit"))
    assert not any("member 2" in text for text in peer.warnings("limit"))


def test_a_model_that_diverges_by_itself_still_fails(tmp_path):
    peer = LonePeer(tmp_path, blobs(), method="dpsgd", model="mlp", lr=1e4, **OPEN)
    with pytest.raises(FloatingPointError, match="--lr"):
        for round in range(40):
            round_with(peer, round, lambda own: own)
    assert round and not peer.warnings("limit")


def test_a_variance_stays_positive(tmp_path):
    peer = LonePeer(tmp_path, blobs(), blobs(), method="dpsgd", model=f"{PLUGINS}:normalized", **OPEN)
    weights = len(peer.learner.model.weights)
    round_with(peer, 0, lambda own: np.concatenate([own[:weights], np.full(len(own) - weights, -100)]))
    peer.conclude()
    assert running.events(tmp_path, 0, "evaluation")[0]["loss"] is not None


@pytest.mark.parametrize(("method", "size"), [("relay", 3e38), ("augment", 1e6), ("moments", 3e38)])
def test_no_finite_set_ends_a_neighbours_run(tmp_path, method, size):
    shown = {"method": method} | ({} if method == "moments" else {"model": "mlp"})
    peer = LonePeer(tmp_path, blobs(), blobs(), **shown, **OPEN)
    inputs = size * np.random.default_rng(0).choice([-1, 1], (50, *peer.sizes.sets.most))
    bad = Samples(inputs.astype(np.float32), np.arange(50) % 2)
    peer.do(a.AddSets((as_set(1, 0, (25, 25), bad, peer.sizes),)))
    for round in range(40):
        peer.do(a.TrainSteps(round, 3))
        peer.do(a.Merge(round, ()))
    peer.conclude()
    assert "member 1" in peer.warnings("limit")[0] and "set" in peer.warnings("limit")[0]
    assert running.events(tmp_path, 0, "evaluation")[0]["accuracy"] > 90


def test_false_counts_are_cut_and_true_ones_are_not(tmp_path):
    peer, seen = LonePeer(tmp_path, blobs(), **OPEN), []
    peer.learner.method.members_changed = lambda counts, gone: seen.append(counts[1].tolist())
    for claim in ((6000, 3000), (m.MAX_COUNT, m.MAX_COUNT)):
        peer.do(a.AddSets((replace(peer.ready.own, origin=1, counts=claim),)))
        peer.do(a.TrainSteps(0, 0))
    peer.conclude()
    assert seen == [[6000, 3000], [pytest.approx(5000, abs=1)] * 2] and len(peer.warnings("limit")) == 1


def test_a_false_size_wins_a_bounded_share_of_a_federated_mean(tmp_path):
    peer = LonePeer(tmp_path, blobs(), method="federated", **OPEN, **{"exchange.max_samples": 400})
    own = round_with(peer, 0, lambda own: own + 2, replace=True, samples=m.MAX_COUNT)
    assert peer.learner.model.values.numpy() == pytest.approx(own + 1, abs=1e-5)


def test_a_real_peer_outlives_a_member_that_sends_huge_models_and_false_counts(tmp_path):
    rounds = 24
    with mocked(tmp_path / "run", "relay", rounds) as mock:
        held = mock.sealed(m.SyntheticSet(1, 0, (m.MAX_COUNT,) * 10, (1,) * 10, (1, 2, 7), bytes(140)))
        mock.send(m.Catalog(64, (m.Offer(1, 0, held.size, 0, False),)))
        mock.hear(lambda message: isinstance(message, m.Want))
        mock.send(held)
        for round in range(rounds):
            # First all at once, and then by steps that are each within the limit.
            values = np.random.default_rng(0).choice([-1, 1], 650) * min(30.0 ** (round or 30), 3e38)
            mock.send(
                replace(model(round), payload=values.astype(np.float32).tobytes()), m.Status(round, round)
            )
            mock.wait_for("round", round + 1)
        mock.send(m.Churned(rounds, "finished"))
        assert mock.host.wait(100) == 0
    texts = " ".join(event["text"] for event in mock.events("warning"))
    assert "too large" in texts and "claims more samples" in texts
    assert all(np.isfinite(event["loss"]) for event in mock.events("round"))
