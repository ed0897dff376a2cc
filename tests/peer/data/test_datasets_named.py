"""The data sets that have a name: their own file formats, and their download."""

import functools
import gzip
import http.server
import os
import pickle
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sample_arrays import GREY, Y

from peer.data.images import load, read_inputs
from protocol.errors import InputError


@pytest.fixture
def get(tmp_path):
    return lambda source, **options: load(str(source), cache=tmp_path / "cache", **options)


def write_idx(folder, name="{split}-{kind}-idx{n}-ubyte"):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", slice(21)), ("t10k", slice(21, 30))):
        for kind, array in (("images", GREY[rows]), ("labels", Y[rows].astype(np.uint8))):
            content = (
                struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
            )
            path = folder / name.format(split=split, kind=kind, n=array.ndim)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    return folder


def write_batches(folder, protocol=2):
    folder.mkdir(parents=True)
    batches = {f"data_batch_{n}": [n] for n in range(1, 6)} | {"data_batch_1": [0, 1], "test_batch": [0, 1]}
    for name, rows in batches.items():
        data = np.stack([np.repeat(np.uint8([i, 100, 200]), 1024) for i in rows])
        (folder / name).write_bytes(pickle.dumps({"data": data, "labels": list(rows)}, protocol))
    return folder


def test_digits_are_scikit_learns_with_a_stratified_fifth_held_out(get):
    from sklearn.datasets import load_digits

    data, real = get("digits"), load_digits()
    assert (len(data.train), len(data.test), data.shape) == (1438, 359, (1, 8, 8))
    assert (data.train.inputs.dtype, data.train.labels.dtype) == (np.uint8, np.int64)
    assert np.abs(np.bincount(data.test.labels) - np.bincount(real.target) / 5).max() <= 0.5
    ours = [
        (label, *np.rint(image.ravel() / 255 * 16))
        for split in (data.train, data.test)
        for image, label in zip(split.inputs, split.labels, strict=True)
    ]
    assert sorted(ours) == sorted((label, *row) for row, label in zip(real.data, real.target, strict=True))


