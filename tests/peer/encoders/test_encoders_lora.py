"""LoRA inside an encoder: what is trained, held, shared and exported."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sample_encoders import save_picture_model, save_text_model

from launcher.plan import planning, request
from peer.data.records import Samples
from peer.learning import lora
from peer.learning.evaluation import predictions_of
from peer.learning.flat import FlatModel
from peer.learning.learner import Learner
from peer.methods.registry import method_class
from peer.tasks.export import write_export
from peer.tasks.program import load_program
from peer.tasks.registry import build_model, make_task
from protocol.config.presets import PRESETS
from protocol.record.exported import read_description


def adapted(model, source, **flags):
    """The task as a peer has it, and the data."""
    of_text = {"text": "text", "label": "topic"} if source.suffix == ".csv" else {}
    asked = request.gather(None, ["model.lora=2"], model=model, device="cpu", **of_text, **flags)
    spec = planning.plan(asked).spec
    data = make_task(spec).load_all(str(source))
    return make_task(spec, data.schema), data


def disturbed(model):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.1)
    return model


@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"moments"}))
def test_every_method_trains_the_adapters_and_learns_from_a_set(bert, texts, method):
    task, data = adapted(bert, texts, method=method)
    mine, theirs = (data.train.take(side) for side in (data.train.labels < 2, data.train.labels >= 2))
    model = FlatModel(task.run.model, build_model(task), "cpu")
    before, learner = model.state_dict(), Learner(method_class(task.run), task, model, 0, mine)
    made = task.condense(theirs, 0, "cpu").samples
    learner.add_set(1, Samples(task.unpack(made.inputs), made.labels), task.counts(theirs.labels))
    for round in range(2):
        learner.train(round, 3, (), frozenset({1}))
        learner.outcome()
        learner.mix([])
    after = model.state_dict()
    assert all("lora_" in name or name.startswith("head.") for name in after)
    assert all((after[name] != before[name]).any() for name in after if "lora_B" in name)
    if task.run.synthetic.use != "off":  # or nothing would tell their two classes apart
        assert (after["head.weight"][2] != after["head.weight"][3]).any()


def test_a_set_holds_vectors_only_and_none_is_a_real_ones(bert, texts):
    task, data = adapted(bert, texts)
    made, real = task.condense(data.train, 0, "cpu").samples, task.vectors_in(data.train.inputs, 32)
    assert (
        (made.inputs.dtype, made.inputs.shape[1:])
        == ("float32", task.set_format().most)
        == ("float32", (32,))
    )
    assert (
        set(made.labels) == {0, 1, 2, 3} and np.linalg.norm(made.inputs[:, None] - real, axis=2).min() > 0.01
    )


def test_a_batch_done_in_parts_has_the_same_gradient(bert, texts, monkeypatch):
    task, data = adapted(bert, texts)
    model, batch = disturbed(build_model(task)), torch.from_numpy(data.train.inputs[::12].copy())
    gradients = []
    for tokens in (512, 16):
        monkeypatch.setattr(lora, "TRAINED_TOKENS", tokens)
        found = torch.autograd.grad(model(batch).square().sum(), list(model.adapters.values()))
        gradients.append(torch.cat([part.flatten() for part in found]))
    assert (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_the_frozen_weights_are_mapped_from_one_file(tmp_path, texts):
    task, _ = adapted(save_text_model(tmp_path, dtype=torch.float16), texts)
    encoder = task.backbone.module(task.reader)
    lora.share_frozen(encoder, task.backbone.record["digest"])
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if "/encoders/" in line]
    spans = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    assert all(any(tensor.data_ptr() in span for span in spans) for tensor in encoder.parameters())


@pytest.mark.parametrize("kind", ["gpt2", "resnet"])
def test_an_export_has_the_adapters_merged_and_needs_no_other_file(tmp_path, texts, kind):
    source, folder = texts, tmp_path / "encoder"
    if kind == "resnet":
        pictures = np.random.default_rng(0).integers(0, 256, (12, 12, 12, 3), np.uint8)
        np.savez(source := tmp_path / "pictures.npz", x=pictures, y=np.arange(12) % 2)
    task, _ = adapted((save_text_model if kind == "gpt2" else save_picture_model)(folder, kind), source)
    model, stored = disturbed(build_model(task)), task.read_inputs([source], print)[1]
    wanted = predictions_of(model, task, stored)
    write_export(task, model, tmp_path / "export")
    for parameter in model.adapters.values():
        parameter.data.zero_()
    effect = (predictions_of(model, task, stored) - wanted).norm()
    folder.rename(tmp_path / "gone")
    reader = make_task(*read_description(tmp_path / "export"))
    given = reader.to_program_inputs(torch.from_numpy(reader.read_inputs([source], print)[1]))
    assert (load_program(tmp_path / "export/model.pt2")(given) - wanted).norm() < 0.3 * effect
    assert str(tmp_path) not in (tmp_path / "export/model.json").read_text()
