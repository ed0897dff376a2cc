import json

import numpy as np
import pytest
import torch
from learners import linear_learner, shard

from peer.data.records import Samples

OWN = shard(30)
OWN = OWN.take(OWN.labels < 2)


def learner_beside_the_owner_of_class_2(has_set=False, **train):
    train = {"rounds": 100, "lr": 0.05, "distil": 1, **train}
    learner = linear_learner(OWN, train=train)
    held = Samples(shard(4, 1).inputs, np.full(4, 2))
    learner.add_set(1, held.head(4 * has_set), [0, 0, 25])
    return learner


def chances(learner):
    inputs = torch.from_numpy(shard(50, 5).inputs) / 127.5 - 1
    return learner.model(inputs).detach().div(4).softmax(1)[:, 2]


def test_a_departed_class_keeps_the_answers_that_the_model_gave():
    moves = []
    for distil in (0, 10):
        learner = learner_beside_the_owner_of_class_2(distil=distil, balance="samples")
        before = chances(learner)
        for round in range(40, 100):
            learner.train(round, 1, [], {1})
        moves.append((chances(learner) - before).abs().mean())
    assert moves[1] < moves[0] / 2


@pytest.mark.parametrize(
    ("has_set", "round", "weight"), [(True, 10, 0), (True, 60, 1), (False, 10, 0.25), (False, 25, 1)]
)
def test_a_young_model_teaches_only_where_no_set_does(has_set, round, weight):
    learner = learner_beside_the_owner_of_class_2(has_set)
    learner.train(round - 1, 1, [], ())
    assert learner.method._teacher is None
    for later in (round, 90):
        learner.train(later, 1, [], {1})
        assert learner.method._lesson_weights.tolist() == [0, 0, weight]
        assert (learner.method._teacher is not None) == bool(weight)
    learner.train(91, 1, [], ())  # it is back
    assert learner.method._teacher is None


def test_the_teacher_outlasts_a_restart():
    whole, resumed = (learner_beside_the_owner_of_class_2() for _ in range(2))
    for round in range(30, 35):
        whole.train(round, 1, [], {1})
    arrays, state = whole.state_dict()
    resumed.load_state_dict({k: v.copy() for k, v in arrays.items()}, json.loads(json.dumps(state)))
    for learner in (whole, resumed):
        learner.train(35, 1, [], {1})
    assert torch.equal(whole.model.values, resumed.model.values)
