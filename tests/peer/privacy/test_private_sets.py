"""Each task's private set, and private `moments`, behind the gate's budget."""

import numpy as np
import pytest
import torch
from running import start
from sklearn.linear_model import LinearRegression

from launcher.plan import planning, request
from peer.data.records import Samples
from peer.learning.flat import FlatModel
from peer.methods.method import Peer
from peer.methods.moments import Moments
from peer.privacy.budget import Budget
from peer.tasks.registry import build_model, make_task
from protocol.config.presets import PRESETS, overlay
from protocol.config.settings import Settings
from protocol.config.sizes import ArrayForm, Schema

NOISE = 0.6  # of ε = 8
PLAIN = np.random.default_rng(0).normal(size=(3000, 4))
INPUTS = 1e6 + PLAIN * [1e-2, 1, 10, 1e3]
SCALE = {"mean": [1e6] * 4, "std": [1e-2, 1, 10, 1e3]}
CLASSES = Schema(shape=(4,), dtype="float64", classes=("a", "b"), preprocessing=SCALE)
NUMBERS = Schema(
    shape=(4,),
    dtype="float64",
    label=ArrayForm("float32", ()),
    preprocessing=SCALE | {"label_mean": 500, "label_std": 40},
)
SHARDS = {
    "classes": (CLASSES, Samples(INPUTS, (PLAIN[:, 0] > PLAIN[:, 3]).astype(np.int64))),
    "numbers": (NUMBERS, Samples(INPUTS, (500 + 30 * (PLAIN[:, 0] - PLAIN[:, 3])).astype("f4"))),
}


def task_of(schema, name="arrays", epsilon=8, **settings):
    return make_task(Settings.checked({"task": name, "privacy": {"epsilon": epsilon}, **settings}), schema)


@pytest.mark.parametrize("labels", SHARDS)
def test_a_set_of_arrays_is_in_the_stored_units_and_takes_what_is_left(labels):
    schema, shard = SHARDS[labels]
    task, budget = task_of(schema), Budget(NOISE)
    budget.release("something else", torch.zeros(1), 1, 0.3)
    made = task.condense_privately(shard, task.counts(shard.labels), budget, 0, "cpu").samples
    assert budget.left < 0.02
    assert (made.inputs.dtype, made.labels.dtype) == (shard.inputs.dtype, shard.labels.dtype)
    assert made.inputs.std(0) == pytest.approx(SCALE["std"], rel=0.15)
    fits = [
        LinearRegression().fit(task.inputs(torch.tensor(some.inputs)), some.labels) for some in (made, shard)
    ]
    assert fits[0].coef_ == pytest.approx(fits[1].coef_, abs=0.15 * float(fits[1].coef_[0]))


def moments_for(schema):
    task = task_of(schema, **overlay(PRESETS["moments"], {"method": "moments", "model": {"name": "linear"}}))
    return Moments(Peer(0, task.run, task, FlatModel(task.run.model, build_model(task), "cpu"), 0, print))


@pytest.mark.parametrize("labels", SHARDS)
def test_moments_weigh_no_more_than_the_samples_that_their_member_is_counted_for(labels):
    schema, shard = SHARDS[labels]
    method, contrary = moments_for(schema), Samples(shard.inputs[50:100], shard.labels[:50])
    counts = {0: method.task.counts(shard.labels), 1: method.task.counts(contrary.labels)}
    many, heads = Samples.joined([contrary] * 400), []
    for claimed in (contrary, many):
        method.sets_changed({0: method.condense(shard, 0).samples, 1: method.condense(claimed, 0).samples})
        unchecked = method.model.weights.clone().numpy()
        method.members_changed(counts, ())
        heads.append(method.model.weights.clone().numpy())
    assert heads[1] == pytest.approx(heads[0], abs=1e-3) and heads[1] != pytest.approx(unchecked, abs=0.1)


@pytest.mark.parametrize("labels", SHARDS)
def test_private_moments_solve_nearly_the_exact_head(labels):
    schema, shard = SHARDS[labels]
    method, heads = moments_for(schema), []
    task = method.task
    for made in (
        method.condense(shard, 0),
        method.condense_privately(shard, task.counts(shard.labels), Budget(NOISE), 0),
    ):
        assert method.set_format().allows(made.samples.inputs.shape[1:])
        method.sets_changed({0: made.samples})
        heads.append(method.model.weights.clone().numpy())
    assert heads[1] == pytest.approx(heads[0], abs=0.15 * float(heads[0].max()))
    assert not np.array_equal(*heads)
    assert not len(method.condense_privately(shard, 0 * task.counts(shard.labels), Budget(NOISE), 0).samples)


