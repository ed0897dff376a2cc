"""Whole runs, with real processes and sockets, against direct calculations."""

import json
import os

import networkx as nx
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from running import LINEAR, PLUGINS, SMALL, events, launcher, same_models, start, states, weights

from peer.learning.pretrained import locate
from protocol.errors import InputError

QUICK_SETS = ["--set", "synthetic.iterations=1"]
SIZES = [5, 9, 14, 7, 11]


def own_data(folder, sizes):
    """Random images of three classes, and the options that deal `sizes` of them to the peers."""
    random = np.random.default_rng(0)
    images, labels = random.integers(0, 256, (sum(sizes), 8, 8), np.uint8), np.arange(sum(sizes)) % 3
    np.savez(folder / "data.npz", x_train=images, y_train=labels, x_test=images[:6], y_test=labels[:6])
    owners = np.repeat(np.arange(len(sizes)), sizes)
    np.save(folder / "owners.npy", owners)
    inputs = images.reshape(len(images), -1) / 127.5 - 1
    shards = [(inputs[owners == node], labels[owners == node]) for node in range(len(sizes))]
    return shards, ["--dataset", folder / "data.npz", "--partition", folder / "owners.npy", "--device", "cpu"]


def flat(state):
    return np.hstack([state["1.weight"], state["1.bias"][:, None]]).astype(float)


def descend(model, shard, steps, rate=0.1):
    inputs, labels = np.hstack([shard[0], np.ones((len(shard[1]), 1))]), shard[1]
    for _ in range(steps):
        chances = np.exp(inputs @ model.T)
        model = model - rate * (chances / chances.sum(1, keepdims=True) - np.eye(3)[labels]).T @ inputs / len(
            labels
        )
    return model


def initial(out):
    return safetensors.numpy.load_file(out / "initial.safetensors")


def test_a_run_under_churn_equals_the_mixing_matrix_calculation(tmp_path):
    shards, data = own_data(tmp_path, SIZES)
    graph, out = nx.Graph([(0, 1), (1, 2), (2, 3), (3, 4), (1, 3), (0, 3)]), tmp_path / "run"
    nx.write_edgelist(graph, tmp_path / "graph")
    churn = [{"node": 4, "round": 3}, {"node": 1, "round": 2, "kind": "pause", "until": 5}]
    options = ["--method", "dpsgd", "--rounds", 7, "--local-steps", 2, "--batch-size", 64, "--lr", 0.1]
    summary = start(out, *data, *LINEAR, *options, "--topology", tmp_path / "graph", churn=churn)
    models = [flat(initial(out))] * 5
    for round in range(7):
        active = graph.subgraph(
            {0, 2, 3} | ({4} if round < 3 else set()) | (set() if 2 <= round < 5 else {1})
        )
        matrix = np.eye(5)
        for a in active:
            models[a] = descend(models[a], shards[a], 2)
            for b in active[a]:
                matrix[a, b] = 1 / (1 + max(active.degree[a], active.degree[b]))
                matrix[a, a] -= matrix[a, b]
        models = list(np.tensordot(matrix, models, 1))
    for node in range(5):
        assert flat(weights(out, node)) == pytest.approx(models[node], abs=1e-5)
    assert states(out) == ["finished"] * 4 + ["left"]
    assert events(out, 3, "round")[3]["skipped"] == {"1": "paused", "4": "left"}
    inputs, labels = shards[4]
    right = [np.mean((inputs @ m[:, :-1].T + m[:, -1]).argmax(1) == labels) * 100 for m in models[:4]]
    assert summary["departed_accuracy"] == pytest.approx({"mean": np.mean(right), "std": np.std(right)})


