"""Data as it is published: label tables, shards, unlabelled rows, and what must not pass in silence."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sample_arrays import X, Y
from sample_pictures import SHADES, labels_are_right, png, write_parquet

from peer.data.cache import cache_folder, writable_cache
from protocol.errors import InputError

ROWS = [(f"IMG_{i:03}", ("cat", "dog")[i % 2]) for i in range(10)]


@pytest.fixture
def put(tmp_path):
    def write(name, content):
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(SHADES[content]) if content in SHADES else content.encode())

    return write


@pytest.fixture
def parts(put):
    for i, (name, kind) in enumerate(ROWS):
        put(f"scans_part_{1 + i // 5}/{name}.png", kind)


def table(header, row):
    return header + "".join(row.format(*r, i=i, cat=1 - i % 2, dog=i % 2) for i, r in enumerate(ROWS))


@pytest.mark.parametrize(
    ("name", "header", "row", "label"),
    [
        ("meta.csv", "lesion,image,dx,age\n", "L{i},{0},{1},40\n", "DX"),
        ("meta.csv", "\ufeffPets, 2024\r\n\r\nfile;age;Label\r\n", "{0}.PNG;1,5; {1}\r\n", None),
        ("meta.csv", ",file,kind\n", '{i},"C:\\scans\\{0}.png",{1}\n', None),
        ("meta.csv", "id,cat,dog\n", "{0},{cat}.0,{dog}.0\n", None),
        ("list.txt", "", "{0}.png {1}\n", None),
        ("list.tsv", "", "{0}.png\t{1}\t{i}\n", "2"),
        ("metadata.jsonl", "", '{{"file_name": "{0}.png", "label": "{1}"}}\n', None),
    ],
)
def test_a_table_labels_download_parts(get, put, parts, name, header, row, label):
    put(name, table(header, row))
    data = get(label=label)
    assert (data.classes, len(data.train), len(data.test), data.warnings) == (("cat", "dog"), 8, 2, ())
    assert labels_are_right(data)


def test_a_parquet_table_beside_one_folder(get, put, tmp_path):
    for name, kind in ROWS:
        put(f"images/{name}.png", kind)
    pq.write_table(pa.table([*zip(*ROWS, strict=True)], ["file", "kind"]), tmp_path / "pets/meta.parquet")
    assert get().classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("text", "label", "cause"),
    [
        (table("image,dx,age\n", "{0},{1},{i}\n"), None, "meta.csv has dx, age.*--label"),
        (table("image,dx\n", "{0},{1}\n"), "kind", "no column 'kind'"),
        (table("image,dx\nIMG_001,emu\n", "{0},{1}\n"), None, "IMG_001 is 'emu'.*'dog'"),
        (
            table("image,dx\n", "other{i},{1}\n"),
            None,
            "no UTF-8 table that names the pictures is in meta.csv",
        ),
    ],
)
def test_unclear_tables(get, put, parts, text, label, cause):
    put("meta.csv", text)
    with pytest.raises(InputError, match=cause):
        get(label=label)


def test_rows_without_a_picture_and_pictures_without_a_label_are_named(get, put, parts):
    put("meta.csv", table("image,dx\nIMG_099,cat\n", "{0},{1}\n").replace("IMG_003,dog", "IMG_003,"))
    for data in (get(), get()):  # the second comes from the cache
        assert "IMG_099" in dict(data.warnings)["missing_files"]
        assert "IMG_003.png" in dict(data.warnings)["unlabelled"]
        assert len(data.train) + len(data.test) == 9


@pytest.mark.parametrize(
    ("row", "right", "slip"), [("{0},{1}\n", "cat", "cat."), ("{0},{dog}\n", "0", "#div/0!")]
)
def test_a_label_that_may_be_a_slip_is_named(get, put, parts, row, right, slip):
    put("meta.csv", table("image,dx\n", row).replace(f"IMG_000,{right}", f"IMG_000,{slip}"))
    assert repr(slip) in dict(get().warnings)["doubtful_classes"]


def test_a_competition_whose_splits_reuse_numbers(get, put):
    for i, (_, kind) in enumerate(ROWS):
        put(f"train/{i}.png", kind)
        put(f"test/{i}.png", "emu")
    put("trainLabels.csv", table("id,label\n", "{i},{1}\n"))
    put("sampleSubmission.csv", table("id,label\n", "{i},cat\n"))
    data = get()
    assert (len(data.train), len(data.test), list(dict(data.warnings))) == (8, 2, ["unlabelled"])
    assert labels_are_right(data)


def test_a_column_of_splits(get, put, parts):
    put("meta.csv", table("file,split,kind\n", "{0},train,{1}\n").replace("0,train", "0,test"))
    assert (len(get().train), get().test.labels.tolist()) == (9, [0])


def test_a_table_labels_the_validation_split_of_class_folders(get, put, fill):
    fill("pets/train/cat/images", "pets/train/dog/images", "pets/test/images")
    put("train/cat/cat_boxes.txt", "0.png\t0\t0\t9\t9\n")
    for name, kind in ROWS:
        put(f"val/images/{name}.png", kind)
    put("val/val_annotations.txt", table("", "{0}.png\t{1}\t0\t0\t9\t9\n"))
    data = get()
    assert (data.classes, len(data.train), len(data.test)) == (("cat", "dog"), 10, 10)
    assert labels_are_right(data)


def test_class_folders_win_over_a_table_unless_a_column_is_named(get, put):
    for i, (name, kind) in enumerate(ROWS):
        put(f"{('east', 'west')[i // 5]}/{name}.png", kind)
    put("meta.csv", table("file,kind\n", "{0},{1}\n"))
    assert get().classes == ("east", "west")
    assert "meta.csv" in dict(get().warnings)["doubtful_classes"]
    assert get(label="kind").classes == ("cat", "dog")


def test_parts_can_be_declared_classes(get, parts):
    assert get(label="folders").classes == ("scans_part_1", "scans_part_2")


@pytest.mark.parametrize(
    ("folders", "kind", "named"),
    [
        (["cat", "dog", ""], "unlabelled", "0.png"),
        (["train/cat", "train/dog", "test/cat", "test/dog", "extra/cat"], "unlabelled", "extra/cat"),
        (["train/cat", "train/dog", "test/cat", "test/emu"], "untrained_classes", "emu"),
        (["train/cat", "train/dog", "test/cat"], "unscored_classes", "dog"),
        (["east/cat", "east/dog", "west/cat", "west/dog"], "doubtful_classes", "cat, dog"),
        (["cat", "dog", "test"], "doubtful_classes", "test"),
    ],
)
def test_warnings_about_folders(get, fill, folders, kind, named):
    fill(*(f"pets/{folder}" for folder in folders))
    assert named in dict(get().warnings)[kind]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["-00000-of-00004", "-00001-of-00004"], "train-00002-of-00004.parquet is missing"),
        (["-00000-of-00001", "-00000-of-00002", "-00001-of-00002"], "00000-of-00001.*stale"),
        (["-00000-of-00001-ab", "-00000-of-00001-cd"], "00001-ab.*stale"),
        (["", "-00000-of-00001"], "train.parquet.*stale"),
    ],
)
def test_missing_and_stale_shards(get, tmp_path, names, cause):
    for name in names:
        write_parquet(tmp_path / f"pets/train{name}.parquet", [10, 20] * 2, [0, 1] * 2)
    with pytest.raises(InputError, match=cause):
        get()


def test_shards_that_are_doubtful(get, tmp_path):
    for name in ("pets/0", "pets/2", "one-1-of-2"):
        write_parquet(tmp_path / f"{name}.parquet", [10, 20] * 2, [0, 1] * 2)
    assert "numbered 1" in dict(get().warnings)["missing_files"]
    assert "one of 2 shards" in dict(get("one-1-of-2.parquet").warnings)["missing_files"]


@pytest.mark.parametrize(
    ("labels", "names", "chosen", "classes"),
    [
        (Y - 1, None, (), ("0", "1")),
        (Y - 1, ["cat", "dog"], (), ("cat", "dog")),
        (Y - 1, None, ("-1", "0", "1"), ("-1", "0", "1")),
        (np.where(Y, 1, -1), None, (), ("1", "-1")),
        (Y - 2, None, (), ("0", "-1", "-2")),
    ],
)
def test_minus_one(get, tmp_path, labels, names, chosen, classes):
    np.savez(tmp_path / "a.npz", x=X, y=labels, **({"classes": names} if names else {}))
    data, dropped = get("a.npz", classes=chosen), 0 if "-1" in classes else 10
    assert (data.classes, len(data.train) + len(data.test)) == (classes, 30 - dropped)
    assert ("10 samples" in json.dumps(data.warnings)) == bool(dropped)


def test_npz_files_agree_by_class_name_and_withheld_labels_are_not_scored(get, tmp_path):
    (folder := tmp_path / "pets").mkdir()
    np.savez(folder / "train.npz", x=X, y=Y, classes=["a", "b", "c"])
    np.savez(folder / "test.npz", x=X, y=Y * 0 - 1)
    np.savez(folder / "val.npz", x=X[:2], y=[0, 1], classes=["c", "a"])
    assert get().test.labels.tolist() == [2, 0]
    assert "test.npz" in dict(get().warnings)["unlabelled"]


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "cache"))
    assert writable_cache("sets") == tmp_path / "cache/sets"
    (tmp_path / "file").touch()
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "file/cache"))
    assert (cache_folder(), writable_cache()) == (tmp_path / "file/cache", None)
