"""What a neighbour can tell of a member's samples, with a budget and without."""

import numpy as np
import pytest
import torch
from lone_peers import LonePeer
from safetensors.numpy import load_file

from experiments.audit import Canaries, audit
from peer.data.records import Samples
from peer.privacy import noise

SILENT = """
import torch
from peer.learning import models
from peer.privacy import noise

noise.gaussian = lambda shape: torch.zeros(tuple(shape))
linear = models.linear
"""


def closest_copy(folder, **settings):
    """The best correlation between a real picture, and a row of the first layer's change in one round."""
    random = np.random.default_rng(0)
    pictures = Samples(random.integers(0, 256, (200, 1, 16, 16), np.uint8), np.arange(200) % 2)
    peer = LonePeer(folder, pictures, model="mlp", **{"synthetic.iterations": 1} | settings)
    rows = next(array for array in load_file(peer.run.initial).values() if array.shape == (128, 256))
    change = peer.train(1)[: rows.size].reshape(rows.shape) - rows
    moved = change[np.ptp(change, axis=1) > 0]
    assert len(moved) > 50
    return np.abs(np.corrcoef(moved, pictures.inputs.reshape(200, -1))[: len(moved), len(moved) :]).max()


@pytest.mark.parametrize("method", ["relay", "dpsgd"])
def test_one_round_gives_pictures_away_unless_the_default_budget_holds(tmp_path, method):
    few = {"method": method, "batch_size": 2, "local_steps": 1, "synthetic.batch_size": 1, "train.shift": 0}
    few["train.whiten"] = 0  # a neighbour can undo that, as it is measured on the sets that all hold
    few["exchange.codec"] = "dense"  # rounding only blurs the pictures, and is no protection
    few["data.folders"] = ["mine", "yours", "theirs"]
    assert closest_copy(tmp_path / "open", epsilon="none", **few) > 0.99
    assert closest_copy(tmp_path / "private", **few) < 0.5


@pytest.mark.filterwarnings("ignore::launcher.api.RunWarning")
def test_an_audit_of_real_runs_stays_under_epsilon_and_catches_a_build_without_noise(tmp_path):
    (tmp_path / "silent.py").write_text(SILENT)
    found = {}
    for name, model in (("sound", "linear"), ("broken", f"{tmp_path}/silent.py:linear")):
        (tmp_path / name).mkdir()
        found[name], stated = audit(tmp_path / name, epsilon=1, model=model, rounds=2)
        assert stated == {"epsilon": pytest.approx(1, abs=0.01), "delta": 1e-5}
    assert found["sound"] < 1 < found["broken"]


def test_an_audit_of_dp_sgd_does_too(tmp_path, monkeypatch):
    canaries = Canaries.drawn()

    def bound(name):
        held = Samples(*canaries.shard())
        peer = LonePeer(tmp_path / name, held, method="dpsgd", epsilon=1, rounds=4, lr=0.001, batch_size=400)
        before = peer.learner.model.weights.numpy().copy()
        return canaries.lower_bound((peer.train(4) - before)[: 2 * held.inputs.shape[1]].reshape(2, -1))

    assert bound("sound") < 1
    monkeypatch.setattr(noise, "gaussian", lambda shape: torch.zeros(tuple(shape)))
    assert bound("broken") > 1
