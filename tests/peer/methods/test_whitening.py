import copy
import json
import weakref

import numpy as np
import pytest
import torch
from learners import gradient, linear_learner, shard
from torch import nn

from peer.learning.layer_inputs import collected_inputs, input_rows
from peer.methods.whitening import PROBE_SAMPLES, STEEP, damping, stage_of, unit_rows


def preconditioner(rows, rank):
    directions, scale = damping(rows, rank)
    return scale * (torch.eye(rows.shape[1]) - directions @ directions.T)


@pytest.mark.parametrize("count", [5, 200])
def test_at_full_rank_it_is_the_inverse_of_one_plus_the_second_moment(count):
    torch.manual_seed(0)
    rows = torch.randn(count, 12) * torch.arange(12) + 3
    exact = torch.linalg.inv(torch.eye(12) + rows.T @ rows / count)
    assert preconditioner(rows, 12) == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("size", [0.01, 1, 300])
def test_no_direction_stays_steep_whatever_the_inputs_size(size):
    torch.manual_seed(0)
    rows = (torch.randn(500, 200) / torch.arange(1, 201) + 1) * size
    found = preconditioner(rows, 16).double()
    assert torch.linalg.eigvals(found @ rows.T.double() @ rows.double() / 500).real.max() < 3
    assert torch.linalg.eigvalsh(found).min() > -1e-9


@pytest.mark.parametrize(
    ("layer", "shape", "layout"),
    [
        (nn.Linear(6, 1, bias=False), (4, 3, 6), torch.contiguous_format),
        (nn.Conv1d(2, 1, 3, dilation=2, padding="same", bias=False), (3, 2, 9), torch.contiguous_format),
        (nn.Conv2d(3, 1, (3, 2), stride=2, padding=1, bias=False), (2, 3, 7, 6), torch.contiguous_format),
        (nn.Conv2d(3, 1, 3, padding=1, bias=False), (2, 3, 4, 4), torch.channels_last),
        (nn.Conv3d(2, 1, 2, bias=False), (2, 2, 3, 3, 3), torch.contiguous_format),
    ],
)
def test_a_layers_rows_times_its_weights_are_its_outputs(layer, shape, layout):
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    weights = layer.weight.detach().contiguous(memory_format=layout)
    made = input_rows(layer, inputs, layout == torch.channels_last, 512) @ unit_rows(weights).T
    assert (made - layer(inputs).flatten()).abs().amin(1).max() < 1e-5


class Attending(nn.Module):
    """Each picture is one token, which attends to itself alone."""

    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(64, 2, batch_first=True)

    def forward(self, pictures):
        tokens = pictures.reshape(-1, 1, 64)
        return self.attention(tokens, tokens, tokens)[0][:, 0, :3]


def test_attentions_output_layer_is_damped_by_its_own_inputs():
    data, module = shard(8), Attending()
    plain, whitened = (
        linear_learner(data, copy.deepcopy(module), train={"whiten": rank, "lr": 1}) for rank in (0, 64)
    )
    rows = torch.from_numpy(data.inputs).flatten(1) / 127.5 - 1
    rows = rows @ module.attention.in_proj_weight[128:].detach().T
    moves = []
    for learner in (plain, whitened):
        learner.train(0, 1, [], ())
        moves.append(
            (learner.model.module.attention.out_proj.weight - module.attention.out_proj.weight).detach()
        )
    assert moves[1] == pytest.approx(moves[0] @ torch.linalg.inv(torch.eye(64) + rows.T @ rows / 8), abs=1e-5)


class Scaled(nn.Module):
    """Its outputs, and so its gradients, are `factor` times those of a linear layer."""

    def __init__(self, factor):
        super().__init__()
        self.factor, self.layer = factor, nn.Linear(64, 3, bias=False)
        nn.init.zeros_(self.layer.weight)

    def forward(self, pictures):
        return self.factor * self.layer(pictures.flatten(1))


