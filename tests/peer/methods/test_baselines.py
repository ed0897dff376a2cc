"""Real runs of the baselines and the example against the papers' update rules, worked out in numpy."""

import ast
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from learners import gradient, linear_learner, shard
from running import events, start, weights

from peer.learning.schedule import rate_at
from protocol.config.settings import TrainSettings
from protocol.errors import InputError

ROOT = Path(__file__).parents[3]
TRIMMED = ROOT / "experiments/examples/trimmed_mean.py"
NODES, ROUNDS, RATE, BETA = 5, 6, 0.05, 0.9
EDGES = [(0, 1), (1, 2), (2, 3), (3, 4), (0, 2), (0, 3)]
DATA = shard(NODES * 4)
SHARDS = [DATA.take(np.arange(node, len(DATA), NODES)) for node in range(NODES)]


def run(folder, method, *more, graph=True):
    """Each step takes a peer's whole shard. Gives the first weights and the last, a row for each peer."""
    np.savez(
        folder / "data.npz", x_train=DATA.inputs, y_train=DATA.labels, x_test=DATA.inputs, y_test=DATA.labels
    )
    np.save(folder / "owners.npy", np.arange(len(DATA)) % NODES)
    (folder / "graph.edges").write_text("".join(f"{a} {b}\n" for a, b in EDGES))
    (folder / "net.py").write_text(
        "from torch import nn\ndef net(*_): return nn.Sequential(nn.Flatten(), nn.Linear(64, 3, bias=False))"
    )
    options = [
        "--dataset",
        "data.npz",
        "--partition",
        "owners.npy",
        "--model",
        "net.py:net",
        "--nodes",
        NODES,
    ]
    options += ["--rounds", ROUNDS, "--lr", RATE, "--local-steps", 1, *["--topology", "graph.edges"] * graph]
    start(folder / "run", "--method", method, *options, *more, cwd=folder)
    first = safetensors.numpy.load_file(folder / "run/initial.safetensors")["1.weight"].ravel().astype(float)
    return np.tile(first, (NODES, 1)), np.stack(
        [weights(folder / "run", n)["1.weight"].ravel() for n in range(NODES)]
    )


def gradients(models):
    return np.stack([gradient(model, data).ravel() for model, data in zip(models, SHARDS, strict=True)])


def metropolis():
    degrees, matrix = np.bincount(np.ravel(EDGES)), np.zeros((NODES, NODES))
    for a, b in EDGES:
        matrix[a, b] = matrix[b, a] = 1 / (1 + max(degrees[a], degrees[b]))
    return matrix + np.diag(1 - matrix.sum(1))


def test_quasi_global_momentum(tmp_path):
    x, last = run(tmp_path, "qg-momentum")
    momentum = 0
    for _ in range(ROUNDS):
        mixed = metropolis() @ (x - RATE * (BETA * momentum + gradients(x)))
        x, momentum = mixed, BETA * momentum + (1 - BETA) * (x - mixed) / RATE
    assert last == pytest.approx(x, abs=1e-5)


def test_momentum_tracking(tmp_path):
    x, last = run(tmp_path, "momentum-tracking")
    u = c = np.zeros_like(x)
    for _ in range(ROUNDS):
        u = BETA * u + gradients(x)
        x, c = metropolis() @ x - RATE * (u - c), metropolis() @ (c - u) + u
    assert last == pytest.approx(x, abs=1e-5)


def test_epidemic_learning(tmp_path):
    x, last = run(tmp_path, "epidemic", "--degree", 2, graph=False)
    partners = [
        [event["merged"] for event in events(tmp_path / "run", node, "round")] for node in range(NODES)
    ]
    for round in range(ROUNDS):
        stepped = x - RATE * gradients(x)
        x = np.stack([stepped[[node, *partners[node][round]]].mean(0) for node in range(NODES)])
    assert last == pytest.approx(x, abs=1e-5)
    assert {len(merged) for rounds in partners for merged in rounds} == {2}
    assert len(set(map(tuple, partners[0]))) > 2


def test_the_trimmed_mean(tmp_path):
    x, last = run(tmp_path, f"{TRIMMED}:TrimmedMean")
    for _ in range(ROUNDS):
        stepped = x - RATE * gradients(x)
        around = [np.sort(stepped[row > 0], axis=0) for row in metropolis()]
        x = np.stack([(models[1:-1] if len(models) > 2 else models).mean(0) for models in around])
    assert last == pytest.approx(x, abs=1e-5)


@pytest.mark.parametrize("name", ["qg_momentum", "momentum_tracking", "epidemic"])
def test_a_baseline_is_short_and_uses_only_the_public_interface(name):
    source = (ROOT / f"peer/methods/{name}.py").read_text()
    modules = {node.module for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)}
    assert len(source.splitlines()) < 80
    assert {module for module in modules if module.startswith(("peer", "protocol"))} == {"peer.api"}


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"momentum": 0.8}, lambda w: torch.optim.SGD([w], 1, momentum=0.8, weight_decay=0.1)),
        ({"optimizer": "adam"}, lambda w: torch.optim.Adam([w], weight_decay=0.1)),
        (
            {"optimizer": "adamw", "momentum": 0.5},
            lambda w: torch.optim.AdamW([w], betas=(0.5, 0.999), weight_decay=0.1),
        ),
    ],
    ids=["sgd", "adam", "adamw"],
)
def test_optimizers_and_the_cosine_schedule_are_torchs_own(settings, reference):
    data, train = shard(6), {"lr": 0.02, "weight_decay": 0.1, "schedule": "cosine", "rounds": 5, **settings}
    learner = linear_learner(data, train=train)
    expected = learner.model.values.clone()
    optimizer = reference(expected)
    optimizer.param_groups[0]["lr"] = 0.02
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
    for round in range(5):
        learner.train(round, 2, (), ())
        for _ in range(2):
            expected.grad = torch.tensor(gradient(expected.numpy(), data).ravel(), dtype=torch.float32)
            optimizer.step()
        schedule.step()
        saved, learner = learner.state_dict(), linear_learner(data, train=train)
        learner.load_state_dict(*saved)
    assert learner.model.values.numpy() == pytest.approx(expected.numpy(), abs=1e-5)


def test_the_cosine_takes_the_share_of_the_run_that_decay_gives():
    settings = TrainSettings(rounds=100, lr=2, warmup=4, decay=0.5, schedule="cosine")
    assert [rate_at(settings, round) for round in (0, 50, 75, 100)] == pytest.approx([0.5, 2, 1, 0])


def test_momentum_that_follows_the_rounds_is_refused_under_gossip():
    with pytest.raises(InputError, match="needs synchronous rounds"):
        linear_learner(DATA, method="qg-momentum", exchange={"strategy": "gossip"})
