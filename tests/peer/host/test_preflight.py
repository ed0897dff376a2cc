"""The check before the start, with users' models that keep state of their own."""

import numpy as np
import pytest
import torch
from learners import shard
from running import SMALL, events, launcher, start, weights

from peer.host import memory
from peer.host.devices import Placement
from peer.host.preflight import preflight
from peer.host.shards import Shard
from peer.learning.evaluation import evaluate
from peer.learning.pretrained import load_fitting
from peer.learning.state import unsaved_tensors
from peer.runtime.context import Context
from peer.runtime.initial import local_buffers
from peer.tasks.export import write_export
from peer.tasks.program import load_program
from peer.tasks.registry import build_model
from protocol.config.sizes import Schema
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.folder import RunFolder

NET = """
import math, numpy, torch
from torch import nn
class Net(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.out, self.ready, self.steps = nn.Linear(64, classes), False, 0
        {init}
    def forward(self, x):
        x = x.flatten(1)
        {forward}
        return self.out(x)
"""
UNSEEDED = "torch.tensor(numpy.random.default_rng().normal(size=(64, 64)), dtype=torch.float32) / 8"
RANDOM = {
    "init": f"self.register_buffer('a', {UNSEEDED}, persistent=False); self.b = [{UNSEEDED}]; "
    "self.register_buffer('mask', torch.tensor([0] * 63 + [-math.inf]))",
    "forward": "x = (x @ self.a @ self.b[0] + self.mask).relu()",
}


def checked(folder, init="", forward="", shard_sizes=(), **settings):
    """The context of a peer, after the preflight."""
    (folder / "net.py").write_text(NET.format(init=init, forward=forward))
    model = {"name": f"{folder}/net.py:Net"}
    spec = RunSpec(id="a", topology="none", nodes=1, edges=(), device="cpu", model=model, **settings)
    data, run = (
        Shard(shard(20), shard(5), Schema(shape=(1, 8, 8), classes=["a", "b", "c"])),
        RunFolder(folder),
    )
    threads = torch.get_num_threads()
    try:
        sizes, *_ = preflight(spec, run, data, [0], shard_sizes)
    finally:
        torch.set_num_threads(threads)
    return Context(spec, sizes, run, 0, data, Placement(None, threads=threads))


def test_no_trial_or_evaluation_teaches_the_model_anything(tmp_path):
    init = "self.register_buffer('seen', torch.zeros(1)); self.scale = nn.Parameter(torch.ones(1))"
    forward = "self.seen += 1; self.ready or self.scale.data.copy_(x.abs().max() + 1); self.ready = True"
    context = checked(tmp_path, init, forward)
    chance = torch.get_rng_state()
    task, model = context.load_model()
    assert (model.module.seen, model.module.scale, model.module.ready) == (0, 1, False)
    assert torch.get_rng_state().equal(chance)
    evaluate(model, task, context.shard.test)
    assert model.module.seen == 0


def test_only_buffers_that_training_changes_travel(tmp_path):
    buffers = {"fixed": "ones(3)", "mask": "full((3,), -math.inf)", "least": "tensor(math.inf)"}
    buffers |= {"grown": "zeros(0)", "mean": "zeros(64)"}
    init = "; ".join(f"self.register_buffer({name!r}, torch.{made})" for name, made in buffers.items())
    init += "; self.register_load_state_dict_pre_hook(lambda m, s, *_: m.grown.resize_(s['grown'].shape))"
    forward = (
        "if self.training: self.least = x.min(); self.grown.resize_(2); self.mean = self.mean + x.mean(0)"
    )
    context = checked(tmp_path, init, forward, method="dpsgd")
    assert local_buffers(context.run) == ["fixed", "grown", "least", "mask"]
    _, model = context.load_model()
    for _ in range(2):
        model.backward(model(torch.ones(2, 64)).sum())
    assert model.values[-64:].tolist() == [2] * 64 and model.values.isfinite().all()
    assert context.sizes.values == len(model.values) == 64 * 3 + 4 + 64


