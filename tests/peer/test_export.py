import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from peer.learning.models import build
from peer.tasks.export import write_export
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


def task_of(model, classes=CLASSES):
    return make_task(Settings(model={"name": model}), Schema(shape=SHAPE, classes=classes))


def export(weights, out, model, classes=CLASSES):
    write_export(task_of(model, classes), weights, out)


@pytest.fixture
def weights(tmp_path):
    save_file(build("lenet", SHAPE, 3).state_dict(), tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


def test_plain_pytorch_gives_the_same_logits_at_any_batch_size(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    images, expected = torch.rand(6, *SHAPE) * 2 - 1, []
    for i, name in enumerate(["lenet", "resnet18", "shufflenetv2", f"{tmp_path}/own.py:net"]):
        model = build_model(task_of(name))
        model(images)  # moves BatchNorm's statistics
        save_file(model.state_dict(), tmp_path / "weights.safetensors")
        export(tmp_path / "weights.safetensors", tmp_path / str(i), name)
        expected.append(model.eval()(images))
    (tmp_path / "own.py").unlink()
    torch.save(images, tmp_path / "images.pt")
    output = subprocess.check_output([sys.executable, "-c", PLAIN, *"0123"], cwd=tmp_path)
    torch.testing.assert_close(torch.tensor(json.loads(output)), torch.stack(expected), atol=1e-4, rtol=1e-3)


def test_the_folder_describes_itself_and_is_never_overwritten(weights, tmp_path):
    out = tmp_path / "new/out"
    export(weights, out, "lenet")
    with pytest.raises(InputError, match="never overwrites"):
        export(weights, out, "lenet", ["a", "b", "c"])
    about = json.loads((out / "model.json").read_text())
    assert (about["version"], about["classes"], about["input"]["shape"]) == (1, CLASSES, [1, 12, 16])
    steps = about["preprocessing"]
    assert [(pixel / steps["divide_by"] - steps["mean"][0]) / steps["std"][0] for pixel in (0, 255)] == [
        -1,
        1,
    ]
    torch.testing.assert_close(load_file(out / about["weights"]), load_file(weights))
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("file", "model", "cause"),
    [("weights.safetensors", "cnn", "cannot export"), ("absent.safetensors", "lenet", "cannot read")],
)
def test_wrong_weights_write_nothing(weights, tmp_path, file, model, cause):
    with pytest.raises(InputError, match=cause):
        export(tmp_path / file, tmp_path / "out", model)
    assert list(tmp_path.iterdir()) == [weights]
