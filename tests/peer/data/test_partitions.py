import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peer.data import partitions
from peer.data.partitions import partition
from peer.plugins import load_function
from protocol.config.plugin import plugin_of
from protocol.errors import InputError

RULES = ["iid", "dirichlet:0.01", "dirichlet:1e-9", "dirichlet:100", "shards:1", "unbalanced"]
LABELS = np.arange(6000) % 10


def table(owners, nodes):
    return np.bincount(owners * 10 + LABELS, minlength=nodes * 10).reshape(nodes, 10)


@given(
    st.sampled_from(RULES), st.lists(st.integers(0, 5), min_size=12), st.integers(1, 12), st.integers(0, 9)
)
def test_every_sample_has_one_owner(rule, labels, nodes, seed):
    owners = partition(rule, np.array(labels), nodes, seed)
    assert (owners.shape, owners.dtype) == ((len(labels),), np.int64)
    assert 0 <= owners.min() <= owners.max() < nodes


@pytest.mark.parametrize("rule", RULES)
def test_the_seed_matters(rule):
    assert not np.array_equal(partition(rule, LABELS, 8, 0), partition(rule, LABELS, 8, 1))


def test_the_hash_seed_does_not_matter():
    code = (
        "import numpy as np; from peer.data.partitions import partition\n"
        f"print([partition(rule, np.arange(300) % 10, 7, 3).tolist() for rule in {RULES}])"
    )
    here = [partition(rule, np.arange(300) % 10, 7, 3).tolist() for rule in RULES]
    for seed in "12":
        env = {**os.environ, "PYTHONHASHSEED": seed}
        assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"{here}\n"


def test_iid_is_even():
    counts = table(partition("iid", LABELS, 7, 0), 7)
    assert np.ptp(counts.sum(axis=1)) == 1
    assert counts.min() > 50


def test_alpha_sets_how_much_of_a_class_one_peer_holds():
    skewed, even = (table(partition(f"dirichlet:{alpha}", LABELS, 8, 0), 8) for alpha in (0.01, 1000))
    assert skewed.max(axis=0).mean() > 0.8 * 600
    assert even.max() < 0.2 * 600
    assert skewed.sum(axis=1).min() >= 10


def test_a_peer_with_its_even_share_gets_no_more():
    counts = table(partition("dirichlet:0.01", LABELS, 16, 0), 16)
    before = counts.cumsum(axis=1) - counts
    assert (before >= 6000 / 16).any()
    assert not counts[before >= 6000 / 16].any()


@pytest.mark.parametrize("nodes", [100, 256])
def test_redrawing_is_bounded_and_peers_may_be_empty(nodes, monkeypatch):
    draws, draw = [], partitions._dirichlet_counts
    monkeypatch.setattr(partitions, "_dirichlet_counts", lambda *a: draws.append(1) or draw(*a))
    sizes = np.bincount(partition("dirichlet:0.01", LABELS, nodes, 0), minlength=nodes)
    assert (len(draws), sizes.sum(), sizes.min()) == (partitions.MIN_DRAWS, 6000, 0)


@pytest.mark.parametrize("seed", range(3))
def test_sixteen_peers_all_get_samples_of_a_large_data_set(seed):
    owners = partition("dirichlet:0.01", np.arange(50_000) % 10, 16, seed)
    assert np.bincount(owners, minlength=16).min() >= 10


def test_shards_hold_few_classes():
    counts = table(partition(" Shards: 3", LABELS, 10, 0), 10)
    assert (counts.sum(axis=1) == 600).all()
    assert (counts % 200 == 0).all()


def test_unbalanced_sizes_are_exponential():
    sizes = np.bincount(partition("unbalanced", np.zeros(100_000, int), 1000, 0), minlength=1000)
    assert sizes.std() / sizes.mean() == pytest.approx(1, abs=0.1)
    assert np.median(sizes) / sizes.mean() == pytest.approx(np.log(2), abs=0.1)


@pytest.mark.parametrize(
    "rule",
    [
        "random",
        "iid:2",
        "dirichlet",
        "dirichlet:0",
        "dirichlet:nan",
        "dirichlet:0,1",
        "shards:1.5",
        "shards:999",
    ],
)
def test_bad_rules(rule):
    with pytest.raises(InputError, match=rule.partition(":")[0]):
        partition(rule, LABELS, 10, 0)


@pytest.fixture
def plugin(tmp_path):
    def write(code):
        (tmp_path / "my rule.py").write_text(code)
        return f"{tmp_path}/my rule.py"

    return write


def test_a_users_rule_may_import_its_neighbour(plugin, tmp_path):
    (tmp_path / "neighbour_of_rule.py").write_text("STEP = 1")
    code = "from neighbour_of_rule import STEP\ndef deal(labels, nodes, rng): return (labels + STEP) % nodes"
    assert np.array_equal(partition(plugin(code) + ":deal", LABELS, 4, 0), (LABELS + 1) % 4)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("labels", "owner 4"),
        ("labels[1:]", "each of the 6000"),
        ("labels / 3", "float64"),
        ("[[1], []]", "lists"),
    ],
)
def test_a_users_rule_is_checked(plugin, result, cause):
    with pytest.raises(InputError, match=cause):
        partition(plugin(f"def deal(labels, nodes, rng): return {result}") + ":deal", LABELS, 4, 0)


@pytest.mark.parametrize(
    ("code", "ending", "cause"),
    [
        ("", "", "name a function"),
        ("", "x.py:f", "there is no file"),
        ("def g(): pass", ":f", "no function or class 'f'; it defines g"),
        ("f = 3", ":f", "not a function"),
        ("def f(:", ":f", "SyntaxError.*line 1"),
        ("\nimport not_installed", ":f", "line 2: ModuleNotFoundError"),
        ("raise SystemExit(3)", ":f", "SystemExit"),
    ],
)
def test_bad_plugins(plugin, code, ending, cause):
    with pytest.raises(InputError, match=cause):
        load_function(plugin(code) + ending)


def test_what_counts_as_a_plugin():
    assert all(map(plugin_of, ["a.py:f", "x:y/a.py:f", "a.py"]))
    assert not any(map(plugin_of, ["dirichlet:0.1", "owners.npy", "a.py/images", "cifar-10-batches-py"]))