@pytest.mark.parametrize("factor", [0.1, 1, 30])
def test_a_flat_models_steps_are_boosted_and_a_steep_ones_are_not(factor):
    """On average, a whitened step of 1 moves a linear layer's output by the trace of A (I + A)⁻¹."""
    data, lengths = shard(PROBE_SAMPLES), []
    for most in (1, 8):
        learner = linear_learner(data, Scaled(factor), train={"whiten": 64, "boost": most, "batch_size": 96})
        learner.train(0, 1, [], ())
        lengths.append(float(learner.model.values.norm()))
    rows = data.inputs.reshape(len(data), -1) / 127.5 - 1
    moments = np.linalg.eigvalsh(rows.T @ rows / len(rows))
    expected = np.sqrt(STEEP / (moments / (1 + moments)).sum()) / factor
    assert lengths[1] / lengths[0] == pytest.approx(expected.clip(1, 8), rel=0.2 if factor == 1 else 1e-4)


def test_collected_rows_are_freed_without_the_garbage_collector():
    layer = nn.Linear(4, 2)
    with collected_inputs({layer: layer.weight}, 8) as collected:
        layer(torch.ones(3, 4))
    rows = weakref.ref(collected[layer][0])
    del collected
    assert rows() is None


def test_measurements_grow_rare():
    due = [round for round in range(1, 1001) if stage_of(round) != stage_of(round - 1)]
    assert due[:2] == [1, 3] and len(due) < 40 and max(np.diff(due)) <= 100


def whitening_learner(data, sets=(), me=0):
    learner = linear_learner(data, me=me, train={"whiten": 64, "lr": 1})
    for origin, held in enumerate(sets):
        learner.add_set(origin, held, [1, 1, 1])
    return learner


def test_unlike_peers_damp_the_same_directions_those_of_the_sets():
    held = shard(8, 9)
    rows = held.inputs.reshape(8, -1) / 127.5 - 1
    inverse = np.linalg.inv(np.eye(64) + rows.T @ rows / 8)
    for me in (0, 1):
        data = shard(6, me)
        learner = whitening_learner(data, [held], me)
        before = learner.model.values.numpy().astype(float)
        learner.train(0, 1, [], ())
        expected = before - (gradient(before, data) @ inverse).ravel()
        assert learner.model.values.numpy() == pytest.approx(expected, abs=1e-4)


def test_the_probe_takes_no_larger_batches_than_a_step():
    learner, seen = whitening_learner(shard(40), [shard(200, 9)]), []
    learner.model.module.register_forward_pre_hook(lambda _, arguments: seen.append(len(arguments[0])))
    learner.train(0, 1, [], ())
    run = learner.method.run
    assert sum(seen[:-1]) == PROBE_SAMPLES and max(seen) <= run.train.batch_size + run.synthetic.batch_size


def test_a_peer_that_replays_and_measures_sets_holds_them_once():
    sets = [shard(8, seed) for seed in (1, 2)]
    learner = linear_learner(shard(6), method="relay", synthetic={"use": "replay"}, train={"whiten": 8})
    for origin, held in enumerate(sets, start=1):
        learner.add_set(origin, held, [1, 1, 1])
    given = [weakref.ref(held.inputs) for held in sets]
    del sets, held
    learner.train(0, 1, [], ())
    assert all(alive() is None for alive in given)


@pytest.mark.parametrize("sets", [[], [shard(8, 9)]])
@pytest.mark.parametrize("stop", [20, 21, 22, 23, 24, 25, 26])
def test_a_resumed_peer_takes_the_same_steps(sets, stop):
    whole, resumed = (whitening_learner(shard(6), sets) for _ in range(2))
    for round in range(30):
        if round == stop:
            arrays, state = whole.state_dict()
            resumed.load_state_dict({k: v.copy() for k, v in arrays.items()}, json.loads(json.dumps(state)))
        for learner in (whole, resumed)[: 1 + (round >= stop)]:
            learner.train(round, 1, [], ())
    assert torch.equal(whole.model.values, resumed.model.values)