def test_cached_digits_and_partitions_need_no_heavy_import(get, tmp_path):
    get("digits")
    code = (
        "import sys, pathlib, peer.data.partitions\n"
        "from peer.data.images import load\n"
        "load('digits', cache=pathlib.Path(sys.argv[1]))\n"
        "print({'torch', 'sklearn', 'pyarrow', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "cache"], text=True) == "set()\n"


def test_real_mnist(get, shared):
    data = get(shared / "data/mnist")
    assert (len(data.train), len(data.test), data.shape) == (60_000, 10_000, (1, 28, 28))
    assert data.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.train.inputs.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_real_fashion_mnist_is_known_under_any_folder_name(get, tmp_path):
    real = Path("/usr/share/datasets/fashion-mnist")
    if not real.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    (copy := tmp_path / "a/b").mkdir(parents=True)
    for file in real.iterdir():
        (copy / file.name).symlink_to(file)
    data = get(copy, classes=["ANKLE BOOT", "1"])
    assert (data.classes, len(data.train), data.train.labels[0]) == (("Ankle boot", "Trouser"), 12_000, 0)


@pytest.mark.parametrize(
    "names",
    [
        ["{split}-{kind}-idx{n}-ubyte"],
        ["{split}-{kind}-idx{n}-ubyte.gz"],
        ["MY-{split}-{kind}.IDX{n}-UBYTE"],
        ["{split}-{kind}-idx{n}-ubyte", "{split}-{kind}-idx{n}-ubyte.gz"],
        ["{split}-{kind}.idx{n}-ubyte", "{split}-{kind}-idx{n}-ubyte/{split}-{kind}-idx{n}-ubyte"],
    ],
)
def test_idx_folders(get, tmp_path, names):
    for name in names:
        write_idx(tmp_path / "data/MNIST/raw", name)
    for folder in ("data", "data/MNIST", "data/MNIST/raw"):
        data = get(tmp_path / folder)
        assert np.array_equal(data.train.inputs[:, 0], GREY[:21])
        assert np.array_equal(data.test.labels, Y[21:])


def test_two_data_sets_in_one_folder_are_ambiguous(get, tmp_path):
    write_idx(tmp_path / "data/MNIST/raw")
    write_idx(tmp_path / "data/FashionMNIST/raw")
    with pytest.raises(InputError, match="several data sets, in FashionMNIST/raw, MNIST/raw"):
        get(tmp_path / "data")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>", "not an IDX file"),
        (struct.pack(">4I", 0x803, 21, 9, 9) + bytes(50), "damaged"),
        (struct.pack(">4I", 0x803, 2, 9, 9) + bytes(162), "2 images but 21 labels"),
        (struct.pack(">4I", 0x803, 2**31, 9, 9), "limit of 2,000,000"),
        (struct.pack(">4I", 0x803, 10**6, 1000, 1000), "limit of 8 GiB"),
    ],
)
def test_bad_idx_files(get, tmp_path, content, cause):
    folder = write_idx(tmp_path / "data")
    (folder / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        get(folder)


def test_a_packed_file_that_is_cut_short(get, tmp_path):
    folder = write_idx(tmp_path / "data", "{split}-{kind}-idx{n}-ubyte.gz")
    os.truncate(folder / "train-images-idx3-ubyte.gz", 300)
    with pytest.raises(InputError, match="cut short"):
        get(folder)


@pytest.mark.parametrize("name", ["data_batch_1", "data_batch_5", "test_batch"])
def test_a_missing_cifar_batch(get, tmp_path, name):
    (write_batches(tmp_path / "data") / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        get(tmp_path / "data")


def test_other_data_in_cifars_format_has_any_number_of_batches(get, tmp_path):
    (write_batches(tmp_path / "data") / "data_batch_5").unlink()
    (tmp_path / "data/batches.meta").write_bytes(pickle.dumps({"label_names": list("abcde")}))
    assert get(tmp_path / "data").train.labels.tolist() == [0, 1, 2, 3, 4]


def test_idx_files_of_one_split_give_a_warning(get, tmp_path):
    for file in write_idx(tmp_path / "data").glob("train*"):
        file.unlink()
    assert "only the test split" in dict(get(tmp_path / "data").warnings)["one_split"]


@pytest.mark.parametrize(
    ("write", "name"), [(write_idx, "t10k-images-idx3-ubyte"), (write_batches, "test_batch")]
)
def test_prediction_reads_idx_files_and_batches(get, tmp_path, write, name):
    data = get(write(tmp_path / "data"))
    assert np.array_equal(read_inputs([tmp_path / "data" / name], data.preprocessing)[1], data.test.inputs)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_batches_in_the_cache_need_no_download(get, tmp_path, protocol):
    write_batches(tmp_path / "cache/cifar-10-batches-py", protocol)
    data = get("CIFAR-10")
    assert (data.train.labels.tolist(), len(data.test), data.classes[3]) == ([0, 1, 2, 3, 4, 5], 2, "cat")
    assert data.train.inputs[4, :, 31, 0].tolist() == [4, 100, 200]


def test_a_cifar_batch_cannot_run_code(get, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    folder = write_batches(tmp_path / "data")
    (folder / "data_batch_1").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"asks to run \w+\.mkdir"):
        get(folder)
    assert not (tmp_path / "sprung").exists()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """torchvision's MNIST, pointed at a server on this machine: its folder, and the requests it got."""
    from torchvision.datasets import MNIST

    folder, requests = write_idx(tmp_path / "served", "{split}-{kind}-idx{n}-ubyte.gz"), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(MNIST, "resources", [(name, None) for name, _ in MNIST.resources])
        yield folder, requests
        server.shutdown()


def test_concurrent_loads_download_once(get, mirror, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(get, ["mnist"] * 3))
    assert all(np.array_equal(data.train.inputs[:, 0], GREY[:21]) for data in results)
    together = len(mirror[1])
    load("mnist", cache=tmp_path / "alone")
    assert len(mirror[1]) == 2 * together > 0


def test_a_failed_download_is_an_error_and_leaves_nothing_behind(get, mirror, tmp_path):
    (mirror[0] / "t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(InputError, match=r"mnist: cannot download.*--dataset FOLDER"):
        get("mnist")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["mnist.lock"]
    write_idx(mirror[0], "{split}-{kind}-idx{n}-ubyte.gz")
    assert len(get("mnist").test) == 9
