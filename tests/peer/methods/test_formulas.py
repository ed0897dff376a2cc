"""Losses and updates against values worked out independently, in plain numpy and loops."""

import math

import numpy as np
import pytest
import torch
from learners import gradient, linear_learner, other, picture_task, shard
from torch import nn

from peer.api import Augmentation, Batch, Round, Samples
from peer.learning import models
from peer.learning.batches import Stream
from peer.learning.evaluation import sketch
from peer.learning.flat import FlatModel
from peer.learning.schedule import rate_at
from peer.methods.anchors import contrastive_loss
from peer.tasks.jitter import Jitter
from protocol.config.settings import ModelSettings, TrainSettings

LABELS = [0, 1, 0, 2, 1]  # three real samples, then two synthetic ones


def cross_entropy(logits, label):
    return math.log(sum(map(math.exp, logits))) - logits[label]


def contrastive(features, labels):
    unit = [row / np.linalg.norm(row) for row in np.asarray(features, float)]
    losses = []
    for j, label in enumerate(labels):
        scores = {a: math.exp(unit[j] @ unit[a] / 0.07) for a in range(len(labels)) if a != j}
        logs = [math.log(score / sum(scores.values())) for a, score in scores.items() if labels[a] == label]
        if logs:
            losses.append(-np.mean(logs))
    return np.mean(losses)


@pytest.fixture
def batch():
    torch.manual_seed(0)
    inputs, module = torch.randn(5, 4, requires_grad=True), nn.Sequential(nn.Linear(4, 3))
    return inputs, module, module(inputs).tolist()


def objective(module, round=0, **settings):
    """The loss as a function of the inputs, and of how many of them are real."""
    learner = linear_learner(shard(40), module, **settings)
    learner.train(round, 0, (), ())
    return learner.method, lambda inputs, real: learner.method.loss(Batch(inputs, torch.tensor(LABELS), real))


def test_plain_loss_is_mean_cross_entropy(batch):
    inputs, module, logits = batch
    expected = np.mean([cross_entropy(row, label) for row, label in zip(logits, LABELS, strict=True)])
    assert objective(module)[1](inputs, 5).item() == pytest.approx(expected)


def test_contrastive_loss_by_hand():
    features = torch.tensor([[2.0, 0], [0, 3], [5, 0]])  # cosines: 0 within the class, 1 and 0 across
    expected = (math.log(1 + math.exp(1 / 0.07)) + math.log(2)) / 2
    assert contrastive_loss(features, torch.tensor([0, 0, 1])).item() == pytest.approx(expected)
    assert contrastive_loss(features, torch.tensor([0, 1, 2])).item() == 0


@pytest.mark.parametrize(("linear", "weights"), [(False, (1, 2)), (True, (0.25, 1.5))])
def test_anchors_add_the_contrastive_loss(batch, linear, weights):
    inputs, module, logits = batch
    _, loss = objective(module, 49, synthetic={"use": "anchors", "linear": linear})
    plain = np.mean([cross_entropy(row, label) for row, label in zip(logits, LABELS, strict=True)])
    expected = weights[0] * plain + weights[1] * contrastive(inputs.detach(), LABELS)
    assert loss(inputs, 3).item() == pytest.approx(expected, rel=1e-5)


def test_anchors_do_not_move(batch):
    inputs, module, _ = batch
    _, loss = objective(
        module, -1, synthetic={"use": "anchors", "linear": True}
    )  # before the run, only the contrastive loss counts
    loss(inputs, 3).backward()
    assert inputs.grad.abs().sum(1).bool().tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("fade", "round", "growth", "faded"),
    [(0, 50, 1, [1, 1, 1]), (10, 10, 1.08, [0.5, 0.5, 0.5]), (10, 200, 2.6, [0.15, 0.4125, 0.5])],
)
def test_replay_balances_classes_and_shields_the_departed(batch, fade, round, growth, faded):
    inputs, module, logits = batch
    method, loss = objective(
        module,
        train={"balance": True, "shield": 0.01, "margin": 2},
        synthetic={"use": "replay", "weight": 0.3, "fade": fade},
    )
    counts = {0: np.array([30, 10, 0]), 1: np.array([30, 0, 0]), 2: np.array([0, 30, 50])}
    method.members_changed(counts, gone={2})
    method.enter(Round(round))
    weights = [40 / 60 * 2 / 3, 40 / 40 * 2 / 3]
    logits = np.array(logits) - growth * np.array([0, 1.5 * (0.75**7 if fade else 1), 2])
    offsets = np.log([1.01, 0.26, 0.01])
    real = np.mean([weights[LABELS[i]] * cross_entropy(logits[i] + offsets, LABELS[i]) for i in range(3)])
    replayed = np.mean([faded[LABELS[i]] * cross_entropy(logits[i], LABELS[i]) for i in (3, 4)])
    assert loss(inputs, 3).item() == pytest.approx(real + 0.3 * replayed)


@pytest.mark.parametrize(("shape", "blurs"), [((3, 32, 32), True), ((1, 28, 28), False)])
def test_only_sets_that_travel_shrunken_count_as_blurred(shape, blurs):
    assert picture_task(shape, synthetic={"recipe": "fast"}).blurs_sets == blurs


def test_the_rate_warms_up_and_falls():
    settings = TrainSettings(rounds=100, lr=2, warmup=4, decay=0.5)
    assert [rate_at(settings, round) for round in (0, 3, 50, 75)] == [0.5, 2, 2, 1]


