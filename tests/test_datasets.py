"""Named data sets, arrays, functions, class selection and the cache."""

import functools
import gzip
import http.server
import os
import pickle
import stat
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from peer.learning.datasets import load, npz, records, stored
from protocol.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (30, 3, 9, 12), dtype=np.uint8)
X[0, :, 0, :2] = 0, 255
Y = np.arange(30) % 3
GREY = X[:, 0, :, :9]


@pytest.fixture
def get(tmp_path):
    return lambda source, **options: load(str(source), cache=tmp_path / "cache", **options)


@pytest.fixture
def saved(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return save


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
    for name, rows in (("data_batch_1", range(3)), ("data_batch_2", range(3, 6)), ("test_batch", range(2))):
        data = np.stack([np.repeat(np.uint8([i, 100, 200]), 1024) for i in rows])
        (folder / name).write_bytes(pickle.dumps({"data": data, "labels": list(rows)}, protocol))
    return folder


def test_digits_are_scikit_learns_with_a_stratified_fifth_held_out(get):
    from sklearn.datasets import load_digits

    data, real = get("digits"), load_digits()
    assert (len(data.train), len(data.test), data.shape) == (1438, 359, (1, 8, 8))
    assert (data.train.images.dtype, data.train.labels.dtype) == (np.uint8, np.int64)
    assert np.abs(np.bincount(data.test.labels) - np.bincount(real.target) / 5).max() <= 0.5
    ours = [
        (label, *np.rint(image.ravel() / 255 * 16))
        for split in (data.train, data.test)
        for image, label in zip(split.images, split.labels, strict=True)
    ]
    assert sorted(ours) == sorted((label, *row) for row, label in zip(real.data, real.target, strict=True))


def test_cached_digits_and_partitions_need_no_heavy_import(get, tmp_path):
    get("digits")
    code = (
        "import sys, pathlib, peer.learning.partitions, peer.learning.metrics\n"
        "from peer.learning.datasets import load\n"
        "load('digits', cache=pathlib.Path(sys.argv[1]))\n"
        "print({'torch', 'sklearn', 'pyarrow', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "cache"], text=True) == "set()\n"


def test_real_mnist(get, shared):
    data = get(shared / "data/mnist")
    assert (len(data.train), len(data.test), data.shape) == (60_000, 10_000, (1, 28, 28))
    assert data.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    assert data.train.images.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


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
        assert np.array_equal(data.train.images[:, 0], GREY[:21])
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


def test_a_missing_cifar_batch(get, tmp_path):
    (write_batches(tmp_path / "data") / "data_batch_1").unlink()
    with pytest.raises(InputError, match="data_batch_1 is missing"):
        get(tmp_path / "data")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_cifar_batches_in_the_cache_need_no_download(get, tmp_path, protocol):
    write_batches(tmp_path / "cache/cifar-10-batches-py", protocol)
    data = get("CIFAR-10")
    assert (data.train.labels.tolist(), len(data.test), data.classes[3]) == ([0, 1, 2, 3, 4, 5], 2, "cat")
    assert data.train.images[4, :, 31, 0].tolist() == [4, 100, 200]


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
    assert all(np.array_equal(data.train.images[:, 0], GREY[:21]) for data in results)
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


@pytest.mark.parametrize(
    "keys",
    [
        ("x_train", "y_train", "x_test", "y_test"),
        ("X_Train", "Y_Train", "X_val", "Y_val"),
        ("train_images", "train_labels", "test_images", "test_labels"),
        ("trainX", "trainY", "testX", "testY"),
        ("images", "labels", "test_images", "test_labels"),
    ],
)
def test_npz_names(get, saved, keys):
    data = get(saved(**dict(zip(keys, (X[:21], Y[:21], X[21:], Y[21:]), strict=True))))
    assert np.array_equal(data.train.images, X[:21])
    assert np.array_equal(data.test.images, X[21:])


def test_test_is_preferred_to_val_and_splits_may_be_two_files(get, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name, rows in (("train", slice(21)), ("val", slice(21, 24)), ("test", slice(24, 30))):
        np.savez(folder / f"{name}.npz", X[rows], Y[rows])
    assert np.array_equal(get(folder).test.images, X[24:])


@pytest.mark.parametrize(
    "images",
    [
        X.transpose(0, 2, 3, 1),
        X.astype(np.int64),
        X.astype(np.float32),
        X / 255,
        (X / 255).astype(np.float16),
        X / 127.5 - 1,
        X.astype(np.uint16) * 257,
        np.rint(X / 255 * 4095).astype(">u2"),
        (X / 255 - np.reshape([0.485, 0.456, 0.406], (3, 1, 1))) / np.reshape([0.229, 0.224, 0.3], (3, 1, 1)),
    ],
)
def test_layouts_and_ranges_give_the_same_pixels(get, saved, images):
    data = get(saved(x_train=images[:21], y_train=Y[:21], x_test=images[21:], y_test=Y[21:]))
    assert np.array_equal(np.concatenate([data.train.images, data.test.images]), X)


def test_a_few_grey_levels_are_stretched(get, saved):
    assert get(saved(x=np.rint(X / 16), y=Y)).train.images.max() == 255


@pytest.mark.parametrize("images", [GREY, GREY[..., None], GREY.reshape(30, 81)])
def test_grey_arrays(get, saved, images):
    assert np.array_equal(get(saved(x=images, y=Y, x_test=images, y_test=Y)).train.images[:, 0], GREY)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (Y[:, None].astype(np.uint8), ("0", "1", "2")),
        (Y.astype(float), ("0", "1", "2")),
        (np.eye(3)[Y], ("0", "1", "2")),
        (np.array([1, 2, 10])[Y], ("1", "2", "10")),
        (np.array(["ant", "Bee", "cow"])[Y], ("ant", "Bee", "cow")),
        (np.array([b"ant", b"bee", "élan".encode()])[Y], ("ant", "bee", "élan")),
        (np.array(["A", "a", "b"])[Y], ("A", "a", "b")),
    ],
)
def test_label_forms(get, saved, labels, classes):
    data = get(saved(x=X, y=labels, x_test=X[2:3], y_test=labels[2:3]))
    assert (data.classes, data.train.labels.tolist(), data.test.labels.tolist()) == (classes, Y.tolist(), [2])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"foo": X, "bar": Y}, "cannot find images and labels among foo, bar"),
        ({"x": X, "y": Y[1:]}, "30 images but 29 labels"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X, "y": Y / 2}, "0.5 is not a whole number"),
        ({"x": X, "y": np.where(Y, Y, np.nan)}, "no label"),
        ({"x": X, "y": np.ones((30, 3))}, "not one-hot"),
        ({"x": X, "y": Y * 0}, "only the class '0'"),
        ({"x": X, "y": Y, "classes": ["a", "b"]}, "label 2 has no name"),
        ({"x": X, "y": Y, "x_test": X, "y_test": Y + 5}, "no test sample"),
        ({"x": X, "y": Y, "x_test": GREY, "y_test": Y}, "differ in shape"),
        ({"x": np.where(X, X, np.nan), "y": Y}, "NaN"),
        ({"x": X[:, :, :5], "y": Y}, "set data.size"),
        ({"x": np.zeros((30, 9, 9, 4)), "y": Y}, "set data.channels"),
        ({"x": np.zeros((30, 9, 9, 9)), "y": Y}, "none of"),
        ({"x": X[:0], "y": Y[:0]}, "no training samples"),
        ({"x": np.zeros((1001, 8, 8)), "y": np.arange(1001)}, "limit of 1,000"),
    ],
)
def test_bad_arrays(get, saved, arrays, cause):
    with pytest.raises(InputError, match=cause):
        get(saved(**arrays))


