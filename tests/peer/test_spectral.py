"""LeNet's faster form gives the same scores."""

import numpy as np
import pytest
import torch
from learners import picture_task

from peer.data.records import Samples
from peer.learning import models
from peer.learning.evaluation import evaluate
from peer.learning.flat import FlatModel
from peer.learning.spectral import fastest_form
from peer.learning.state import seeded


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (1, 27, 27)])
def test_scores_do_not_depend_on_the_form(monkeypatch, shape):
    task, random = picture_task(shape), np.random.default_rng(0)
    samples = Samples(random.integers(0, 256, (9, *shape), np.uint8), np.arange(9) % 3)
    with seeded(0):
        model = FlatModel(task.run.model, models.build("lenet", shape, 3), "cpu")
    forms, losses = [], []
    for processor in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda name=processor: name)
        forms.append(fastest_form(model.module, task, "cpu"))
        losses.append(evaluate(model, task, samples)["loss"])
    assert forms[0] is not model.module and forms[1] is model.module
    inputs = task.inputs(torch.from_numpy(samples.inputs))
    torch.testing.assert_close(forms[0](inputs), forms[1](inputs), atol=2e-5, rtol=0)
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)