def test_relays_update_follows_its_formulas():
    data = shard(6)
    train = {"local_steps": 1, "lr": 0.3, "clip": 0.4, "centre": True, "averaging": 0.1, "drift": 0.7}
    train["settle"] = 4
    learner = linear_learner(data, train=train, exchange={"gain": 1.4, "momentum": 0.6})
    model = learner.model.values.numpy().astype(float)
    iterate, drift, speed = model.copy(), 0, 0
    for round, link in enumerate(["up", "up", "down", "up", "restart", "up"]):
        step = gradient(model, data)
        step = (step - step.mean(1, keepdims=True)).ravel()
        iterate = iterate - 0.3 * (step * min(1, 0.4 / np.linalg.norm(step)) - drift)
        learner.train(round, 1, [1], ())
        assert learner.outcome()[1]["model"] == pytest.approx(iterate, abs=1e-5)
        theirs = np.random.default_rng(round).normal(0, 0.1, 192)
        learner.mix([] if link == "down" else [other(theirs, 0.25, link == "restart")])
        pull = 0 if link == "down" else 0.25 * (theirs - iterate)
        drift = drift * (link != "restart") + 0.7 * pull / 0.3
        speed = 0.6 * speed * (link == "up") + pull
        iterate = iterate + 1.4 * speed
        model += max(0.1, 0.5 * (1 - round / 4)) * (iterate - model)
        assert learner.model.values.numpy() == pytest.approx(model, abs=1e-5)


def test_fedprox_pulls_towards_the_rounds_start():
    data = shard(6)
    learner = linear_learner(data, train={"lr": 0.1, "prox": 2})
    origin = model = learner.model.values.numpy().astype(float)
    for _ in range(3):
        model = model - 0.1 * (gradient(model, data).ravel() + 2 * (model - origin))
    learner.train(0, 3, [], ())
    assert learner.model.values.numpy() == pytest.approx(model, abs=1e-6)


def test_augment_trains_on_the_shard_and_the_neighbours_sets_but_not_its_own():
    data, own, theirs = shard(4), shard(3, 1), shard(2, 2)
    learner = linear_learner(data, train={"lr": 1}, synthetic={"use": "merge"})
    learner.add_set(0, own, [1, 1, 2])
    learner.add_set(1, theirs, [1, 1, 0])
    before = learner.model.values.numpy().astype(float)
    learner.train(0, 1, [], ())
    expected = before - (4 * gradient(before, data) + 2 * gradient(before, theirs)).ravel() / 6
    assert learner.model.values.numpy() == pytest.approx(expected, abs=1e-6)


def test_a_pass_takes_each_sample_once_and_replay_is_even_over_classes():
    random = np.random.default_rng(0)
    assert sorted(Stream(shard(12), 4, Augmentation(), "cpu").draw(3, random)[..., 0].ravel()) == list(
        range(12)
    )
    lopsided = Samples(shard(100).inputs, np.array([0] * 98 + [2] * 2))
    drawn = Stream(lopsided, 50, Augmentation(), "cpu", by_class=True).draw(40, random)[..., 0]
    assert 0.45 < np.mean(drawn >= 98) < 0.55


def test_shifts_are_whole_pixels_and_flips_mirror():
    image = np.zeros((1, 1, 8, 16), np.uint8)
    image[0, 0, 3, 5] = 255
    stream = Stream(
        Samples(image.repeat(200, 0), np.zeros(200, int)), 200, Jitter((16, 8), 1 / 8, 0, True), "cpu"
    )
    stream.plan.copy_(torch.from_numpy(stream.draw(1, np.random.default_rng(0))[0]))
    images, _ = stream.load()
    assert images.amax((1, 2, 3)).min() > 254.9
    spots = {tuple(spot) for spot in (images > 100).nonzero()[:, 2:].tolist()}
    assert spots == {(row, column) for row in (2, 3, 4) for column in range(3, 13)}


@pytest.mark.parametrize("name", ["lenet", "resnet18"])
def test_the_flat_model_is_the_same_function_and_a_frozen_backbone_stays_out(name):
    module, images = models.build(name, (3, 32, 32), 4).eval(), torch.rand(2, 3, 32, 32) * 255
    expected = module(images / 127.5 - 1)
    model = FlatModel(ModelSettings(name=name), module, "cpu")
    assert torch.allclose(model.module.eval()(picture_task().inputs(images)), expected, atol=1e-4)
    shared = [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
    assert len(model.values) == sum(tensor.numel() for tensor in shared)
    frozen = FlatModel(ModelSettings(name=name, freeze=True), module, "cpu")
    assert len(frozen.values) == 4 * (models.head(module).in_features + 1)


def test_every_tensor_is_aligned_as_cudnn_needs():
    model = FlatModel(ModelSettings(), models.build("shufflenetv2", (3, 32, 32), 10), "cpu")
    tensors = [tensor for tensor in model.module.state_dict().values() if tensor.is_floating_point()]
    assert {tensor.data_ptr() % 16 for tensor in tensors} == {0}


def test_sketches_keep_distances():
    a, b = (FlatModel(ModelSettings(), models.build("lenet", (3, 32, 32), 10), "cpu") for _ in range(2))
    assert math.dist(sketch(a), sketch(b)) == pytest.approx(torch.dist(a.weights, b.weights).item(), rel=0.2)
