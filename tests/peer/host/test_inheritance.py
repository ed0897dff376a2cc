"""Knowledge outlives a run: more rounds, and a second run with `--from`."""

import shutil

import numpy as np
import pytest
from running import LINEAR, SMALL, launcher, same_models, start, states, summary
from sklearn.datasets import load_digits

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
FAST = ["--set", "synthetic.iterations=5", "--set", "data.test=exam.npz", "--eval-every", 0, "--rounds", 150]
FAST += ["--model", "mlp"]


@pytest.mark.parametrize("method", ["dpsgd", "momentum-tracking", "federated"])
def test_more_rounds_give_the_longer_run_bit_for_bit(tmp_path, method):
    options, churn = [*SMALL, *LINEAR, "--method", method], [{"node": 1, "round": 3}, {"node": 2, "round": 7}]
    start(tmp_path / "whole", *options, "--rounds", 12, churn=churn)
    start(tmp_path / "parts", *options, "--rounds", 7, churn=churn)
    assert "more than its 7" in launcher("resume", tmp_path / "parts", "--rounds", 5, expect=2).stderr
    launcher("resume", tmp_path / "parts", "--rounds", 12)
    assert states(tmp_path / "parts") == ["finished", "left", "left", "finished"]
    assert same_models(tmp_path / "whole", tmp_path / "parts", range(4))
    assert (
        summary(tmp_path / "parts")["departed_accuracy"] == summary(tmp_path / "whole")["departed_accuracy"]
    )


def recalls(result):
    return dict(zip(result["classes"], result["class_recall"], strict=True))


def test_later_runs_keep_the_classes_of_members_that_are_no_longer_there(tmp_path):
    digits = load_digits()
    images, exam = (digits.images * 15).astype(np.uint8), np.arange(len(digits.target)) % 5 == 0
    sites = {
        "a": [0, 1],
        "b": [2, 3],
        "c": [4, 5],
        "d": [6, 7],
        "e": [8, 9],
        "exam": range(8),
        "later": range(10),
    }
    for site, held in sites.items():
        rows = np.isin(digits.target, held) & (exam == (len(held) > 2))
        np.savez(tmp_path / f"{site}.npz", images=images[rows], labels=NAMES[digits.target[rows]])

    def run(name, members, *more, **options):
        folders = ",".join(f"{member}.npz" for member in members)
        return start(
            tmp_path / name, *FAST, "--set", f"data.folders={folders}", *more, cwd=tmp_path, **options
        )

    first = recalls(run("first", "abcd", churn=[{"node": 3, "round": 10}]))
    # d left; c stayed to the end, and does not come again; e is new, and so are its classes.
    second = run("second", "abe", "--from", "first", "--set", "data.test=later.npz")
    shutil.rmtree(tmp_path / "first")
    third = run("third", "ab", "--from", "second", "--set", "data.test=later.npz")
    for later in (recalls(second), recalls(third)):
        assert np.mean([later[name] - first[name] for name in NAMES[4:8]]) > -10
        assert later["eight"] + later["nine"] > 130
    assert second["warnings"] == third["warnings"] == []
    forgetful = run("fourth", "ab", "--from", "third", "--method", "dpsgd", "--rounds", 1)
    assert "will forget" in str(forgetful["warnings"]) and "four" in str(forgetful["warnings"])
    assert (
        "its model is not this run's"
        in launcher("start", "--from", "third", "--model", "cnn", expect=2, cwd=tmp_path).stderr
    )
