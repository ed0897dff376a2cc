"""Arrays, functions, class selection and the cache."""

import os
import stat

import numpy as np
import pytest
from sample_arrays import GREY, X, Y

from peer.data import records
from peer.data.images import load, npz, stored
from protocol.errors import InputError


@pytest.fixture
def get(tmp_path):
    return lambda source, **options: load(str(source), cache=tmp_path / "cache", **options)


@pytest.fixture
def saved(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return save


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
    assert np.array_equal(data.train.inputs, X[:21])
    assert np.array_equal(data.test.inputs, X[21:])


def test_test_is_preferred_to_val_and_splits_may_be_two_files(get, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for name, rows in (("train", slice(21)), ("val", slice(21, 24)), ("test", slice(24, 30))):
        np.savez(folder / f"{name}.npz", X[rows], Y[rows])
    assert np.array_equal(get(folder).test.inputs, X[24:])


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
    assert np.array_equal(np.concatenate([data.train.inputs, data.test.inputs]), X)


def test_a_few_grey_levels_are_stretched(get, saved):
    assert get(saved(x=np.rint(X / 16), y=Y)).train.inputs.max() == 255


@pytest.mark.parametrize("images", [GREY, GREY[..., None], GREY.reshape(30, 81)])
def test_grey_arrays(get, saved, images):
    assert np.array_equal(get(saved(x=images, y=Y, x_test=images, y_test=Y)).train.inputs[:, 0], GREY)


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
    assert (data.test.inputs == 76).all()
    for options in ({"size": 7}, {"size": 5000}, {"channels": 2}):
        with pytest.raises(InputError, match="must be"):
            get("digits", **options)


def test_classes_select_and_order(get, saved):
    path = saved(x=X, y=Y, x_test=X, y_test=Y, class_names=["ant", "bee", "cow"])
    data = get(path, classes=[" COW", "0"])
    assert data.classes == ("cow", "ant")
    assert np.array_equal(data.train.inputs[data.train.labels == 0], X[Y == 2])
    for classes, cause in ((["ant", "dog"], "no class 'dog'.*ant, bee, cow"), (["ant", "0"], "twice")):
        with pytest.raises(InputError, match=cause):
            get(path, classes=classes)


def test_numbers_are_names_where_the_names_are_numbers(get, saved):
    path = saved(x=X, y=Y + 1, x_test=X, y_test=Y + 1)
    assert np.array_equal(get(path, classes=["1", "2"]).train.inputs, X[Y < 2])
    with pytest.raises(InputError, match="no class '0'"):
        get(path, classes=["0", "1"])


def test_the_held_out_split_does_not_depend_on_the_selection(get, saved):
    path = saved(x=X, y=Y)
    whole, part = get(path), get(path, classes=["2", "1"])
    assert np.bincount(whole.test.labels).tolist() == [2, 2, 2]
    assert np.array_equal(whole.test.inputs[whole.test.labels > 0], part.test.inputs)


def test_the_cache_is_private_mapped_and_never_stale(get, saved, tmp_path, monkeypatch):
    path = saved(x=X, y=Y, x_test=X, y_test=Y)
    before = path.stat()
    get(path).train.inputs[:] = 0
    with monkeypatch.context() as patch:
        patch.setattr(npz, "unpack", None)
        images = get(path).train.inputs
    assert isinstance(images, np.memmap)
    assert np.array_equal(images, X)

    saved(x=255 - X, y=Y, x_test=X, y_test=Y)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(get(path).train.inputs, 255 - X)
    assert len(list((tmp_path / "cache").rglob("train-images.npy"))) == 1
    assert not any(stat.S_IMODE(item.stat().st_mode) & 0o077 for item in (tmp_path / "cache").rglob("*"))


def test_a_damaged_cache_is_rebuilt(get, saved, tmp_path):
    path = saved(x=X, y=Y)
    expected = get(path).train.inputs.copy()
    (file,) = (tmp_path / "cache").rglob("train-images.npy")
    os.truncate(file, 200)
    assert np.array_equal(get(path).train.inputs, expected)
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
    assert np.array_equal(data.train.inputs, X)
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == (Y.tolist(), [0, 1, 2])


def test_a_function_without_a_test_split(get, returning):
    assert len(get(returning("x, y")).test) == 6


@pytest.mark.parametrize(
    ("expression", "cause"), [("None", "must return.*not NoneType"), ("1 / 0", "line 5: ZeroDivisionError")]
)
def test_bad_functions(get, returning, expression, cause):
    with pytest.raises(InputError, match=cause):
        get(returning(expression))
