"""Joins, leaves, removals, crashes, moves and a partition at once. The experiment has 1,000 members."""

import pytest

from experiments.group_churn import SHARES, Churn


@pytest.mark.parametrize(
    ("members", "method", "seed"),
    [*((10, "relay", seed) for seed in range(6)), (24, "relay", 0), (12, "gossip", 0), (40, "dpsgd", 0)],
)
def test_the_directories_converge_and_the_survivors_stay_one_network(members, method, seed):
    churn = Churn(members, seed, method)
    churn.run()
    assert all(churn.happened[fault] for fault in (*SHARES, "cut off"))
    assert churn.violations() == []
