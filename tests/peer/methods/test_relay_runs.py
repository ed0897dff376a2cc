"""`relay` at its defaults, with real peers, where its constants once did not fit."""

from pathlib import Path

import pytest
from running import start

SETS = Path(__file__).parents[2] / "digit_sets.py"
FOUR = ["--nodes", 4, "--topology", "ring", "--eval-every", 0, "--set", "synthetic.iterations=5"]


def test_a_short_run_is_ahead_of_dpsgd(tmp_path):
    relay, dpsgd = (
        start(tmp_path / method, *FOUR, "--rounds", 10, "--method", method)["accuracy"]["mean"]
        for method in ("relay", "dpsgd")
    )
    assert relay > dpsgd


@pytest.mark.parametrize(
    "going", [{"kind": "crash"}, {"kind": "pause", "until": 118}], ids=lambda going: going["kind"]
)
def test_a_class_without_a_set_outlasts_its_owner(tmp_path, going):
    data = ["--dataset", f"{SETS}:rare", "--partition", f"{SETS}:by_class", "--rounds", 120]
    churn = [{"node": 1, "round": 40, **going}]
    kept, lost = (
        start(tmp_path / f"run{distil}", *FOUR, *data, "--set", f"train.distil={distil}", churn=churn)
        for distil in (1, 0)
    )
    assert kept["class_recall"][9] > max(35, lost["class_recall"][9])  # the lesson is worth about six points
    assert any(found["kind"] == "no-set" and "9 (25)" in found["text"] for found in kept["warnings"])