@pytest.mark.parametrize(("wire", "tolerance"), [("float32", 1e-6), ("float16", 3e-4)])
def test_a_federated_round_is_the_mean_weighted_by_samples(tmp_path, wire, tolerance):
    shards, data = own_data(tmp_path, SIZES)
    options = [
        "--method",
        "federated",
        "--nodes",
        5,
        "--epochs",
        1,
        "--lr",
        0.1,
        "--set",
        f"model.wire={wire}",
    ]
    summary = start(out := tmp_path / "run", *data, *LINEAR, *options)
    expected = np.average([descend(flat(initial(out)), shard, 1) for shard in shards], axis=0, weights=SIZES)
    for node in range(6):
        assert flat(weights(out, node)) == pytest.approx(expected, abs=tolerance)
    assert len(summary["peers"]) == 5
    assert summary["departed_accuracy"] is None
    assert len({events(out, node, "start")[0]["pid"] for node in range(6)}) == 6


def test_batch_statistics_are_averaged_and_counters_stay_whole(tmp_path):
    shards, data = own_data(tmp_path, SIZES[:3])
    options = ["--method", "dpsgd", "--nodes", 3, "--topology", "full", "--rounds", 1, "--local-steps", 1]
    start(out := tmp_path / "run", *data, *options, "--batch-size", 64, "--model", f"{PLUGINS}:normalized")
    first, state = initial(out), weights(out, 0)
    hidden = [inputs @ first["1.weight"].T + first["1.bias"] for inputs, _ in shards]
    assert state["2.running_mean"] == pytest.approx(np.mean([0.1 * h.mean(0) for h in hidden], 0), abs=1e-6)
    variances = [0.9 + 0.1 * h.var(0, ddof=1) for h in hidden]
    assert state["2.running_var"] == pytest.approx(np.mean(variances, 0), abs=1e-6)
    assert state["2.num_batches_tracked"].dtype == np.int64
    assert state["2.num_batches_tracked"] == 1


@pytest.mark.parametrize("method", ["relay", "anchors", "gossip", "federated"])
def test_tiny_shards_finish_with_batch_normalization(tmp_path, method):
    _, data = own_data(tmp_path, [0, 1, 9, 30])
    options = ["--nodes", 4, "--topology", "ring", "--rounds", 4, "--batch-size", 8, *QUICK_SETS]
    start(out := tmp_path / "run", *data, *options, "--method", method, "--model", f"{PLUGINS}:normalized")
    assert states(out) == ["finished"] * 4
    assert [events(out, node, "ready")[0]["samples"] for node in range(4)] == [0, 1, 9, 30]
    assert not np.array_equal(weights(out, 0)["1.weight"], initial(out)["1.weight"])
    if method in ("relay", "anchors"):
        assert len(np.load(out / "peers/1/synthetic.npz")["images"]) == 0


def test_the_same_seed_gives_the_same_bits_whatever_the_timing(tmp_path):
    churn = {
        "events": [{"node": 1, "round": 3}, {"node": 4, "round": 6, "kind": "join"}],
        "random": {"stay": 0.8},
    }
    options = ["--nodes", 6, "--rounds", 25, "--device", "cpu", "--model", f"{PLUGINS}:erratic", *QUICK_SETS]
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        environment = os.environ | {
            "PYTHONHASHSEED": str(ord(name)),
            "REMNANT_CACHE": f"{tmp_path}/{name}-cache",
        }
        start(tmp_path / name, *options, "--seed", seed, churn=churn, env=environment)
    assert same_models(tmp_path / "a", tmp_path / "b", range(6))
    assert not same_models(tmp_path / "a", tmp_path / "c", [0])


def test_relay_brings_every_set_to_every_peer_once(tmp_path):
    start(out := tmp_path / "run", "--rounds", 2, *LINEAR, *QUICK_SETS, churn={"3": 0})
    assert sorted(event["origin"] for event in events(out, 0, "set")) == list(range(1, 16))
    shared = np.load(out / "peers/3/synthetic.npz")
    assert shared["images"].dtype == np.uint8
    assert shared["images"].shape == (len(shared["labels"]), 1, 8, 8)


def test_the_papers_methods_share_sets_with_neighbours_only_and_reuse_them(tmp_path):
    cached = []
    for method in ("augment", "linear-anchors"):
        start(
            out := tmp_path / method,
            *SMALL,
            *LINEAR,
            "--method",
            method,
            "--rounds",
            3,
            "--seed",
            77,
            *QUICK_SETS,
        )
        assert sorted(event["origin"] for event in events(out, 0, "set")) == [1, 3]
        cached.append(events(out, 0, "condensed")[0]["cached"])
    assert cached == [False, True]


