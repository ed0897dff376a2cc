import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from peer.learning.evaluation import predictions_of
from peer.learning.models import build
from peer.learning.pretrained import load_fitting
from peer.tasks.export import write_export
from peer.tasks.program import load_program
from peer.tasks.registry import build_model, make_task
from protocol.config.settings import Settings
from protocol.config.sizes import Schema
from protocol.errors import InputError

SHAPE, CLASSES = (1, 12, 16), ["cat", "élan", "dog"]
PLAIN = """
import json, sys
sys.modules.update(dict.fromkeys(["peer", "protocol", "launcher", "condense", "torchvision"]))
import torch
images = torch.load("images.pt")
models = [torch.export.load(f"{folder}/model.pt2").module() for folder in sys.argv[1:]]
print(json.dumps([torch.cat([model(images[:1]), model(images[1:])]).tolist() for model in models]))
"""
OWN = """
from torch import nn
def net(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.LazyLinear(classes))
"""


NET = """
import math, random, torch
from torch import nn
class Net(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.conv, self.out = nn.Conv2d(shape[0], 2, 1), nn.Linear(2 * math.prod(shape[1:]), classes)
        self.register_buffer("mask", torch.tensor([0, 0, -math.inf]))
        self.calls = 0
    def forward(self, x):
        x, self.calls = self.conv(x), self.calls + 1
        return BODY
"""


def task_of(model, classes=CLASSES, shape=SHAPE, **record):
    record = record and {"version": 2, "shape": shape, **record}
    return make_task(
        Settings(model={"name": model}), Schema(shape=shape, classes=classes, preprocessing=record)
    )


def own_task(folder, body, **options):
    """With a model whose `forward` is `body`."""
    (folder / "net.py").write_text(NET.replace("BODY", body))
    return task_of(f"{folder}/net.py:Net", **options)


def test_plain_pytorch_gives_the_same_logits_at_any_batch_size(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    images, expected = torch.rand(6, *SHAPE) * 2 - 1, []
    for i, name in enumerate(["lenet", "resnet18", "shufflenetv2", f"{tmp_path}/own.py:net"]):
        model = build_model(task_of(name))
        model(images)  # moves BatchNorm's statistics
        write_export(task_of(name), model, tmp_path / str(i))
        expected.append(model.eval()(images))
        torch.testing.assert_close(load_program(tmp_path / f"{i}/model.pt2")(images), expected[-1])
    (tmp_path / "own.py").unlink()
    torch.save(images, tmp_path / "images.pt")
    output = subprocess.check_output([sys.executable, "-c", PLAIN, *"0123"], cwd=tmp_path)
    torch.testing.assert_close(torch.tensor(json.loads(output)), torch.stack(expected), atol=1e-4, rtol=1e-3)


def test_the_folder_describes_itself_and_is_never_overwritten(tmp_path):
    out, model = tmp_path / "new/out", build("lenet", SHAPE, 3)
    write_export(task_of("lenet"), model, out)
    with pytest.raises(InputError, match="never overwrites"):
        write_export(task_of("lenet", ["a", "b", "c"]), model, out)
    about = json.loads((out / "model.json").read_text())
    assert (about["version"], about["classes"], about["input"]["shape"]) == (1, CLASSES, [1, 12, 16])
    torch.testing.assert_close(load_file(out / about["weights"]), dict(model.state_dict()))
    assert list(out.parent.iterdir()) == [out]


def test_the_manuals_snippet_and_the_recipe_give_what_training_saw(tmp_path):
    """With a contrast stretch, a model that calls `view`, and a tensor that is not contiguous."""
    levels = {"black": [20, 0, 90], "white": [200, 255, 130]}
    task = own_task(
        tmp_path, "{'logits': self.out(x.view(x.size(0), -1)).squeeze()}", shape=(3, 8, 9), levels=levels
    )
    model, pixels = build_model(task), np.random.default_rng(0).integers(0, 256, (5, 8, 9, 3), np.uint8)
    np.savez(tmp_path / "files.npz", images=pixels)
    expected = predictions_of(model, task, task.read_inputs([tmp_path / "files.npz"], print)[1])
    write_export(task, model, tmp_path / "out")
    program, given = load_program(tmp_path / "out/model.pt2"), torch.from_numpy(pixels).permute(0, 3, 1, 2)
    steps = json.loads((tmp_path / "out/model.json").read_text())["preprocessing"]
    mean, std = (torch.tensor(steps[key]).view(-1, 1, 1) for key in ("mean", "std"))
    for inputs in (given / 127.5 - 1, (given / steps["divide_by"] - mean) / std):
        torch.testing.assert_close(program(inputs), expected, atol=5e-3, rtol=0)
        torch.testing.assert_close(program(inputs[:1]), expected[:1], atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("self.out(x.flatten(1)) * self.calls", "other outputs than the model"),
        ("self.out(x.flatten(1)) * (1 if x.sum() > 0 else 2)", "cannot trace"),
    ],
)
def test_a_program_that_is_not_the_model_is_never_written(tmp_path, body, cause):
    task = own_task(tmp_path, body)
    with pytest.raises(InputError, match=cause):
        write_export(task, build_model(task), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["net.py"]


def test_weights_must_fit_but_a_mask_may_be_infinite(tmp_path):
    model = build_model(own_task(tmp_path, "self.out(x.flatten(1))"))
    state = model.state_dict()
    load_fitting(model, state, "unfit")
    for wrong in ({"out.bias": torch.zeros(4)}, {"mask": torch.zeros(4)}, {"out.bias": state["mask"]}):
        with pytest.raises(InputError, match=f"unfit: .*{next(iter(wrong))}"):
            load_fitting(model, state | wrong, "unfit")


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("model_weights_config.json", b'"use_pickle": false', b'"use_pickle": true'),
        ("models/model.json", b"Symbol(", b"print("),
        ("models/model.json", b"torch.ops.aten.linear.default", b"torch.load"),
        ("extra/library.so", b"", b""),
    ],
)
def test_a_program_with_more_than_tensor_operations_is_not_loaded(tmp_path, part, old, new):
    write_export(task_of("linear"), build("linear", SHAPE, 3), tmp_path / "out")
    with (
        zipfile.ZipFile(tmp_path / "out/model.pt2") as real,
        zipfile.ZipFile(tmp_path / "odd.pt2", "w") as odd,
    ):
        parts = {name: real.read(name) for name in real.namelist()}
        name = next((name for name in parts if name.endswith(part)), f"model/{part}")
        for key, content in (parts | {name: parts.get(name, b"").replace(old, new)}).items():
            odd.writestr(key, content)
    with pytest.raises(InputError, match="could run code"):
        load_program(tmp_path / "odd.pt2")
