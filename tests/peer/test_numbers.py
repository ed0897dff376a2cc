"""Tables, float arrays and the audio example, from the file to the result."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from running import launcher, start
from sklearn.linear_model import LogisticRegression

from condense import condense_vectors
from peer.data import tables
from peer.data.arrays import holds_arrays
from protocol.config.settings import Data

AUDIO = Path(__file__).parents[2] / "experiments/examples/spoken_digits.py"


def test_four_hospitals_keep_up_with_pooling_when_the_largest_leaves(shared, tmp_path):
    heart = shared / "data/heart"
    result = start(tmp_path / "run", "--dataset", heart, "--label", "disease", churn={"cleveland": 5})
    pooled = tables.load(Data(source=str(heart), label="disease"))
    reference = LogisticRegression().fit(pooled.train.inputs, pooled.train.labels)
    assert [peer["name"] for peer in result["peers"] if peer["state"] == "left"] == ["cleveland"]
    assert result["accuracy"]["mean"] > 100 * reference.score(pooled.test.inputs, pooled.test.labels) - 3


def test_a_number_from_a_spreadsheet_with_a_peer_for_each_region(tmp_path):
    draws = np.random.default_rng(0)
    area, region = draws.uniform(30, 200, 900), draws.choice(["north", "south", "west"], 900)
    price = 2500 * area + draws.normal(0, 9000, 900)
    rows = [
        f"{i};{r};{a:.1f};{p:.2f}".replace(".", ",")
        for i, (r, a, p) in enumerate(zip(region, area, price, strict=True))
    ]
    (tmp_path / "sales.csv").write_text("\n".join(["Sales of 2026", "ID;Region;Area;Price", *rows]))
    options = ["--dataset", tmp_path / "sales.csv", "--label", "price", "--partition", "column:region"]
    result = start(tmp_path / "run", *options, churn={"west": 0})
    assert [peer["name"] for peer in result["peers"]] == ["north", "south", "west"]
    assert (
        result["metrics"]["r2"]["mean"] > 0.98 and 8000 < result["departed_metrics"]["rmse"]["mean"] < 14_000
    )
    assert "'ID'" in str(result["warnings"])
    assert "leave out --nodes" in launcher("start", *options, "--nodes", 5, "--dry-run", expect=2).stderr


def test_sensor_windows_keep_their_precision_and_a_leavers_class(tmp_path):
    """As float32, or as grey levels, every value would be the same."""
    draws, labels = np.random.default_rng(0), np.arange(480) % 4
    waves = np.sin(np.arange(32)[:, None] * (1 + labels[:, None, None]) / 4) + draws.normal(
        0, 0.5, (480, 32, 9)
    )
    np.savez(tmp_path / "windows.npz", x=1e6 + 1e-3 * waves, y=labels, groups=labels)
    result = start(
        tmp_path / "run", "--dataset", tmp_path / "windows.npz", "--partition", "groups", churn={"3": 0}
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["task"] == "arrays"
    assert min(result["class_recall"]) > 90
    assert np.load(tmp_path / "run/peers/3/synthetic.npz")["images"].dtype == np.float64


@pytest.mark.parametrize(
    ("name", "shape", "pixels", "expected"),
    [
        ("x", (128, 9), False, True),
        ("x", (64,), False, True),
        ("x", (5, 6, 7), True, True),
        ("x", (64,), True, False),
        ("x", (16, 12), True, False),
        ("x", (28, 28), False, False),
        ("x", (3, 16, 12), False, False),
        ("images", (16, 12), False, False),
    ],
)
def test_which_floats_are_arrays_and_which_pictures(tmp_path, name, shape, pixels, expected):
    values = np.random.default_rng(0).uniform(0 if pixels else -3, 1, (6, *shape))
    np.savez(tmp_path / "data.npz", **{name: values}, y=np.arange(6) % 2)
    assert holds_arrays(str(tmp_path / "data.npz")) == expected


@settings(max_examples=25)
@given(
    st.integers(0, 300),
    st.lists(st.integers(1, 12), min_size=1, max_size=2),
    st.booleans(),
    st.integers(0, 99),
)
def test_synthetic_rows_copy_no_sample(count, shape, numeric, seed):
    draws = np.random.default_rng(seed)
    inputs = draws.standard_t(3, (count, *shape)).astype(np.float32)
    labels = draws.normal(size=count) if numeric else (draws.random(count) < 0.1).astype(np.int64)
    made = condense_vectors(inputs, labels, seed=seed)
    assert made.inputs.shape[1:] == tuple(shape) and len(made.inputs) == len(made.labels) <= 0.4 * count
    assert not {row.tobytes() for row in made.inputs} & {row.tobytes() for row in inputs}
    if not numeric:
        assert set(made.labels) <= {label for label in (0, 1) if (labels == label).sum() >= 30}


def test_synthetic_rows_have_the_mean_and_covariance_but_do_not_single_out_a_rare_category():
    draws = np.random.default_rng(0)
    inputs = np.hstack([draws.normal(size=(300, 40)) + draws.normal(size=(300, 1)), np.eye(300, 1)])
    made = condense_vectors(inputs, np.zeros(300, np.int64)).inputs
    assert made.mean(0) == pytest.approx(inputs.mean(0), abs=0.1)
    assert np.corrcoef(made[:, :40].T).mean() == pytest.approx(np.corrcoef(inputs[:, :40].T).mean(), abs=0.1)
    along_the_category = np.cov(made.T)[-1, :40]
    assert np.corrcoef(along_the_category, inputs[0, :40])[0, 1] < 0.8


def test_spoken_digits_with_two_speakers_gone(shared, tmp_path):
    options = ["--task", f"{AUDIO}:SpokenDigits", "--dataset", shared / "data/spoken-digits.tar.gz"]
    result = start(tmp_path / "run", *options, churn={"george": 5, "lucas": 10})
    assert [peer["samples"] for peer in result["peers"]] == [450] * 6
    assert min(result["accuracy"]["mean"], result["departed_accuracy"]["mean"]) > 85
