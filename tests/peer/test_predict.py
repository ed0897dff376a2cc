"""`launcher predict` and `api.predict`, on real runs and their exports."""

import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from running import PLUGINS, events, launcher
from sample_pictures import picture_folders, png

from launcher import api
from protocol.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::launcher.api.RunWarning")
TINY = {"nodes": 2, "rounds": 3, "method": "dpsgd", "partition": "iid", "device": "cpu", "eval_every": 0}
TASK = """
import numpy as np
from peer import api
class Pairs(api.Task):
    def load(self, source):
        inputs = np.random.default_rng(0).normal(size=(50, 3))
        return api.Dataset(api.Samples(inputs, inputs[:, :2] * 1e-8))
    def read_inputs(self, paths, warn):
        warn("input", "read by hand")
        return ["=first", "second"], np.loadtxt(paths[0])
"""


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@settings(max_examples=3, phases=[Phase.generate])
@given(picture_folders().filter(lambda folder: len(set(folder.files)) > 1))
def test_the_test_files_get_the_accuracy_and_the_loss_that_the_run_reported(tmp_path_factory, pictures):
    root = tmp_path_factory.mktemp("pictures")
    for split in ("train", "test"):
        pictures.write(root / "data" / split)
    (root / "data/test/dark/mislabelled.png").write_bytes(png(200))
    run = api.start(dataset=str(root / "data"), model="linear", lr=1e-4, out=root / "run", **TINY)
    rows, reported = api.predict(run, root / "data/test", peer=1), events(run.path, 1, "evaluation")[-1]
    right = np.array([f"/{row['prediction']}/" in row["input"] for row in rows])
    chances = np.array([row["confidence"] for row in rows])
    assert (len(rows), 100 * right.mean()) == pytest.approx(
        (reported["samples"], reported["accuracy"]), abs=0.01
    )
    assert -np.log(np.where(right, chances, 1 - chances)).mean() == pytest.approx(reported["loss"], rel=1e-3)


def test_an_export_of_a_table_needs_neither_the_run_nor_the_model_file(tmp_path):
    random = np.random.default_rng(0)
    (tmp_path / "data").mkdir()
    for split in ("train", "test"):
        sizes, kinds = random.uniform(10, 20, 40), random.choice(["flat", "house"], 40)
        prices = 1000 * sizes + 5000 * (kinds == "house")
        lines = [f"{a:.2f},{b},{c:.2f}" for a, b, c in zip(sizes, kinds, prices, strict=True)]
        (table := tmp_path / f"data/{split}.csv").write_text("\n".join(["size,kind,price", *lines]))
    shutil.copy(PLUGINS, code := tmp_path / "net.py")
    run = api.start(
        dataset=str(table.parent), label="price", model=f"{code}:linear", out=tmp_path / "run", **TINY
    )
    rows, reported = api.predict(run, [table]), events(run.path, 0, "evaluation")[-1]["metrics"]
    numbers = [row["prediction"] for row in rows]
    assert np.abs(numbers - prices).mean() == pytest.approx(reported["mae"], rel=1e-4)
    export = api.export(run, tmp_path / "export")
    assert str(tmp_path) not in (export / "model.json").read_text()

    spec = json.loads(run.path.joinpath("run.json").read_text())
    spec["data"]["folders"] = ["private", "private"]
    run.path.joinpath("run.json").write_text(json.dumps(spec))
    for command in (["export", run.path], ["predict", run.path, table, "--out", tmp_path / "out.csv"]):
        assert "name it with --model" in launcher(*command, expect=2).stderr

    shutil.rmtree(run.path)
    code.unlink()
    launcher("predict", export, table, "--out", tmp_path / "out.csv")
    written = rows_of(tmp_path / "out.csv")
    assert [(row["input"], row["confidence"]) for row in written] == [(row["input"], "") for row in rows]
    assert [float(row["prediction"]) for row in written] == pytest.approx(numbers, rel=1e-5)
    before = table.read_text()
    assert "exists already" in launcher("predict", export, table, "--out", table, expect=2).stderr
    assert table.read_text() == before


def test_an_export_runs_a_users_task_only_when_the_user_names_it(tmp_path):
    (code := tmp_path / "pairs.py").write_text(TASK)
    (inputs := tmp_path / "inputs.txt").write_text("1 2 3\n4 5 6\n")
    export = api.export(api.start(task=f"{code}:Pairs", out=tmp_path / "run", **TINY))
    with pytest.raises(InputError, match=r"pairs\.py:Pairs: read it, then name it with --task"):
        api.predict(export, inputs)
    done = launcher("predict", export, inputs, "--task", code, "--out", tmp_path / "out.csv")
    rows = rows_of(tmp_path / "out.csv")
    assert done.stderr == "warning: read by hand\n"
    assert [(row["input"], len(json.loads(row["prediction"]))) for row in rows] == [
        ("'=first", 2),
        ("second", 2),
    ]