def test_nothing_is_left_of_the_last_moments_that_are_forgotten():
    schema, shard = SHARDS["classes"]
    method = moments_for(schema)
    held = method.condense(shard, 0).samples
    for sets in ({0: held.head(0), 1: held}, {0: held.head(0)}):
        method.sets_changed(sets)
        method.train_step(None)
        assert method.model.weights.any() == (1 in sets)


def test_real_peers_keep_a_leavers_class_by_its_private_moments(tmp_path):
    labels = np.arange(len(PLAIN)) % 3
    inputs = PLAIN + 4 * np.eye(4)[labels]
    np.savez(
        tmp_path / "data.npz", x_train=inputs, y_train=labels, x_test=inputs, y_test=labels, groups=labels
    )
    options = ["--dataset", tmp_path / "data.npz", "--partition", "groups", "--method", "moments"]
    result = start(tmp_path / "run", *options, "--epsilon", 2, "--rounds", 5, churn=[{"node": 0, "round": 0}])
    assert result["metrics"]["accuracy"]["mean"] > 0.97
    assert 1.9 < result["privacy"]["epsilon"] <= 2


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 200, 64)])
def test_private_pictures_fit_the_format_of_sets(shape):
    task = task_of(Schema(shape=shape, classes=("a", "b", "c")), "images", synthetic={"iterations": 1})
    shard = Samples(np.random.default_rng(0).integers(256, size=(30, *shape), dtype="u1"), np.arange(30) % 2)
    made = task.condense_privately(shard, np.array([0, 15, 11]), Budget(NOISE), 0, "cpu").samples
    assert task.set_format().allows(made.inputs.shape[1:]) and made.inputs.dtype == np.uint8
    assert set(made.labels) == {1, 2}  # as the counts say, whatever the shard holds


def test_private_pictures_are_replayed_blurred_or_sharpened():
    settings = {"synthetic": {"shift": 0.1, "scale": 0.1}}
    schema, pictures = (
        Schema(shape=(1, 8, 8), classes=("a", "b")),
        torch.rand(1, 1, 8, 8).expand(200, -1, -1, -1),
    )
    spreads = []
    for epsilon in (None, 8):
        augmentation = task_of(schema, "images", epsilon, **settings).augmentation(synthetic=True)
        drawn = torch.from_numpy(augmentation.draw(200, np.random.default_rng(0)))
        assert drawn.shape == (200, augmentation.width)
        spreads.append(augmentation.apply(pictures, drawn).diff().abs().mean((1, 2, 3)).log().std())
    assert spreads[1] > 1.3 * spreads[0]


@pytest.mark.parametrize("labels", SHARDS)
def test_a_private_set_keeps_within_what_peers_take(labels):
    schema, shard = SHARDS[labels]
    task = task_of(schema, synthetic={"budget": 3600})
    made = task.condense_privately(shard, task.counts(shard.labels), Budget(NOISE), 0, "cpu").samples
    assert 3400 < made.inputs.nbytes + (0 if task.classes else made.labels.nbytes) <= 3600


def test_relay_whitens_under_a_budget_only_where_it_has_sets_to_measure():
    asked = (request.gather(None, ["privacy.epsilon=8", f"synthetic.use={use}"]) for use in ("replay", "off"))
    assert [bool(planning.plan(each).spec.train.whiten) for each in asked] == [True, False]


def test_token_ids_get_no_set_and_cost_nothing():
    task, budget = task_of(Schema(shape=(4,), dtype="int64", classes=("a", "b"))), Budget(NOISE)
    shard = Samples(np.ones((90, 4), np.int64), np.arange(90) % 2)
    assert not len(task.condense_privately(shard, np.array([45, 45]), budget, 0, "cpu").samples)
    assert budget.left == 1


def test_a_site_that_is_too_small_is_told_what_would_help():
    task, budget = task_of(CLASSES, epsilon=1), Budget.of(1)
    assert task.privacy_doubt(np.array([200, 3]), budget) is None
    assert task.privacy_doubt(np.array([0, 0]), budget) is None
    told = task.privacy_doubt(np.array([30, 25]), budget)
    assert "about 75 samples of a class, and 55 of its 55" in told and told.endswith("agree on --epsilon 4")
    assert task_of(CLASSES, epsilon=4).privacy_doubt(np.array([30, 25]), Budget.of(4)) is None
    assert "--epsilon" not in task.privacy_doubt(np.array([2, 1]), budget)
    assert budget.left == 1
