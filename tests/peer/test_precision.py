"""`model.precision`."""

import copy

import pytest
import torch
from torch import nn

from peer.learning import precision
from peer.learning.flat import FlatModel
from peer.learning.state import seeded
from protocol.config.settings import ModelSettings

INPUTS = torch.linspace(-1, 1, 4 * 64).sin().view(4, 1, 8, 8)


def model_in(name):
    with seeded(0):
        module = nn.Sequential(nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(144, 3))
    return FlatModel(ModelSettings(name="mine.py:model", precision=name), module, "cpu")


def gradient_of(model):
    model.backward(model(INPUTS).square().sum())
    return model.gradient


def test_bfloat16_rounds_the_gradient_and_nothing_that_others_see():
    exact, rounded = model_in("float32"), model_in("bfloat16")
    seen = []
    rounded.module[0].register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    assert 0 < (gradient_of(rounded) - gradient_of(exact)).norm() < 0.05 * exact.gradient.norm()
    assert seen == [torch.float32]
    assert torch.equal(rounded.module.eval()(INPUTS), exact.module.eval()(INPUTS))


def test_a_copy_of_the_model_keeps_its_own_weights():
    model = model_in("bfloat16")
    teacher, before = copy.deepcopy(model.module), model(INPUTS)
    model.values.zero_()
    assert torch.equal(teacher(INPUTS), before)


@pytest.mark.parametrize(("has_it", "like"), [(False, "float32"), (True, "bfloat16")])
def test_auto_follows_the_processor(monkeypatch, has_it, like):
    monkeypatch.setattr(precision, "has_fast_bfloat16", lambda _: has_it)
    assert torch.equal(gradient_of(model_in("auto")), gradient_of(model_in(like)))