def test_an_archive_past_the_limit_is_refused_before_it_is_unpacked(get, saved, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    monkeypatch.setattr(npz, "unpack", None)
    with pytest.raises(InputError, match="more than the limit"):
        get(saved(x=X, y=Y))


@pytest.mark.parametrize("name", ["absent", "data.csv", "data.npz", "data.parquet", "empty"])
def test_bad_paths_are_named(get, tmp_path, name):
    if "." in name:
        (tmp_path / name).write_text("a,b\n1,2\n")
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=name):
        get(tmp_path / name)


def test_size_and_channels(get, saved):
    red = np.broadcast_to(np.uint8([255, 0, 0]), (30, 9, 12, 3))
    data = get(saved(x=red, y=Y), size=16, channels=1)
    assert data.shape == (1, 16, 16)
    assert (data.test.images == 76).all()
    for options in ({"size": 7}, {"size": 5000}, {"channels": 2}):
        with pytest.raises(InputError, match="must be"):
            get("digits", **options)


def test_classes_select_and_order(get, saved):
    path = saved(x=X, y=Y, x_test=X, y_test=Y, class_names=["ant", "bee", "cow"])
    data = get(path, classes=[" COW", "0"])
    assert data.classes == ("cow", "ant")
    assert np.array_equal(data.train.images[data.train.labels == 0], X[Y == 2])
    for classes, cause in ((["ant", "dog"], "no class 'dog'.*ant, bee, cow"), (["ant", "0"], "twice")):
        with pytest.raises(InputError, match=cause):
            get(path, classes=classes)


