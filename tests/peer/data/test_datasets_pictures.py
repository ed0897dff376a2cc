"""Image folders, parquet files, and a folder for each peer."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sample_pictures import labels_are_right, png, write_parquet

from peer.data import records
from peer.data.images import pictures
from protocol.errors import InputError


@pytest.mark.parametrize(
    ("train", "others", "sizes"),
    [
        ("", [], (8, 2)),
        ("pets", [], (8, 2)),
        ("train", [], (8, 2)),
        ("train", ["test/CAT", "test/dog", "val/cat"], (10, 4)),
        ("Training", ["Validation/dog"], (10, 2)),
        ("train", ["test", "valid/dog"], (10, 2)),
        ("train", ["test"], (8, 2)),
        ("archive/PetImages", [], (8, 2)),
        ("train", ["test/unknown"], (8, 2)),
        ("train/images", ["test/images/dog"], (10, 2)),
        ("train", ["test/dog/2024"], (10, 2)),
        ("part_1", ["part_2/cat"], (10, 2)),
        ("pets-20240101T101010Z-001/pets", ["pets-20240101T101010Z-002/pets/dog"], (10, 2)),
        ("part1/train", ["part2/train/cat", "part2/test/dog"], (12, 2)),
        ("train.X1", ["train.X2/cat", "val.X/dog"], (12, 2)),
        ("v2/train", ["v2/test/dog"], (10, 2)),
        ("seg_train/seg_train", ["seg_test/seg_test/dog", "seg_pred/seg_pred"], (10, 2)),
    ],
)
def test_layouts(get, fill, train, others, sizes):
    fill(f"pets/{train}/cat", f"pets/{train}/dog")
    fill(*(f"pets/{folder}" for folder in others), count=2)
    data = get()
    assert data.classes == ("cat", "dog")
    assert (len(data.train), len(data.test)) == sizes
    assert labels_are_right(data)


def test_a_class_may_be_called_train(get, fill):
    fill("pets/cat", "pets/train")
    assert get().classes == ("cat", "train")


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ([""], "not in class folders"),
        (["train", "test"], "no class folders"),
        (["cat", "train/steam", "train/diesel"], "a split or a class"),
        (["train/cat", "train2/cat", "test/cat"], "name the same split"),
        (["train/cat", "train/dog", "test/emu", "test/ant"], "no test sample"),
        (["images"], "only the class 'images'"),
        (["skin_part_1", "skin_part_2"], "parts of a download"),
        (["images_001/images", "images_002/images"], "parts of a download"),
        (["train/part1", "train/part2", "test/cat"], "parts of a download"),
    ],
)
def test_unclear_layouts(get, fill, folders, cause):
    fill(*(f"pets/{folder}" for folder in folders))
    with pytest.raises(InputError, match=cause):
        get()


def test_stray_files_are_passed_over(get, fill, tmp_path):
    fill("pets/cat", "pets/dog/2024", "pets/.ipynb_checkpoints", "pets/__MACOSX/cat")
    for name in ("cat/._0.png", "cat/Thumbs.db", "dog/notes.txt", "banner.png", "metadata.parquet"):
        (tmp_path / "pets" / name).write_text("junk")
    (tmp_path / "pets/empty").mkdir()
    (tmp_path / "pets/cat/loop").symlink_to(tmp_path / "pets")
    (tmp_path / "pets/cat/0.png").rename(tmp_path / "pets/cat/0.PNG")
    data = get()
    assert (data.classes, len(data.train), len(data.test)) == (("cat", "dog"), 8, 2)


@pytest.mark.parametrize("name", ["cut.png", "photo.heic"])
def test_an_unreadable_picture_is_named(get, fill, tmp_path, name):
    fill("pets/cat", "pets/dog")
    (tmp_path / "pets/dog" / name).write_bytes((tmp_path / "pets/dog/0.png").read_bytes()[:45])
    with pytest.raises(InputError, match=f"dog/{name}"):
        get()


@pytest.mark.parametrize(
    ("picture", "name", "colour"),
    [
        (Image.new("RGB", (700, 300), (200, 100, 0)), "x.JPG", (200, 100, 0)),
        (Image.new("CMYK", (20, 20), (0, 255, 255, 0)), "x.jpeg", (255, 0, 0)),
        (Image.new("RGB", (9, 9), (0, 0, 255)).convert("P"), "x.gif", (0, 0, 255)),
        (Image.new("RGBA", (9, 9), (0, 0, 0, 0)), "x.png", (255, 255, 255)),
        (Image.new("LA", (9, 9), (0, 128)), "x.png", (127, 127, 127)),
        (Image.new("1", (3, 3), 1), "x.bmp", (255, 255, 255)),
        (Image.new("I;16", (9, 9), 100 * 257), "x.png", (100, 100, 100)),
        (Image.new("I;16B", (9, 9), 2048), "x.tif", (128, 128, 128)),
        (Image.new("F", (9, 9), 0.2), "x.tiff", (51, 51, 51)),
        (Image.new("RGB", (9, 9), (90, 90, 90)), "x.webp", (90, 90, 90)),
    ],
)
def test_modes_and_sizes(get, fill, tmp_path, picture, name, colour):
    fill("pets/cat", mode="RGB")
    (tmp_path / "pets/odd").mkdir()
    picture.save(tmp_path / "pets/odd" / name)
    data = get()
    side = min(64, max(8, *picture.size))
    assert data.shape == (3, side, side)
    assert np.abs(data.train.inputs[-1].astype(int) - np.reshape(colour, (3, 1, 1))).max() <= 2


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif"])
def test_exif_rotation(get, fill, tmp_path, name):
    fill("pets/cat", size=(16, 32))
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "pets/odd").mkdir()
    Image.fromarray(np.rot90(upright)).save(tmp_path / "pets/odd" / name, exif=exif)
    assert np.abs(get().train.inputs[-1, 0].astype(int) - upright).max() <= 2


def test_a_changed_folder_is_read_again(get, fill, tmp_path):
    fill("pets/cat", "pets/dog")
    assert get().classes == ("cat", "dog")
    (tmp_path / "pets/dog").rename(tmp_path / "pets/wolf")
    assert get().classes == ("cat", "wolf")
    assert get(size=12, channels=3).shape == (3, 12, 12)


@pytest.mark.parametrize(("module", "limit"), [(records, "MAX_BYTES"), (pictures, "MAX_PICTURE_PIXELS")])
def test_limits_apply_before_decoding(get, fill, monkeypatch, module, limit):
    fill("pets/cat", "pets/dog")
    monkeypatch.setattr(module, limit, 50)
    monkeypatch.setattr(pictures, "fitted", None)
    with pytest.raises(InputError, match="the limit"):
        get()


@pytest.mark.parametrize("name", ["data/{}-{:05}-of-{:05}.parquet", "default/{}/{}.parquet"])
@pytest.mark.parametrize("columns", [("image", "label"), ("img", "fine_label"), ("scan", "species")])
def test_parquet_shards_keep_their_order_and_names(get, tmp_path, name, columns):
    def write(split, i, shades, labels):
        path = tmp_path / "pets" / name.format(split, i, 12 if split == "train" else 1)
        write_parquet(path, shades, labels, ["dog", "cat"], columns)

    for i in range(12):
        write("train", i, range(3 * i, 3 * i + 3), [0, 1, 1])
    write("test", 0, [0], [-1])
    write("validation", 0, [99], [1])
    data = get()
    assert data.classes == ("dog", "cat")
    assert data.train.inputs[:, 0, 0, 0].tolist() == list(range(36))
    assert data.train.labels.tolist() == [0, 1, 1] * 12
    assert data.test.inputs[:, 0, 0, 0].tolist() == [99]


def test_a_plain_parquet_file_behind_a_link(get, tmp_path):
    table = {"id": range(10), "Image": [png(20), png(10)] * 5, "Label": pa.array(["dog", "cat"] * 5)}
    table["Label"] = table["Label"].dictionary_encode()
    pq.write_table(pa.table(table), tmp_path / "blob")
    (tmp_path / "pets.parquet").symlink_to(tmp_path / "blob")
    data = get("pets.parquet")
    assert (data.classes, len(data.test)) == (("cat", "dog"), 2)
    assert labels_are_right(data)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"text": ["a"], "label": [0]}, "holds the encoded pictures"),
        ({"image": [png(0)], "a": [0], "b": [1]}, "holds the labels"),
        ({"image": [png(0), None], "label": [0, 1]}, "without a picture"),
        ({"image": [png(0), b"junk"], "label": [0, 1]}, "picture of sample 1"),
        ({"image": [png(0)] * 2, "label": ["a", None]}, "no label"),
        ({"image": [png(0)] * 2, "label": [[0, 3], [1]]}, "one class"),
    ],
)
def test_bad_parquet_files(get, tmp_path, table, cause):
    pq.write_table(pa.table(table), tmp_path / "bad.parquet")
    with pytest.raises(InputError, match=cause):
        get("bad.parquet")


def test_parquet_splits_agree_by_class_name(get, tmp_path):
    write_parquet(tmp_path / "pets/train.parquet", [1, 2], [0, 1], ["cat", "dog"])
    write_parquet(tmp_path / "pets/test.parquet", [2, 1], [0, 1], ["dog", "cat"])
    assert get().test.labels.tolist() == [1, 0]


def test_real_cifar10_parquet(get, shared):
    data = get(shared / "data/cifar10/test-00000-of-00001.parquet", classes=["cat", "dog"])
    assert (len(data.train), len(data.test), data.shape) == (1600, 400, (3, 32, 32))


def test_peers_with_different_class_folders_agree_by_name(each, fill):
    fill("a/dog", "a/emu")
    fill("b/Cat", "b/DOG", size=(12, 10), mode="RGB")
    fill("c/emu", count=1)
    peers = each("a", "b", "c")
    assert {(data.classes, data.shape) for data in peers} == {(("Cat", "dog", "emu"), (3, 12, 12))}
    assert [sorted(set(data.train.labels)) for data in peers] == [[1, 2], [0, 1], [2]]
    assert all(map(labels_are_right, peers))


def test_a_peer_alone_uses_exactly_the_given_classes(each, fill):
    fill("a/Dog", "a/emu")
    (some,), (none,) = each("a", classes=["dog", "cat"]), each("a", classes=["cat", "train"])
    assert (some.classes, some.train.labels.tolist()) == (("dog", "cat"), [0] * 4)
    assert (none.classes, none.train.inputs.shape) == (("cat", "train"), (0, 1, 8, 8))
    with pytest.raises(InputError, match="by name"):
        each("a", classes=["0", "1"])


def test_a_common_test_folder_leaves_peers_all_their_samples(each, fill):
    fill("a/dog", "b/emu", "exam/cat", "exam/dog", "exam/emu")
    peers = each("a", "b", test="exam")
    assert [(len(data.train), len(data.test)) for data in peers] == [(5, 15), (5, 15)]
    assert all(map(labels_are_right, peers))
