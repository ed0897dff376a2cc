"""Encoders under a privacy budget."""

import numpy as np
import pytest

from launcher.plan import planning, request
from peer.privacy.budget import Budget
from peer.tasks.registry import make_task


@pytest.mark.parametrize("lora", [0, 2])
def test_the_shared_record_tells_of_no_sample_and_the_set_holds_vectors(bert, texts, lora):
    settings = [f"model.lora={lora}", "privacy.epsilon=8"]
    spec = planning.plan(
        request.gather(None, settings, model=bert, device="cpu", text="text", label="topic")
    ).spec
    data = make_task(spec).load_all(str(texts))
    assert not any(data.preprocessing["mean"]) and len(set(data.preprocessing["std"])) == 1
    task = make_task(spec, data.schema)
    made = task.condense_privately(data.train, task.counts(data.train.labels), Budget(1e-3), 0, "cpu").samples
    assert made.inputs.shape[1:] == task.set_format().most == (32,)
    real = task.vectors_in(data.train.inputs, 32)
    for label in np.unique(data.train.labels):
        mean = real[data.train.labels == label].mean(0)
        assert made.inputs[made.labels == label].mean(0) == pytest.approx(mean, abs=0.01)
