"""Tables and text as data sets: labels, features, sites, summaries and prediction."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression, Ridge

from peer.data import tables
from protocol.config.settings import Data
from protocol.errors import InputError


def write(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return str(path)


def patients(seed=0, rows=100, **more):
    rng = np.random.default_rng(seed)
    return {
        "weight": rng.normal(70 + seed, 10, rows).round(2).tolist(),
        "city": rng.choice(["Delft", "Den Haag"], rows).tolist(),
        "sick": ["no", "yes"] * (rows // 2),
    } | more


@pytest.fixture
def load(tmp_path):
    def load(columns, **settings):
        return tables.load(Data(source=write(tmp_path / "t.csv", columns), **{"label": "sick"} | settings))

    return load


def features(dataset):
    return {feature["name"]: feature for feature in dataset.preprocessing["features"]}


def warned(dataset, kind):
    return " ".join(text for found, text in dataset.warnings if found == kind)


def test_inputs_are_standardized_one_hot_and_flagged(load):
    data = load(patients(age=["?", 30, 40, 55] * 25))
    age, flag, delft, haag, weight = data.train.inputs.T
    assert (data.train.inputs.dtype, data.train.labels.dtype) == (np.float32, np.int64)
    assert (data.classes, data.warnings, data.groups) == (("no", "yes"), (), None)
    assert np.bincount(data.test.labels).tolist() == [10, 10]
    assert (weight.mean(), weight.std()) == pytest.approx((0, 1), abs=1e-5)
    assert (delft + haag == 1).all() and ((age == 0) == (flag == 1)).all() and flag.any()
    assert json.loads(json.dumps(data.preprocessing)) == data.preprocessing


@pytest.mark.parametrize(
    ("labels", "settings", "classes", "guessed"),
    [
        (["Yes", "no ", "yes", "NO."], {}, ("NO", "Yes"), False),
        ([0, "1.0", 1, "0.0"], {}, ("0", "1"), False),
        (["+", "-", "none", "+"], {}, ("+", "-", "none"), False),
        ([1, 2, 10, 2], {}, ("1", "2", "10"), True),
        ([1, 2, 10, 2], {"label_kind": "number"}, (), False),
        ([0.5, 2, 10, 2], {}, (), False),
        ([0.5, 2, 10, 2], {"label_kind": "classes"}, ("0.5", "2", "10"), False),
        (list(range(50)), {}, (), True),
        (["a", "b", "c", "d"], {"classes": ["D", "0"]}, ("d", "a"), False),
    ],
)
def test_the_label_is_classes_or_a_number(load, labels, settings, classes, guessed):
    data = load(patients(sick=labels * (100 // len(labels))), **settings)
    assert (data.classes, bool(warned(data, "label-kind-guessed"))) == (classes, guessed)
    assert set(data.train.labels) == set(range(len(classes))) if classes else len(data.test) == 20


def test_a_number_keeps_its_units_and_missing_labels_are_dropped(load):
    data = load(patients(sick=["", "NA", *np.arange(98) + 1000.5]))
    labels = data.train.labels
    assert (labels.dtype, len(labels) + len(data.test), labels.min() > 1000) == (np.float32, 98, True)
    assert [data.preprocessing[f"label_{n}"] for n in ("mean", "std")] == pytest.approx(
        [labels.mean(), labels.std()]
    )
    assert "2 rows, from row 2" in warned(data, "rows-left-out")


LEFT_OUT = {
    "PatientId": [7, 8, 9, 9] * 25,
    "": list(range(100)),
    "visit": np.random.default_rng(0).permutation(100).tolist(),
    "phone": np.random.default_rng(0).integers(10**8, 10**9, 100).tolist(),
    "name": [f"person {i}" for i in range(100)],
    "seen": ["01/02/2024", "03/04/2024"] * 50,
    "constant": [0.1] * 100,
    "nothing": ["?"] * 100,
}


def test_what_is_no_feature_is_named(load):
    data = load(LEFT_OUT | patients(), ignore=["Weight"])
    assert list(features(data)) == ["city"]
    assert all(
        repr(name or "Unnamed: 1") in warned(data, "column-left-out") for name in [*LEFT_OUT, "weight"]
    )


def test_settings_force_columns_in(load):
    data = load(LEFT_OUT | patients(), keep=["visit", "constant"], categorical=["patientid"])
    assert list(features(data)) == ["city", "constant", "PatientId", "visit", "weight"]
    assert features(data)["PatientId"]["categories"] == ["7", "8", "9"]


def test_grades_dates_and_own_missing_values(load):
    more = {"kids": [0, 1, 2, "3+"] * 25, "born": ["1970-01-02", "1970-01-04"] * 50, "dose": [-999, 1] * 50}
    data = load(patients(**more), missing=["-999"])
    assert features(data)["kids"]["categories"] == ["0", "1", "2", "3+"] and "kids" in warned(
        data, "kind-guessed"
    )
    assert [features(data)[name]["mean"] for name in ("born", "dose")] == [2, 1]


def test_many_categories_are_bounded(load):
    data = load(patients(rows=2000, city=[f"city {i // 20}" for i in range(2000)]))
    assert data.shape == (64 + 1 + 1,) and (data.train.inputs[:, :65].sum(axis=1) == 1).all()
    assert "city" in warned(data, "unknown-category")


def test_a_partitions_column_gives_groups_and_no_feature(load, tmp_path):
    columns = patients(city=["Delft", "Gouda", "delft ", "GOUDA"] * 25)
    data = load(columns, partition="column:City")
    assert list(features(data)) == ["weight"]
    assert data.groups.tolist() == [["Delft", "Gouda"][label] for label in data.train.labels]
    same = tables.load(Data(source=str(tmp_path / "t.csv"), label="sick"), group_by="city")
    assert same.groups.tolist() == data.groups.tolist()


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({}, {"label": "ill"}, "no column 'ill'; its columns are weight, city, sick"),
        ({}, {"label": None}, "say with --label"),
        ({}, {"ignore": ["wieght"]}, "data.ignore names 'wieght'"),
        ({}, {"keep": ["sick"]}, "is the label"),
        ({}, {"ignore": ["weight", "city"]}, "no column is left"),
        ({}, {"classes": ["maybe", "no"]}, "no class 'maybe'"),
        ({}, {"label_kind": "number"}, "row 2, column 'sick'"),
        ({}, {"text": "sick"}, "both the text and the label"),
        ({"note": [""] * 100}, {"text": "note"}, "has no text"),
        ({"sick": ["no"] * 100}, {}, "two or more"),
        ({"sick": [""] * 100}, {}, "no values"),
        ({"sick": [1.5] * 100}, {}, "must vary"),
        ({"city": ["Delft", ""] * 50}, {"partition": "column:city"}, "names no group"),
    ],
)
def test_refusals(load, columns, settings, message):
    with pytest.raises(InputError, match=message):
        load(patients(**columns), **settings)


def test_sites_agree_as_pooled_rows_would(tmp_path):
    write(tmp_path / "a.csv", patients(extra=[1, 2] * 50))
    other = {f" {name.upper()}": [str(v).upper() for v in values] for name, values in patients(9, 50).items()}
    write(tmp_path / "b.csv", dict(reversed(other.items())))
    data = tables.load(Data(source=str(tmp_path), label="sick"))
    assert data.groups.tolist() == ["a"] * 80 + ["b"] * 40
    assert (data.classes, data.shape) == (("no", "yes"), (3,))
    assert (data.train.inputs[:, 2].mean(), data.train.inputs[:, 2].std()) == pytest.approx((0, 1), abs=1e-5)
    assert "the site b lacks them" in warned(data, "column-left-out")
    kept = tables.load(Data(source=str(tmp_path), label="sick", keep=["extra"]))
    assert (kept.train.inputs[:, 3] == (kept.groups == "b")).all()


def test_sites_that_disagree_on_a_kind_are_refused(tmp_path):
    write(tmp_path / "a.csv", patients())
    write(tmp_path / "b.csv", patients(city=[1, 2] * 50))
    with pytest.raises(InputError, match="'city' holds a number at b and a category at a"):
        tables.load(Data(source=str(tmp_path), label="sick"))


def test_test_rows_decide_nothing(tmp_path):
    write(tmp_path / "train.csv", patients())
    write(tmp_path / "val.csv", patients(1, 30))
    data = Data(source=str(tmp_path), label="sick")
    before = tables.load(data)
    write(tmp_path / "test.csv", patients(50, 40, city=["Rome"] * 40, sick=["no", "maybe"] * 20))
    after = tables.load(data)
    assert (len(before.train), len(before.test), len(after.test), after.groups) == (100, 30, 20, None)
    assert after.preprocessing == before.preprocessing
    assert warned(after, "unknown-category") and warned(after, "unknown-class")
    write(tmp_path / "test.csv", {"weight": [1], "city": ["Delft"]})
    unlabelled = tables.load(data)
    assert len(unlabelled.test) == 30 and "test.csv" in warned(unlabelled, "file-left-out")


@pytest.mark.parametrize("pattern", ["train/{}.csv", "{}/train.csv", "{}_train.csv"])
def test_sites_within_splits(tmp_path, pattern):
    for name in (pattern.format("a"), pattern.format("b"), "test.csv"):
        write(tmp_path / name, patients())
    assert tables.load(Data(source=str(tmp_path), label="sick")).groups.tolist() == ["a"] * 100 + ["b"] * 100


@pytest.mark.parametrize("label", ["sick", "weight"])
@pytest.mark.parametrize("common_test", [False, True])
def test_summaries_alone_give_the_same_encoding(tmp_path, label, common_test):
    sources = [write(tmp_path / f"{seed}.csv", patients(seed)) for seed in range(3)]
    data = Data(label=label, test=write(tmp_path / "exam.csv", patients(7, 30)) if common_test else None)
    together = tables.load_each(data, sources)
    for source in sources:
        assert tables.write_summary(data, source, tmp_path / f"{source}.json") == ()
    data = data.model_copy(update={"summaries": tuple(f"{source}.json" for source in sources)})
    blank = tables.blank(data)
    assert (len(blank.train), blank.shape, blank.classes) == (0, together[0].shape, together[0].classes)
    assert blank.preprocessing == together[0].preprocessing
    for alone in (
        *tables.load_each(data, sources[1:2]),
        *tables.load_each(data, sources[1:2], blank.preprocessing),
    ):
        np.testing.assert_array_equal(alone.train.inputs, together[1].train.inputs)
        assert (len(alone.train), len(alone.test)) == ((100, 30) if common_test else (80, 20))


def test_a_summary_shows_no_single_row(tmp_path):
    columns = patients(
        name=[f"person {i}" for i in range(100)], dose=[4321.5, *[""] * 99], id=range(7700, 7800)
    )
    columns["city"][:2], columns["sick"][0], columns["weight"][0] = ["Tiny"] * 2, "leprosy", 234.5
    columns["debt"] = [876_500, *[0] * 99]
    source, out = write(tmp_path / "a.csv", columns), tmp_path / "a.json"
    warnings = tables.write_summary(Data(label="sick", test=source), source, out)
    written = out.read_text().lower() + str(warnings)
    assert [s for s in ("person", "4321", "tiny", "leprosy", "234.5", "7749", "8765") if s in written] == []
    assert "delft" in written and [kind for kind, _ in warnings] == ["unknown-class"]


def test_a_peer_may_lack_the_chosen_classes(tmp_path):
    sources = [
        write(tmp_path / "a.csv", patients()),
        write(tmp_path / "b.csv", patients(sick=["unsure"] * 100)),
    ]
    both = tables.load_each(Data(label="sick", classes=["Yes", "No"]), sources)
    assert [(data.classes, data.train.inputs.shape) for data in both] == [
        (("Yes", "No"), (n, 3)) for n in (80, 0)
    ]
    with pytest.raises(InputError, match="is for the label 'sick'"):
        tables.load_each(Data(label="city"), sources, both[0].preprocessing)


def test_bad_summaries_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"data\.summaries"):
        tables.blank(Data())
    source = write(tmp_path / "a.csv", patients())
    with pytest.raises(InputError, match="not a site's summary"):
        tables.blank(Data(summaries=[source]))
    tables.write_summary(Data(label="sick"), source, tmp_path / "a.json")
    with pytest.raises(InputError, match="'sick', and not 'city'"):
        tables.blank(Data(label="city", summaries=[str(tmp_path / "a.json")]))


def test_prediction_reuses_the_encoding(load, tmp_path):
    stored = load(patients()).preprocessing
    weight, warnings = stored["features"][1], []
    new = write(
        tmp_path / "new.csv", {"Weight": [weight["mean"] + weight["std"], ""], "CITY": ["delft", "Rome"]}
    )
    names, inputs = tables.read_inputs([new], stored, lambda kind, text: warnings.append(kind))
    assert names == [f"{new}:2", f"{new}:3"]
    np.testing.assert_allclose(inputs, [[1, 0, 1], [0, 0, 0]])
    assert warnings == ["unknown-category", "missing-values"]
    with pytest.warns(UserWarning):
        tables.read_inputs([new], stored)
    with pytest.raises(InputError, match="no column 'city'"):
        tables.read_inputs([write(tmp_path / "new.csv", {"weight": [1]})], stored)


def test_accents_are_composed(load):
    columns = patients(city=["Caf\xe9\xa0X", "Cafe\u0301 X", "Delft", "Delft"] * 25)
    assert features(load(columns))["city"]["categories"] == ["caf\xe9 x", "delft"]
    assert set(load(columns, text="city").train.inputs) == {"Caf\xe9 X", "Delft"}


def test_a_text_column(load, tmp_path):
    texts = ["NA", 'she said "no",\nand left', *(f"text {i}" for i in range(98))]
    data = load(patients(note=texts), text="note", partition="column:city")
    assert sorted([*data.train.inputs, *data.test.inputs]) == sorted(texts)
    assert (data.train.inputs.dtype, len(data.groups), data.warnings) == (object, 80, ())
    (tmp_path / "one.txt").write_text("hello\n")
    paths = [tmp_path / "one.txt", write(tmp_path / "new.csv", {"note": ["a, b", "c"]})]
    assert tables.read_inputs(paths, data.preprocessing)[1].tolist() == ["hello", "a, b", "c"]


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [(["1", "30"], (16, 4)), (["x/1", "x/30/old"], (16, 4)), (["train/1", "train/30", "test/30"], (20, 10))],
)
def test_class_folders_of_text(tmp_path, folders, sizes):
    (tmp_path / "README.txt").write_text("About")
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
        for i in range(10):
            (tmp_path / folder / f"{i}.txt").write_text(f"{folder} {i}")
    data = tables.load(Data(source=str(tmp_path)))
    assert tables.holds_tables(str(tmp_path))
    assert (data.classes, (len(data.train), len(data.test))) == (("1", "30"), sizes)
    assert ["30" in text for text in data.train.inputs] == data.train.labels.astype(bool).tolist()
    again = tables.load(Data(source=str(tmp_path)), data.preprocessing)
    assert again.train.inputs.tolist() == data.train.inputs.tolist()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a.CSV", "b.tsv", "plot.png"], True),
        (["labels.csv", "1.jpg", "2.jpg"], False),
        (["train.csv", "test.csv", "cat/1.jpg", "dog/1.jpg"], False),
        (["cat/1.jpg", "cat/1.txt"], False),
        (["about.csv", "train.npz"], False),
        (["README.txt"], False),
    ],
)
def test_tables_are_told_from_pictures(tmp_path, files, expected):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert tables.holds_tables(str(tmp_path)) == expected


@pytest.mark.parametrize(("cell", "expected"), [(1.5, True), (b"x", False), ({"bytes": b"x"}, False)])
def test_parquet_with_pictures_is_no_table(tmp_path, cell, expected):
    pq.write_table(pa.table({"x": [cell], "label": [0]}), tmp_path / "t.parquet")
    assert [tables.holds_tables(str(p)) for p in (tmp_path, tmp_path / "t.parquet")] == [expected] * 2
    assert not tables.holds_tables("digits") and not tables.holds_tables("mydata.py:pets")


def test_ridge_learns_a_number(load):
    raw = load_diabetes(scaled=False)
    data = load(dict(zip(raw.feature_names, raw.data.T, strict=True)) | {"target": raw.target}, label=None)
    assert data.shape == (10,) and warned(data, "label-guessed")
    assert Ridge().fit(data.train.inputs, data.train.labels).score(data.test.inputs, data.test.labels) > 0.3


def test_heart(shared):
    data = tables.load(Data(source=str(shared / "data/heart"), label="disease"))
    assert (len(data.train), len(data.test), len(set(data.groups)), data.warnings) == (735, 185, 4, ())
    model = LogisticRegression().fit(data.train.inputs, data.train.labels)
    assert model.score(data.test.inputs, data.test.labels) == pytest.approx(0.817, abs=0.02)


def test_clinc150(shared):
    settings = Data(
        source=str(shared / "data/clinc150"), label="intent", text="text", partition="column:domain"
    )
    data = tables.load(settings)
    assert (len(data.train), len(data.test), len(data.classes), len(set(data.groups))) == (
        15000,
        4500,
        150,
        10,
    )