@pytest.mark.parametrize("method", ["gossip", "federated"])
def test_sets_keep_a_leavers_classes_in_the_thesis_methods_too(tmp_path, method):
    options = ["--method", method, "--nodes", 4, "--rounds", 12, "--lr", 0.1, *LINEAR, *QUICK_SETS]
    plain = start(tmp_path / "plain", *options, churn={"1": 0})
    replayed = start(tmp_path / "sets", *options, "--set", "synthetic.use=replay", churn={"1": 0})
    assert replayed["departed_accuracy"]["mean"] > plain["departed_accuracy"]["mean"] + 30


def test_one_peer_trains_alone_and_says_so(tmp_path):
    summary = start(out := tmp_path / "run", "--nodes", 1, "--method", "dpsgd", "--lr", 0.1, *LINEAR)
    assert events(out, 0, "alone")
    assert summary["accuracy"]["mean"] > 85


def test_private_folders_agree_on_labels_by_name(tmp_path):
    random = np.random.default_rng(0)
    for peer, classes in (
        ("a", ["dark", "grey"]),
        ("b", ["grey", "light"]),
        ("test", ["dark", "grey", "light"]),
    ):
        for name in classes:
            (tmp_path / peer / name).mkdir(parents=True)
            for index in range(12):
                level = {"dark": 20, "grey": 110, "light": 200}[name]
                pixels = random.integers(level, level + 40, (8, 8), np.uint8)
                Image.fromarray(pixels).save(tmp_path / peer / name / f"{index}.png")
    options = [
        "--set",
        "data.folders=a,b",
        "--set",
        "data.test=test",
        "--method",
        "dpsgd",
        "--lr",
        0.3,
        *LINEAR,
    ]
    summary = start(out := tmp_path / "run", *options, churn={"1": 190}, cwd=tmp_path)
    assert [events(out, node, "ready")[0]["class_counts"] for node in (0, 1)] == [[12, 12, 0], [0, 12, 12]]
    assert events(out, 1, "evaluation")[-1]["accuracy"] == 100
    assert summary["departed_accuracy"] is None


@pytest.fixture(scope="module")
def imagenet():
    """ResNet18's real weights."""
    try:
        return safetensors.numpy.load_file(locate("resnet18", "default"))
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the pretrained weights cannot be had here")


FINE_TUNING = [
    "--model",
    "resnet18",
    "--pretrained",
    "--method",
    "federated",
    "--nodes",
    2,
    "--eval-every",
    0,
]


def test_fine_tuning_a_frozen_backbone_sends_only_the_head_and_exports(tmp_path, imagenet):
    options = ["--classes", "0,1", "--partition", "iid", "--epochs", 3, "--set", "data.size=32"]
    options += ["--set", "model.freeze=true", "--set", "model.features=false"]
    summary = start(out := tmp_path / "run", *FINE_TUNING, *options)
    assert summary["accuracy"]["mean"] > 90
    assert summary["bytes"] < 200_000
    for name in ("layer4.1.conv2.weight", "bn1.running_mean"):
        assert np.array_equal(weights(out, 0)[name], imagenet[name])
    launcher("export", out, "--out", tmp_path / "model")
    assert json.loads((tmp_path / "model/model.json").read_text())["classes"] == ["0", "1"]


def test_sets_help_a_pretrained_network_with_batch_normalization(tmp_path, imagenet):
    options = [*FINE_TUNING, "--classes", "0,1,2,3", "--epochs", 2, "--set", "data.size=32", *QUICK_SETS]
    plain = start(tmp_path / "plain", *options, churn={"1": 0})
    replayed = start(tmp_path / "sets", *options, "--set", "synthetic.use=replay", churn={"1": 0})
    assert replayed["departed_accuracy"]["mean"] > plain["departed_accuracy"]["mean"] + 30
    assert not np.array_equal(weights(tmp_path / "sets", 0)["conv1.weight"], imagenet["conv1.weight"])
