"""What planning decides for the user: mirroring, the graph, and the warnings that stay with a run."""

import json
from pathlib import Path

import pytest
from running import LINEAR, SMALL, launcher, summary

from launcher.plan import request
from launcher.plan.planning import plan
from launcher.plan.warnings import with_warnings
from protocol.config.topology import Graph, first_split

LEAVE_8 = Path(__file__).parents[2] / "experiments/scenarios/leave-8.json"


def planned(*assignments, **flags):
    return plan(request.gather(assignments=assignments, **flags)).spec


def kinds(spec):
    return [kind for kind, _ in spec.warnings]


@pytest.mark.parametrize(
    ("assignments", "flip"),
    [
        (["dataset=arrows"], False),
        (["dataset=CIFAR10"], None),
        (["dataset=cifar10", "method=dpsgd"], False),
        (["dataset=cifar10", "train.flip=false"], False),
        (["dataset=cifar10", "data.folders=a,b"], False),
        (["dataset=arrows", "train.flip=none"], None),
        (["dataset=arrows", "train.flip=true"], True),
    ],
)
def test_nothing_is_mirrored_unless_asked_for_or_known_to_be_safe(assignments, flip):
    assert planned(*assignments).train.flip is flip


@pytest.mark.parametrize("seed", range(3))
def test_only_a_run_without_repair_redraws_its_graph_and_it_says_so(seed):
    calm, repaired = planned(seed=seed), planned(seed=seed, churn=LEAVE_8)
    assert first_split(Graph(16, calm.edges), repaired.churn) is not None
    assert (repaired.edges, repaired.warnings) == (calm.edges, ())
    static = planned("exchange.repair=false", seed=seed, churn=LEAVE_8)
    assert first_split(Graph(16, static.edges), static.churn) is None
    assert kinds(static) == ["graph-redrawn"]
    short = planned(method="dpsgd", seed=seed, churn=LEAVE_8, rounds=1)
    assert (short.edges, kinds(short)) == (calm.edges, ["late-events"])


def test_warnings_follow_the_settings():
    assert kinds(planned("synthetic.source=real")) == ["raw-samples"]
    assert kinds(planned(method="epidemic", nodes=4)) == ["fixed-partners"]
    assert kinds(planned(method="centralized", churn=LEAVE_8)) == ["events-left-out"]
    assert kinds(planned(method="standalone")) == kinds(planned(method="federated", churn=LEAVE_8)) == []
    short = planned("churn.0=20", method="dpsgd", topology="star", rounds=10)
    longer = short.model_copy(update={"train": short.train.model_copy(update={"rounds": 30})})
    assert (kinds(short), kinds(with_warnings(longer))) == (["late-events"], ["graph-splits"])


def test_a_warning_of_the_plan_is_shown_once_and_kept(tmp_path):
    options = [*SMALL, *LINEAR, "--method", "dpsgd", "--rounds", 2, "--set", "churn.1=9"]
    done = launcher("start", "--out", tmp_path / "run", *options)
    assert (done.stdout + done.stderr).count("beyond the last round") == 1
    assert "beyond the last round" in json.dumps(summary(tmp_path / "run")["warnings"])


@pytest.mark.parametrize(
    ("asked", "whitens"),
    [
        ({"rounds": 600}, True),
        ({"rounds": 601}, False),
        ({"rounds": 400, "train.local_steps": 2}, False),
        ({"rounds": 3000, "train.whiten": 8}, True),
        ({"model": "resnet18", "model.pretrained": "default", "model.freeze": True}, False),
    ],
)
def test_relay_whitens_only_in_short_runs_without_an_encoder(asked, whitens):
    train = plan(request.layer(asked)).spec.train
    assert (bool(train.whiten), train.lr, train.distil) == (whitens, 0.12 if whitens else 0.05, 1)


@pytest.mark.parametrize(
    ("asked", "boost"),
    [
        ({}, 4),
        ({"lr": 0.3}, 1),
        ({"lr": 0.3, "train.boost": 2}, 2),
        ({"train.whiten": 0}, 1),
        ({"rounds": 3000}, 1),
        ({"epsilon": 8}, 1),
    ],
)
def test_only_relays_own_whitened_rate_is_boosted(asked, boost):
    train = plan(request.layer(asked)).spec.train
    assert train.boost == boost
