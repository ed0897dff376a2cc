"""The models, and pretrained weights for them."""

import os

import pytest
import torch
from learners import picture_task
from safetensors.torch import save_file
from torch import nn

from peer.data.images import load
from peer.learning import pretrained
from peer.learning.models import MODELS, build, head
from peer.learning.pretrained import load_pretrained
from peer.tasks.registry import build_model
from protocol.errors import InputError

SHAPE = (3, 16, 16)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 37), (1, 28, 31)])
def test_every_model_trains_on_every_shape_in_channels_last(name, shape):
    model = build(name, shape, 7).to(memory_format=torch.channels_last)
    seen = []
    head(model).register_forward_hook(lambda _, __, output: seen.append(output))
    logits = model(torch.rand(2, *shape).contiguous(memory_format=torch.channels_last))
    logits.sum().backward()
    assert logits.shape == (2, 7)
    assert seen[0] is logits
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("name", ["lenet", "cnn"])
def test_small_models_learn_within_a_default_runs_steps(name, tmp_path):
    data = load("digits", cache=tmp_path)
    images, labels = torch.tensor(data.train.inputs) / 127.5 - 1, torch.tensor(data.train.labels)
    torch.manual_seed(0)
    model = build(name, data.shape, 10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for rows in torch.randint(len(labels), (400, 8)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
    assert (model(images).argmax(1) == labels).float().mean() > 0.6


def test_lenet_is_the_usual_function():
    model, images = build("lenet", (3, 32, 32), 10), torch.randn(2, 3, 32, 32)
    assert sum(parameter.numel() for parameter in model.parameters()) == 89_834
    x = images
    for conv, norm in ((model.conv1, model.norm1), (model.conv2, model.norm2), (model.conv3, model.norm3)):
        x = torch.max_pool2d(norm(conv(x)).relu(), 2)
    assert torch.equal(model(images), model.fc(x.flatten(1)))


def test_a_grey_model_keeps_torchvisions_state_dict():
    from torchvision.models import shufflenet_v2_x1_0

    ours, theirs = build("shufflenetv2", (1, 16, 16), 4), shufflenet_v2_x1_0(num_classes=4)
    theirs.load_state_dict(ours.state_dict())
    grey = torch.randn(3, 1, 64, 64)
    torch.testing.assert_close(ours(grey), theirs(grey.repeat(1, 3, 1, 1)), atol=1e-4, rtol=1e-3)


def test_unknown_models_and_missing_heads():
    with pytest.raises(InputError, match="unknown model 'vgg'"):
        build("vgg", SHAPE, 2)
    with pytest.raises(InputError, match=r"no torch\.nn\.Linear"):
        head(nn.Conv2d(1, 1, 1))


def test_the_head_of_a_users_model_is_the_layer_that_runs_last(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self, shape, classes):\n"
        "        super().__init__()\n"
        "        self.out = nn.Linear(5, classes)\n"
        "        self.norm, self.body = nn.BatchNorm1d(5), nn.LazyLinear(5)\n"
        "    def forward(self, x):\n"
        "        return self.out(self.norm(self.body(x.flatten(1))))\n"
    )
    model = build_model(picture_task(SHAPE, model={"name": f"{tmp_path}/net.py:Net"}))
    assert head(model) is model.out
    assert (model.training, model.body.weight.shape, model.norm.num_batches_tracked) == (True, (5, 768), 0)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ("3", "not int"),
        ("nn.Sequential(nn.Flatten(), nn.LazyLinear(10))", r"\(2, 3\), not \(2, 10\)"),
        ("nn.Linear(5, classes)", "RuntimeError"),
    ],
)
def test_a_users_model_is_checked(tmp_path, result, cause):
    (tmp_path / "net.py").write_text(f"from torch import nn\ndef net(shape, classes): return {result}")
    with pytest.raises(InputError, match=cause):
        build_model(picture_task(SHAPE, model={"name": f"{tmp_path}/net.py:net"}))


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("w.safetensors", save_file),
        ("w.pth", torch.save),
        (
            "w.ckpt",
            lambda s, p: torch.save({"epoch": 3, "state_dict": {f"net.module.{k}": s[k] for k in s}}, p),
        ),
        ("w.pt", lambda s, p: torch.save({k: s[k] for k in s if not k.startswith("fc.")}, p)),
    ],
)
@pytest.mark.parametrize("classes", [3, 10])
def test_weights_from_a_file_leave_the_head_new(tmp_path, file, save, classes):
    donor, model = build("lenet", SHAPE, classes), build("lenet", SHAPE, 3)
    new_head = model.fc.weight.clone()
    save(donor.state_dict(), tmp_path / file)
    load_pretrained(model, "lenet", str(tmp_path / file))
    assert torch.equal(model.conv3.weight, donor.conv3.weight)
    assert torch.equal(model.fc.weight, new_head)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {}, "12 of 12 tensors are missing"),
        (lambda state: {k: v for k, v in state.items() if k != "conv2.bias"}, "missing, first conv2.bias"),
        (lambda state: {**state, "conv4.bias": torch.ones(1)}, "no place for"),
        (lambda state: {**state, "conv1.bias": torch.ones(1)}, r"conv1.bias is \(1,\)"),
        (lambda state: {**state, "conv1.bias": torch.full((32,), torch.nan)}, "NaN"),
        (lambda state: nn.Linear(1, 1), "more than weights"),
    ],
)
def test_weights_that_do_not_fit(tmp_path, change, cause):
    model = build("lenet", SHAPE, 3)
    torch.save(change(model.state_dict()), tmp_path / "w.pt")
    with pytest.raises(InputError, match=cause):
        load_pretrained(model, "lenet", str(tmp_path / "w.pt"))


@pytest.mark.parametrize(("source", "cause"), [("default", "no default"), ("absent/w.pth", "neither a file")])
def test_absent_weights(source, cause):
    with pytest.raises(InputError, match=cause):
        load_pretrained(build("lenet", SHAPE, 3), "lenet", source)


@pytest.fixture
def no_torchvision_host(monkeypatch, tmp_path):
    asked = []

    def refuse(url, *_, **__):
        asked.append(url)
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    return asked


def test_a_failed_download_is_no_random_start(no_torchvision_host, tmp_path):
    with pytest.raises(InputError, match=r"cannot download.*pass a file"):
        pretrained.locate("shufflenetv2", "default")
    (url,) = no_torchvision_host
    (file := tmp_path / "hub/checkpoints" / url.rpartition("/")[2]).touch()
    assert pretrained.locate("shufflenetv2", "default") == file


def test_real_resnet18_weights_see_a_photograph(no_torchvision_host):
    from sklearn.datasets import load_sample_image
    from torchvision.models import ResNet18_Weights

    try:
        file = pretrained.locate("resnet18", "timm/resnet18.tv_in1k")
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("the Hugging Face hub is unreachable")
    model = build("resnet18", (3, 224, 224), 1000).eval()
    load_pretrained(model, "resnet18", "default")
    original = pretrained.read_weights(file)
    assert not torch.equal(model.fc.weight, original["fc.weight"])
    model.fc.load_state_dict({"weight": original["fc.weight"], "bias": original["fc.bias"]})
    imagenet = ResNet18_Weights.IMAGENET1K_V1
    photo = imagenet.transforms()(torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1))
    assert "palace" in [imagenet.meta["categories"][i] for i in model(photo[None])[0].topk(5).indices]
