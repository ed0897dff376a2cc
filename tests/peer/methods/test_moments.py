"""Real `moments` runs against scikit-learn and numpy on the pooled samples."""

import numpy as np
import pytest
from learners import linear_learner, shard
from running import start, states, weights
from sklearn.linear_model import Ridge

from protocol.config.spec import RunSpec

DRAWS = np.random.default_rng(0)
LABELS = DRAWS.choice(4, 400, p=[0.5, 0.3, 0.19, 0.01])
INPUTS = DRAWS.normal(size=(400, 6)) @ DRAWS.normal(size=(6, 6)) + DRAWS.normal(size=(4, 6))[LABELS] + 1000
CHURN = [
    {"node": 0, "round": 0},
    {"node": 1, "round": 2, "kind": "crash"},
    {"node": 4, "round": 5, "kind": "join"},
]
FEATURES = (INPUTS - INPUTS.mean(0)) / INPUTS.std(0)


def run(folder, labels, *options, churn=CHURN):
    np.savez(folder / "data.npz", x_train=INPUTS, y_train=labels, x_test=INPUTS, y_test=labels)
    common = ["--method", "moments", "--dataset", folder / "data.npz", "--nodes", 6, "--topology", "ring"]
    return start(folder / "run", *common, "--rounds", 15, *options, churn=churn)


def discriminant(features, labels):
    means = np.stack([features[labels == label].mean(0) for label in range(4)])
    covariance = np.cov((features - means[labels]).T, bias=True)
    weight = means @ np.linalg.inv(covariance + 0.1 * covariance.diagonal().mean() * np.eye(6))
    return weight, np.log(np.bincount(labels) / len(labels)) - (weight * means).sum(1) / 2


def test_everyone_ends_with_the_pooled_discriminant_whoever_leaves_crashes_or_joins(tmp_path):
    run(tmp_path, LABELS, "--partition", "dirichlet:0.3")
    assert states(tmp_path / "run") == ["left", "crashed", *["finished"] * 4]
    weight, bias = discriminant(FEATURES, LABELS)
    for node in range(2, 6):
        assert weights(tmp_path / "run", node)["fc.weight"] == pytest.approx(weight, abs=1e-4)
        assert weights(tmp_path / "run", node)["fc.bias"] == pytest.approx(bias, abs=1e-4)


def test_a_number_gets_the_pooled_ridge_in_its_own_units(tmp_path):
    prices = 3e5 + 1e4 * (FEATURES @ np.arange(6) + DRAWS.normal(size=400))
    result = run(tmp_path, prices, "--set", "method.ridge=3")
    errors = Ridge(3).fit(FEATURES, prices).predict(FEATURES) - prices
    assert result["metrics"]["rmse"]["mean"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert result["metrics"]["mae"]["mean"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)


def test_members_who_are_never_online_together_reach_the_pooled_head(tmp_path):
    first = LABELS < 2
    for name, rows in (("early", first), ("late", ~first)):
        arrays = {
            "x_train": INPUTS[rows],
            "y_train": LABELS[rows],
            "x_test": INPUTS[rows],
            "y_test": LABELS[rows],
        }
        np.savez(tmp_path / f"{name}.npz", **arrays)
    options = ["--method", "moments", "--nodes", 1, "--rounds", 1]
    start(tmp_path / "a", *options, "--dataset", tmp_path / "early.npz")
    start(tmp_path / "b", *options, "--dataset", tmp_path / "late.npz", "--from", tmp_path / "a")
    weight, _ = discriminant((INPUTS - INPUTS[first].mean(0)) / INPUTS[first].std(0), LABELS)
    assert weights(tmp_path / "b", 0)["fc.weight"] == pytest.approx(weight, abs=1e-4)


@pytest.mark.parametrize("host", ["127.0.0.1", "elsewhere"])
def test_among_strangers_moments_spell_out_no_sample(host):
    """Sample 0 is alone in its class, and sample 1 alone has a bright first pixel."""
    data = shard(200)
    data.labels[:], data.labels[0] = np.arange(200) % 2, 2
    data.inputs[:, 0, 0, 0], data.inputs[1, 0, 0, 0] = 0, 255
    settings = {
        "method": "moments",
        "method_settings": {"shrinkage": 0.1, "ridge": 1},
        "id": "x",
        "topology": "none",
    }
    settings |= {"synthetic": {"use": "statistics"}, "data": {"folders": ["mine"]}, "nodes": 1, "edges": []}
    method = linear_learner(
        data, bias=True, kind_of_settings=RunSpec, addresses=[{"host": host, "port": 1}], **settings
    ).method
    sent = method.condense(data, 0).samples.inputs
    scatter = sent[sent[:, 0] == 0, 1:].T @ sent[sent[:, 0] == 0, 1:]
    guesses = np.vstack([sent[:, 1:], scatter[0]])[:, 1:]
    real = data.inputs[:2].reshape(2, -1)[:, 1:].astype(float)
    best = np.nan_to_num(np.corrcoef(real, guesses + 1e-9 * DRAWS.normal(size=guesses.shape))[:2, 2:]).max(1)
    assert (
        (best > 0.95).all() if host == "127.0.0.1" else (best < 0.6).all() and len(method.peer.warnings) == 2
    )
