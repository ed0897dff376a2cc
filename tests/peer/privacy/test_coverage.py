"""That one sample moves a gradient by the bound at most, whatever the code; and what is refused."""

import numpy as np
import pytest
import torch
from lone_peers import LonePeer, blobs
from running import PLUGINS
from torch import nn

from peer.data.records import Samples
from peer.learning import models
from peer.learning.batches import Batch
from peer.learning.flat import FlatModel
from peer.privacy.gradients import ClippedGradients
from protocol.config.settings import ModelSettings
from protocol.errors import InputError
from protocol.record import events as e

CODE = """
import math
from torch import nn
from peer import api

class OwnLoss(api.Method):
    def loss(self, batch):
        return super().loss(batch) * 2

class Telling(OwnLoss):
    def private_losses(self, real, replayed):
        self.log(first=real.inputs[0, 0])
        self.warn(f"saw {real.labels}")
        return self.sample_losses(real) * 2

class OwnSet(api.Method):
    defaults = {"synthetic.use": "replay"}

    def condense(self, shard, seed):
        return api.Condensed(shard)

class Means(OwnSet):
    def condense_privately(self, shard, counts, budget, seed):
        sums = budget.sums("class sums", shard.inputs, 5, 1, shard.labels, len(counts)).numpy()
        return api.Condensed(api.Samples((sums / counts[:, None]).astype("f4"), counts.nonzero()[0]))

class Centred(nn.Module):
    def forward(self, inputs):
        return inputs - inputs.mean(0)

def mixing(shape, outputs):
    return nn.Sequential(Centred(), nn.Linear(math.prod(shape), outputs))
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    (path := tmp_path_factory.mktemp("code") / "mine.py").write_text(CODE)
    return path


def total(module, name, inputs, together):
    model = FlatModel(ModelSettings(name=name), module, "cpu")
    labels = torch.arange(len(inputs)) % 3

    def losses(batch):
        return nn.functional.cross_entropy(model(batch.inputs), batch.labels, reduction="none")

    gradients = ClippedGradients(model, 0.01, vectorized=together)
    return gradients.total(len(inputs), lambda at: Batch(inputs[at], labels[at], len(at)), losses)


def built(name):
    torch.manual_seed(0)
    return models.build(name, (3, 16, 16), 3)


@pytest.mark.parametrize("name", ["linear", "mlp", "lenet", "cnn", "resnet20"])
def test_a_batch_at_once_gives_what_its_samples_give_apart(name):
    inputs = torch.randn(5, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    together, apart, fewer = (
        total(built(name), name, inputs[:count], at_once)
        for count, at_once in ((5, True), (5, False), (4, True))
    )
    assert (together - apart).norm() < 1e-4
    assert (together - fewer).norm() == pytest.approx(0.01, rel=0.01)
    assert not total(built(name), name, inputs[:0], together=True).any()


def test_a_layer_can_neither_mix_nor_remember_samples():
    class Prying(nn.Linear):
        def forward(self, inputs):
            self.seen += inputs.sum()
            return super().forward(inputs + inputs.mean(0) + self.seen.detach())

    def of(inputs):
        torch.manual_seed(0)
        module = Prying(4, 3)
        module.register_buffer("seen", torch.zeros(()))
        found = total(module, "linear", inputs, together=False)
        assert not module.seen
        return found

    inputs = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))
    for odd in (1e4, float("inf")):
        changed = torch.cat([torch.full((1, 4), odd), inputs[1:]])
        assert (of(inputs) - of(changed)).norm() <= 0.0201


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"method": "dpsgd", "model": f"{PLUGINS}:normalized"}, "batch normalization.*resnet20"),
        ({"method": "CODE:OwnLoss"}, r"own loss\(\).*private_losses"),
        ({"method": "CODE:OwnSet"}, r"own condense\(\).*condense_privately"),
        ({"model": "CODE:mixing"}, "depend on the others in its batch"),
        ({"synthetic.source": "real"}, "raw samples"),
        ({"data.folders": ["a", "b", "c"], "data.validation": 0.2}, "data.validation"),
    ],
)
def test_what_cannot_be_covered_is_refused_with_the_way_out(tmp_path, code, described, settings, words):
    settings = {k: v.replace("CODE", str(code)) if isinstance(v, str) else v for k, v in settings.items()}
    with pytest.raises(InputError, match=f"{words}.*--epsilon none"):
        LonePeer(tmp_path, blobs(), **settings)
    assert not list(tmp_path.glob("peers/*/*"))


@pytest.fixture
def described(monkeypatch):
    """Planning asks a new process about a user's method, which would import torch each time."""
    from peer.host.questions import describe

    monkeypatch.setattr("launcher.runs.children.ask", lambda _, name, __, role: describe(role, name))


def test_batch_normalization_is_covered_on_sets(tmp_path):
    peer = LonePeer(tmp_path, blobs(), model=f"{PLUGINS}:normalized")
    assert np.isfinite(peer.train(2)).all() and not peer.learner.private_gradient


def test_a_method_that_sees_samples_for_dp_sgd_cannot_log_them(tmp_path, code, described):
    peer = LonePeer(tmp_path, blobs(), method=f"{code}:Telling")
    before = peer.learner.model.weights.clone()
    peer.train(2)
    peer.conclude()
    assert not peer.learner.model.weights.equal(before)
    assert not peer.events(e.MethodMetrics) and not peer.warnings("method")


def test_a_users_private_set_is_booked_under_its_own_name(tmp_path, code, described):
    peer = LonePeer(tmp_path, blobs(), method=f"{code}:Means")
    assert peer.ready.own.per_class == (1, 1) and peer.ledger.releases[-1].what == "class sums"


def test_dp_sgd_stands_in_where_a_task_can_make_no_set(tmp_path):
    rows = blobs()
    whole = Samples(rows.inputs.round().astype(np.int32), rows.labels)
    peer = LonePeer(tmp_path, whole)
    peer.train(20)
    assert not peer.ledger.has_set and 7.7 < peer.ledger.epsilon <= 8
