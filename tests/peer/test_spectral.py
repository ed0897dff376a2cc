"""LeNet's faster form gives the same outputs and gradients."""

import pytest
import torch

from peer.learning import models
from peer.learning.flat import FlatModel
from peer.learning.state import seeded
from protocol.config.settings import ModelSettings


@pytest.mark.parametrize(
    ("shape", "is_spectral"),
    [((3, 32, 32), True), ((1, 28, 28), True), ((1, 27, 27), True), ((1, 28, 32), False), ((1, 8, 8), False)],
)
def test_a_step_does_not_depend_on_the_form(monkeypatch, shape, is_spectral):
    found = []
    for processor in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda name=processor: name)
        with seeded(0):
            model = FlatModel(ModelSettings(), models.build("lenet", shape, 3), "cpu")
            inputs = torch.randn(9, *shape)
        with torch.inference_mode():
            scored = model(inputs)
        model.backward(model(inputs).square().mean())
        found.append(torch.cat([scored.flatten(), model.gradient]))
    torch.testing.assert_close(*found, atol=2e-5, rtol=0)
    assert torch.equal(*found) != is_spectral