@pytest.mark.filterwarnings("ignore")
def test_observers_start_unprimed_and_the_quantized_model_exports(tmp_path):
    init = "Q = torch.ao.quantization; self.stub = Q.QuantStub(); "
    init += "self.qconfig = Q.get_default_qat_qconfig('x86'); "
    context = checked(tmp_path, init + "Q.prepare_qat(self, inplace=True)", "x = self.stub(x)")
    task, model = context.load_model()
    observers = [buffer for name, buffer in model.module.named_buffers() if name.endswith("min_val")]
    assert len(observers) == 3 and not any(buffer.isfinite().any() for buffer in observers)
    model.backward(model(torch.randn(8, 64)).sum())
    assert model.values.isfinite().all()
    trained = build_model(task)
    load_fitting(trained, model.module.state_dict(), "unfit")
    write_export(task, trained, tmp_path / "export")


def test_random_tensors_outside_the_state_dict_are_the_same_in_every_build(tmp_path):
    context = checked(tmp_path, **RANDOM)
    first, second = (unsaved_tensors(context.load_model()[1].module) for _ in range(2))
    assert list(first) == ["a", "b.0"]
    torch.testing.assert_close(first, second)


@pytest.mark.parametrize(
    ("forward", "options", "cause"),
    [
        ("assert not self.training", {}, "failed at line 11"),
        ("if self.training: return {'features': x}", {}, "returns a dict"),
        ("assert not self.training or len(x) <= 8", {"synthetic": {"use": "replay"}}, "failed at line 11"),
        ("assert not self.training or len(x) != 3", {"shard_sizes": [20, 3]}, "failed at line 11"),
        ("assert self.training or len(x) <= 8", {}, "failed at line 11"),
        ("self.steps += self.training; x = x + self.steps", {}, "persistent buffer"),
    ],
)
def test_what_would_fail_in_the_run_fails_before_it(tmp_path, forward, options, cause):
    with pytest.raises(InputError, match=cause):
        checked(tmp_path, forward=forward, **options)


@pytest.mark.parametrize(
    "forward",
    [
        "assert not self.training or len(x) == 8",
        "if self.training: return self.out(x), x",
        "return self.out(x).squeeze()",
    ],
)
def test_what_the_run_can_use_is_accepted(tmp_path, forward):
    context = checked(tmp_path, forward=forward)
    task, model = context.load_model()
    assert evaluate(model, task, shard(1))["loss"] > 0


def test_an_export_and_a_later_run_have_the_random_tensors_that_the_peers_had(tmp_path):
    (tmp_path / "net.py").write_text(NET.format(**RANDOM))
    data = shard(40)
    np.savez(
        file := tmp_path / "data.npz",
        x_train=data.inputs,
        y_train=data.labels,
        x_test=data.inputs,
        y_test=data.labels,
    )
    options = [*SMALL, "--method", "dpsgd", "--rounds", 3]
    start(tmp_path / "first", *options, "--dataset", file, "--model", f"{tmp_path}/net.py:Net")
    start(run := tmp_path / "second", *options, "--from", tmp_path / "first", "--lr", 1e-12, "--seed", 1)
    assert np.isinf(weights(run, 0)["mask"][-1])
    launcher("export", run)
    logits = load_program(run / "export/model.pt2")(torch.from_numpy(data.inputs) / 127.5 - 1)
    loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(data.labels))
    assert float(loss) == pytest.approx(events(tmp_path / "first", 0, "evaluation")[-1]["loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("memberships", "limits"),
    [
        ("0::/", {"memory.max": 5}),
        (
            "0::/slurm/job/step",
            {
                "slurm/memory.max": 9,
                "slurm/job/memory.max": 5,
                "slurm/job/step/memory.max": "max",
                "other/memory.max": 1,
            },
        ),
        (
            "3:cpu:/other\n2:memory:/job/step\n0::/",
            {"memory/job/memory.limit_in_bytes": 5, "memory/other/memory.limit_in_bytes": 1},
        ),
    ],
)
def test_the_memory_limit_is_the_least_above_the_process(tmp_path, monkeypatch, memberships, limits):
    for name, text in (limits | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.available_memory() == 5
