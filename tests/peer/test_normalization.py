"""Pretrained weights see pictures as they were trained on them, wherever the run goes."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from peer.data.records import Dataset
from peer.learning.evaluation import predictions_of
from peer.learning.models import build
from peer.learning.normalization import NAMED, normalization_for
from peer.tasks.export import write_export
from peer.tasks.program import load_program
from peer.tasks.registry import build_model, make_task
from protocol.config.settings import ModelSettings, Settings
from protocol.config.sizes import Schema
from protocol.errors import InputError
from protocol.record.migration import PREPROCESSING_1

OWN = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
PIXELS = np.random.default_rng(0).integers(0, 256, (10, 3, 8, 8), np.uint8)


@pytest.fixture
def weights(tmp_path):
    save_file(build("lenet", (3, 8, 8), 2).state_dict(), tmp_path / "model.safetensors")
    np.savez(tmp_path / "data.npz", images=PIXELS, labels=np.arange(10) % 2)
    return tmp_path


def read(folder, schema=None, **settings):
    """The data set, and the task that a peer would have."""
    run = Settings(data={"classes": ["0", "1"], "size": 8, "channels": 3}, **settings)
    data: Dataset = make_task(run, schema).load_each([str(folder / "data.npz")], whole=False)[0]
    return data, make_task(run, data.schema)


@pytest.mark.parametrize(
    ("file", "config", "expected"),
    [
        ("config.json", {"pretrained_cfg": OWN}, OWN),
        ("preprocessor_config.json", {"image_mean": OWN["mean"], "image_std": OWN["std"]}, OWN),
        ("preprocessor_config.json", {"image_mean": 0.5, "do_normalize": False}, {"mean": [0], "std": [1]}),
        ("config.json", {"hidden_size": 3}, NAMED["imagenet"] | {"guessed": "imagenet"}),
    ],
)
def test_a_folders_config_gives_the_normalization(weights, file, config, expected):
    (weights / file).write_text(json.dumps(config))
    assert normalization_for(ModelSettings(name="resnet18", pretrained=str(weights))) == expected


def test_a_bare_file_needs_a_setting_or_gets_a_warning(weights):
    model = {"pretrained": str(weights / "model.safetensors")}
    assert [kind for kind, _ in read(weights, model=model)[0].warnings] == ["normalization"]
    data, _ = read(weights, model=model | {"normalization": list(OWN.values())})
    assert (data.preprocessing["normalization"], data.warnings) == (OWN, ())
    with pytest.raises(InputError, match=r"model\.normalization"):
        read(weights, model={"normalization": [[0.5], [0]]})


def test_it_is_decided_once_and_reaches_members_later_runs_and_the_export(weights):
    (weights / "config.json").write_text(json.dumps(OWN))
    model = {"pretrained": str(weights)}
    planned = make_task(read(weights, model=model)[1].run).blank().schema
    (weights / "config.json").unlink()
    mean, std = (torch.tensor(part).view(3, 1, 1) for part in OWN.values())
    pixels = torch.from_numpy(PIXELS)
    for settings in ({"model": model}, {"from_run": "earlier"}):
        data, task = read(weights, planned, **settings)
        assert data.warnings == ()
        torch.testing.assert_close(task.inputs(pixels), (pixels / 255 - mean) / std)
    network = build_model(task)
    write_export(task, network, weights / "export")
    program = load_program(weights / "export/model.pt2")
    torch.testing.assert_close(
        program(pixels / 127.5 - 1), predictions_of(network, task, PIXELS), atol=1e-4, rtol=0
    )
    assert normalization_for(ModelSettings(pretrained=str(weights / "export"))) == OWN


def test_a_run_of_format_1_keeps_its_inputs_and_grey_gets_imagenets_three_channels(weights):
    model, white = {"name": "resnet18", "pretrained": "default"}, torch.full((1, 1, 8, 8), 255)
    _, task = read(weights, Schema(shape=(), preprocessing=PREPROCESSING_1), model=model)
    assert task.inputs(white).unique().tolist() == [1]
    schema = read(weights, model=model)[0].schema.model_copy(update={"shape": (1, 8, 8)})
    task = make_task(task.run, schema)
    assert task.inputs(white)[0, :, 0, 0].tolist() == pytest.approx([2.2489, 2.4286, 2.64], abs=1e-4)
    assert build_model(task).eval()(task.inputs(white)).shape == (1, 2)
