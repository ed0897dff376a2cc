"""What a method keeps in its attributes comes back from a checkpoint, in another instance."""

import json
from collections import defaultdict

import pytest
import safetensors.numpy
import torch
from learners import linear_learner, shard

from peer import api


class Hoarder(api.Method):
    def __init__(self, peer):
        super().__init__(peer)
        self.device, self.halve = self.model.weights.device, lambda tensor: tensor / 2
        self.by_parameter = {parameter: torch.zeros_like(parameter) for parameter in self.model.parameters}
        self.flat = torch.zeros(4)
        self.halves = list(self.flat.split(2))
        self.last = self.model.weights  # only until the first round
        self.by_id, self.by_link = {}, defaultdict(lambda: torch.zeros(2))

    def begin_round(self):
        self.last = self.model.weights + 1
        self.flat += 1
        self.by_link[7, "up"] += 1
        for parameter in self.model.parameters:
            self.by_parameter[parameter] += 1
            self.by_id[id(parameter)] = self.by_id.get(id(parameter), 0) + float("inf")


def test_keys_views_and_constants_come_back_and_the_model_is_left_alone():
    first, second = (linear_learner(shard(4), kind=Hoarder) for _ in range(2))
    first.train(0, 1, (), ())
    arrays, state = first.state_dict()
    second.load_state_dict(
        safetensors.numpy.load(safetensors.numpy.save(arrays)), json.loads(json.dumps(state))
    )
    method, (parameter,) = second.method, second.model.parameters
    assert torch.equal(second.model.values, first.model.values) and torch.equal(
        method.last, first.method.last
    )
    second.train(1, 1, (), ())
    assert method.by_parameter[parameter].unique().tolist() == [2] and method.by_id == {
        id(parameter): float("inf")
    }
    assert [half.tolist() for half in method.halves] == [[2, 2]] * 2 and method.by_link[7, "up"].tolist() == [
        2,
        2,
    ]
    assert method.halve(method.by_link["new"] + 2).tolist() == [1, 1] and method.device == torch.device("cpu")


def test_a_key_that_cannot_come_back_is_refused():
    learner = linear_learner(shard(4))
    learner.method.by_tensor = {torch.zeros(1): 1}
    with pytest.raises(TypeError, match="key is a Tensor"):
        learner.state_dict()