def test_numbers_are_names_where_the_names_are_numbers(get, saved):
    path = saved(x=X, y=Y + 1, x_test=X, y_test=Y + 1)
    assert np.array_equal(get(path, classes=["1", "2"]).train.images, X[Y < 2])
    with pytest.raises(InputError, match="no class '0'"):
        get(path, classes=["0", "1"])


def test_the_held_out_split_does_not_depend_on_the_selection(get, saved):
    path = saved(x=X, y=Y)
    whole, part = get(path), get(path, classes=["2", "1"])
    assert np.bincount(whole.test.labels).tolist() == [2, 2, 2]
    assert np.array_equal(whole.test.images[whole.test.labels > 0], part.test.images)


def test_the_cache_is_private_mapped_and_never_stale(get, saved, tmp_path, monkeypatch):
    path = saved(x=X, y=Y, x_test=X, y_test=Y)
    before = path.stat()
    get(path).train.images[:] = 0
    with monkeypatch.context() as patch:
        patch.setattr(npz, "unpack", None)
        images = get(path).train.images
    assert isinstance(images, np.memmap)
    assert np.array_equal(images, X)

    saved(x=255 - X, y=Y, x_test=X, y_test=Y)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(get(path).train.images, 255 - X)
    assert len(list((tmp_path / "cache").rglob("train-images.npy"))) == 1
    assert not any(stat.S_IMODE(item.stat().st_mode) & 0o077 for item in (tmp_path / "cache").rglob("*"))


def test_a_damaged_cache_is_rebuilt(get, saved, tmp_path):
    path = saved(x=X, y=Y)
    expected = get(path).train.images.copy()
    (file,) = (tmp_path / "cache").rglob("train-images.npy")
    os.truncate(file, 200)
    assert np.array_equal(get(path).train.images, expected)
    assert stored._read(file.parent) is not None


def test_an_unusable_cache_is_no_obstacle(get, saved, tmp_path):
    (tmp_path / "cache").write_text("a file, not a folder")
    assert len(get(saved(x=X, y=Y)).train) == 24


@pytest.fixture
def returning(tmp_path, saved):
    def write(expression):
        (tmp_path / "mine.py").write_text(
            f"import numpy as np\nx, y = np.load({str(saved(x=X, y=Y))!r}).values()\n"
            f"def data():\n    import torch, PIL.Image\n    return {expression}\n"
        )
        return f"{tmp_path}/mine.py:data"

    return write


@pytest.mark.parametrize(
    "expression",
    [
        "(x, y), (x[:3], y[:3])",
        "(list(x), y.tolist()), (list(x[:3]), y[:3].tolist())",
        "dict(x_train=torch.tensor(x), y_train=torch.tensor(y), x_test=x[:3], y_test=y[:3])",
        "dict(train=(x, y), test=(x[:3], y[:3]), classes=['a', 'b', 'c'])",
        "[torch.utils.data.TensorDataset(torch.tensor(x[:n]) / 255, torch.tensor(y[:n])) for n in (30, 3)]",
        "[[(PIL.Image.fromarray(a.transpose(1, 2, 0)), b) for a, b in zip(x[:n], y)] for n in (30, 3)]",
    ],
)
def test_functions(get, returning, expression):
    data = get(returning(expression))
    assert np.array_equal(data.train.images, X)
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == (Y.tolist(), [0, 1, 2])


def test_a_function_without_a_test_split(get, returning):
    assert len(get(returning("x, y")).test) == 6


@pytest.mark.parametrize(
    ("expression", "cause"), [("None", "must return.*not NoneType"), ("1 / 0", "line 5: ZeroDivisionError")]
)
def test_bad_functions(get, returning, expression, cause):
    with pytest.raises(InputError, match=cause):
        get(returning(expression))
