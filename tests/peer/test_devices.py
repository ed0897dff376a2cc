"""Which slice each peer gets, without a GPU; and training on one, where there is one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from running import events, launcher, same_models, start, weights

from peer.host.devices import Placement, check_modes, find_slices, place
from protocol.errors import InputError

LISTING = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa)
  MIG 3g.20gb     Device  0: (UUID: MIG-a0)
  MIG 3g.20gb     Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb)
GPU 2: NVIDIA A100-SXM4-40GB (UUID: GPU-cc)
"""


@pytest.mark.parametrize(
    ("setting", "cards", "visible", "listing", "slices"),
    [
        ("cpu", 2, None, "", []),
        ("auto", 0, "", "", []),
        ("auto", 2, None, "", ["0", "1"]),
        ("auto", 1, None, LISTING, ["MIG-a0", "MIG-a1", "1", "2"]),
        ("cuda", 2, "2,1", LISTING, ["2", "1"]),
        ("cuda:1", 2, "2, GPU-aa", LISTING, ["MIG-a0", "MIG-a1"]),
        ("auto", 1, "MIG-a1", LISTING, ["MIG-a1"]),
        ("cuda:MIG-a1,2", 1, None, LISTING, ["MIG-a1", "2"]),
        ("auto", 1, "0,-1,1", "", ["0"]),
        ("auto", 1, "1,,0", "", ["1"]),
        ("auto", 2, "1,0,7", "", ["1", "0"]),
        ("auto", 1, "1,3,2", LISTING, ["1"]),
        ("auto", 1, "GPU-b,GPU-zz,GPU-cc", LISTING, ["GPU-b"]),
        ("auto", 1, "MIG-a0,MIG-a1,none,1", LISTING, ["MIG-a0", "MIG-a1"]),
    ],
)
def test_slices_lie_within_what_the_user_made_visible(setting, cards, visible, listing, slices):
    assert find_slices(setting, cards, visible, listing) == slices


@pytest.mark.parametrize(("setting", "cards"), [("cuda", 0), ("cuda:1", 1), ("cuda:MIG-a0", 1)])
def test_a_device_that_is_not_there_is_an_error(setting, cards):
    with pytest.raises(InputError, match="--device"):
        find_slices(setting, cards, "2", LISTING)


def test_peers_take_slices_in_turn_and_share_their_memory():
    placed = place([0, 1, 2], ["4", "7"], cores=7)
    assert placed == {0: Placement("4", 0.45, 2), 1: Placement("7", 0.9, 2), 2: Placement("4", 0.45, 2)}
    assert place([0, 1, 2], [], cores=2)[2] == Placement(None, 1, 1)


def test_a_card_takes_no_more_peers_than_its_mode_admits(tmp_path, monkeypatch):
    modes = "0, GPU-aa, Default\n1, GPU-bb, Exclusive_Process\n2, GPU-cc, Prohibited"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{modes}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    check_modes(place(range(3), ["0", "1"], cores=1))
    for slices, cause in ((["0", "1"], "1 of the 2"), (["GPU-b"], "1 of the 4"), (["2"], "0 of the 4")):
        with pytest.raises(InputError, match=f"admits {cause} peers"):
            check_modes(place(range(4), slices, cores=1))
    (tmp_path / "control").touch()  # as an MPS daemon does
    check_modes(place(range(4), ["1"], cores=1))


@pytest.mark.parametrize("own_code", [False, True])
def test_a_users_code_gets_deterministic_algorithms_on_a_gpu(monkeypatch, own_code):
    asked = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share: None)
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda on, warn_only: asked.append(on))
    Placement("0", threads=torch.get_num_threads()).claim(own_code)
    assert torch.backends.cudnn.deterministic
    assert any(asked) == ("CUBLAS_WORKSPACE_CONFIG" in os.environ) == own_code


@pytest.fixture(scope="module")
def cuda():
    if subprocess.run([sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]).returncode:
        pytest.skip("no CUDA device")


@pytest.mark.usefixtures("cuda")
class TestOnCuda:
    OPTIONS = ("--nodes", 3, "--rounds", 12, "--set", "synthetic.iterations=3", "--set", "train.warmup=0")

    @pytest.mark.parametrize(("method", "model"), [("relay", "lenet"), ("linear-anchors", "resnet18")])
    def test_graphs_change_nothing(self, tmp_path, method, model):
        options = [*self.OPTIONS, "--method", method, "--model", model, "--set", "data.size=32"]
        summary = start(tmp_path / "graphs", *options, churn={"2": 4})
        start(tmp_path / "eager", *options, "--set", "cuda_graphs=false", churn={"2": 4})
        assert events(tmp_path / "graphs", 0, "start")[0]["device"].startswith("cuda:")
        assert summary["departed_accuracy"] is not None
        assert same_models(tmp_path / "graphs", tmp_path / "eager", range(3))

    def test_it_computes_what_the_cpu_does(self, tmp_path):
        for device in ("cpu", "cuda"):
            start(tmp_path / device, *self.OPTIONS, "--method", "dpsgd", "--rounds", 3, "--device", device)
        for name, expected in weights(tmp_path / "cpu", 0).items():
            assert np.allclose(weights(tmp_path / "cuda", 0)[name], expected, atol=3e-3)

    def test_running_out_of_memory_says_what_to_change(self, tmp_path):
        (tmp_path / "greedy.py").write_text(
            "import torch\n"
            "def model(shape, classes):\n"
            "    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))\n"
            "    net.register_forward_hook(lambda _, x, y: y + y.new_zeros(2**40 if y.is_cuda else 1)[0])\n"
            "    return net\n"
        )
        options = ["--nodes", 2, "--method", "dpsgd", "--model", "greedy.py:model"]
        assert "lower --batch-size" in launcher("start", *options, cwd=tmp_path, expect=1).stderr
