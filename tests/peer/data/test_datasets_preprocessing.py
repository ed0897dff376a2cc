"""One preprocessing from the file to the array, in training and in prediction."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image
from sample_arrays import X, Y
from sample_pictures import deep_png, deep_tiff, picture_folders, write_parquet

from peer.data.images import RELEASED, describe, load, read_inputs
from protocol.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (9, 12, 3))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(picture_folders())
def test_any_picture_becomes_the_same_right_array_in_training_and_prediction(folder):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "data")
        folder.write(root / "train")
        data = load(str(folder.write(root / "test").parent), cache=Path(scratch, "cache"))
        _, predicted = read_inputs([root / "test"], json.loads(json.dumps(data.preprocessing)))
    assert (data.train.inputs.dtype, list(data.shape)) == (np.uint8, data.preprocessing["shape"])
    assert np.array_equal(predicted, data.test.inputs)
    left = data.train.inputs[..., 0].astype(int)
    assert np.abs(left - 255 * data.train.labels[:, None, None]).max() <= 2
    wide = [width > 1 for _, width, _, _ in folder.files] * 2
    assert data.train.inputs[wide][..., -1].max(initial=0) <= 2


@pytest.mark.parametrize("white", [255, 4095, 65535])
@pytest.mark.parametrize(
    "encode",
    [
        deep_png,
        deep_tiff,
        lambda values: deep_tiff(values, ">"),
        lambda values: deep_tiff(values, ">", packed=True),
        lambda values: deep_tiff(np.rot90(values), orientation=6),
    ],
)
def test_sixteen_bit_colour_is_read_at_full_depth(get, tmp_path, white, encode):
    for name in ("a/0", "a/1", "b/0"):
        (path := tmp_path / f"pets/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(np.rint(PIXELS / 255 * white)))
    assert np.array_equal(get().train.inputs[0].transpose(1, 2, 0), PIXELS)


def test_sixteen_bit_colour_that_would_be_black_is_refused(get, fill, tmp_path):
    fill("pets/cat", "pets/dog")
    (tmp_path / "pets/dog/x.ppm").write_bytes(b"P6 12 9 65535\n" + PIXELS.astype(">u2").tobytes())
    with pytest.raises(InputError, match=r"x\.ppm.*full depth"):
        get()


def test_the_test_split_decides_nothing_except_in_a_released_run(get, fill):
    fill("pets/train/cat", "pets/train/dog")
    fill("pets/test/cat", size=(20, 20), mode="RGB")
    assert (get().shape, get(preprocessing=RELEASED).shape) == ((1, 8, 8), (3, 20, 20))


def test_a_given_preprocessing_is_applied(get, tmp_path):
    np.savez(tmp_path / "a.npz", x=X * 16.0, y=Y)
    np.savez(tmp_path / "b.npz", x=np.full((30, 20, 20), 160.0), y=Y)
    first = get("a.npz")
    second = get("b.npz", preprocessing=first.preprocessing)
    assert (second.shape, second.preprocessing) == (first.shape, first.preprocessing)
    assert (second.train.inputs == 10).all()


def test_prediction_names_its_inputs(get, fill, tmp_path):
    fill("pets/cat", "pets/dog", count=2)
    write_parquet(tmp_path / "a.parquet", [1, 2], [0, 1])
    np.savez(tmp_path / "a.npz", x_train=X, x_test=np.full((1, 9, 9), 0.2))
    paths = [tmp_path / name for name in ("pets/dog/1.png", "pets/cat", "a.parquet", "a.npz")]
    names, inputs = read_inputs(paths, get().preprocessing)
    assert [name.removeprefix(f"{tmp_path}/") for name in names] == [
        *("pets/dog/1.png", "pets/cat/0.png", "pets/cat/1.png"),
        *("a.parquet[0]", "a.parquet[1]", "a.npz:x_test[0]"),
    ]
    assert inputs[:, 0, 0, 0].tolist() == [20, 10, 10, 1, 2, 51]
    Image.new("I;16", (8, 8), 2000).save(tmp_path / "deep.png")
    for name, cause in (("absent", "no such file"), ("deep.png", "only 8-bit")):
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read_inputs([tmp_path / name], get().preprocessing)


@pytest.fixture
def function(tmp_path, get):
    """Load what an expression returns. The test folder lacks the class birch."""
    rng = np.random.default_rng(0)
    for k, name in enumerate(["ash", "birch", "cedar"]):
        for split in ("train", "test")[: 1 if name == "birch" else 2]:
            (folder := tmp_path / "pets" / split / name).mkdir(parents=True)
            for i in range(4):
                Image.fromarray(rng.integers(0, 20, (9, 9, 3), np.uint8) + 100 + 20 * k).save(
                    folder / f"{i}.png"
                )

    def call(expression):
        (tmp_path / "mine.py").write_text(
            "from torch.utils.data import ConcatDataset, Subset\n"
            "from torchvision import datasets, transforms as T\n"
            "def sets(*steps):\n"
            f"    root, steps = {str(tmp_path)!r} + '/pets/', T.Compose([T.ToTensor(), *steps])\n"
            "    return [datasets.ImageFolder(root + split, steps) for split in ('train', 'test')]\n"
            "def by_hand(mean, std):\n"
            "    return [[((x - mean) / std, y) for x, y in part] for part in sets()]\n"
            f"def data():\n    return {expression}\n"
        )
        return get("mine.py:data")

    return call


@pytest.mark.parametrize(
    "expression",
    [
        "sets()",
        "sets(T.Normalize([0.4, 0.5, 0.6], [0.3, 0.3, 0.25]))",
        "[Subset(part, range(len(part))) for part in sets(T.Normalize(0.3, 0.9))]",
        "ConcatDataset([sets()[0]]), sets()[1]",
        "dict(zip(['train', 'val'], sets()))",
    ],
)
def test_a_functions_splits_agree_by_name_and_give_the_files_pixels(function, get, expression):
    data, files = function(expression), get()
    assert (data.classes, data.test.labels.tolist()) == (files.classes, files.test.labels.tolist())
    assert np.array_equal(data.train.inputs, files.train.inputs)
    assert data.preprocessing["shape"] == [3, 9, 9]
    assert describe(data.preprocessing)["warning"] is None


def test_standardized_pictures_keep_their_contrast_and_files_get_it_too(function, get, tmp_path):
    data, pixels = function("sets(T.Normalize([0.4, 0.5, 0.6], [0.1, 0.05, 0.1]))"), get().train.inputs
    assert data.preprocessing["levels"] == {"black": [100] * 3, "white": [159] * 3}
    assert np.array_equal(read_inputs([tmp_path / "pets/test"], data.preprocessing)[1], data.test.inputs)
    about = describe(data.preprocessing)
    mean, std = (np.reshape(about[key], (3, 1, 1)) for key in ("mean", "std"))
    assert np.allclose((pixels / about["divide_by"] - mean) / std, data.train.inputs / 127.5 - 1, atol=0.004)


def test_a_published_normalization_is_known_by_its_values(function, get):
    data = function("by_hand(0.1307, 0.3081)")
    assert data.preprocessing["levels"] == {"black": [100] * 3, "white": [159] * 3}
    assert np.array_equal(data.train.inputs, get(preprocessing=data.preprocessing).train.inputs)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("by_hand(0.47, 0.031)", "standardized"),
        ("by_hand(0.47, 0.31)", "normalization"),
        ("sets(T.CenterCrop(8))", "CenterCrop"),
    ],
)
def test_picture_files_are_refused_where_they_cannot_be_treated_alike(function, tmp_path, expression, cause):
    data = function(expression)
    assert cause in dict(data.warnings)["unfit_for_files"]
    assert cause in describe(data.preprocessing)["warning"]
    with pytest.raises(InputError, match=f"{cause}.*NPZ"):
        read_inputs([tmp_path / "pets/test"], data.preprocessing)


def test_standardized_arrays_are_predicted_on_as_they_were_scored(get, tmp_path):
    values = (X - 100.0) / np.reshape([30, 40, 50], (3, 1, 1))
    np.savez(tmp_path / "a.npz", x_train=values, y_train=Y, x_test=values[:3] / 2, y_test=Y[:3])
    data = get("a.npz")
    assert np.array_equal(read_inputs([tmp_path / "a.npz"], data.preprocessing)[1], data.test.inputs)
