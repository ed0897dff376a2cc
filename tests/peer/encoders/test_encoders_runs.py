"""Real runs on text."""

import csv
import shutil
import socket
import subprocess

import numpy as np
import pytest
from running import COMMAND, launcher, same_models, start, states, summary, weights
from sample_encoders import TOPICS

from launcher import api
from launcher.plan import planning, request
from peer.data.tables import write_summary
from peer.learning import hub
from peer.tasks.registry import make_task
from protocol.config.settings import Data
from protocol.errors import InputError

DESKS = ["--text", "text", "--partition", "column:desk", "--topology", "ring", "--eval-every", 0]
LORA = ["--set", "model.lora=2", "--device", "cpu"]


def test_a_number_is_learnt_from_text_and_predicted_by_the_run_and_its_export(tmp_path, texts, bert):
    options = ["--dataset", texts, "--model", bert, "--label", "share", "--method", "moments"]
    result = start(out := tmp_path / "run", *DESKS, *options, churn={"1": 0})
    assert result["metrics"]["r2"]["mean"] > 0.8 and not result["warnings"]
    assert {name: array.shape for name, array in weights(out, 0).items()} == {"weight": (1, 32), "bias": (1,)}
    launcher("export", out, "--out", tmp_path / "export")
    with open(texts) as file:
        shares = np.array([float(row["share"]) for row in csv.DictReader(file)])
    by_run, by_export = (
        np.array([row["prediction"] for row in api.predict(path, texts)])
        for path in (out, tmp_path / "export")
    )
    assert np.abs(by_run - shares).mean() < 0.3 * shares.std() and np.abs(by_run - by_export).max() < 0.5


def test_lora_keeps_a_leavers_class_and_resumes_exactly(tmp_path, texts, bert):
    options = ["--dataset", texts, "--model", bert, "--label", "topic", "--rounds", 60, *LORA]
    result = start(out := tmp_path / "run", *DESKS, *options, churn={"1": 2})
    assert min(result["accuracy"]["mean"], result["departed_accuracy"]["mean"]) > 85
    assert not result["warnings"] and (out / "initial.safetensors").stat().st_size < 16_000
    again = shutil.copytree(out, tmp_path / "again")
    for peer in ("0", "2", "3"):  # as if they had died just before the end
        log = again / "peers" / peer / "events.jsonl"
        log.write_text(log.read_text().partition('{"event":"evaluating"')[0])
        (again / "peers" / peer / "model.safetensors").unlink()
    (again / "summary.json").unlink()
    launcher("resume", again)
    assert same_models(out, again, (0, 2, 3))


def test_members_with_their_own_texts_get_the_encoder_in_their_bundle(tmp_path, texts, bert):
    heading, *rows = texts.read_text().splitlines()
    listing = "name,host\n"
    for name, own in (("north", rows[:120]), ("south", rows[120:])):
        (table := tmp_path / f"{name}.csv").write_text("\n".join([heading, *own]))
        write_summary(Data(label="topic", text="text"), str(table), table.with_suffix(".json"))
        with socket.create_server(("127.0.0.1", 0)) as holder:
            listing += f"{name},localhost:{holder.getsockname()[1]}\n"
    (tmp_path / "members.csv").write_text(listing)
    shutil.copytree(bert, tmp_path / "encoder")
    options = ["--text", "text", "--label", "topic", "--model", "./encoder", "--topology", "full", *LORA]
    options += [
        "--rounds",
        60,
        "--eval-every",
        0,
        "--epsilon=none",
        "--set",
        "data.summaries=north.json,south.json",
    ]
    launcher("hosts", "--hosts", "members.csv", "--private", "--out", "out", *options, cwd=tmp_path)
    shutil.rmtree(tmp_path / "encoder")
    homes = [tmp_path / "out/machines" / name for name in ("north", "south")]
    for home in homes:
        launcher("keys", home)
    for home, other in (homes, homes[::-1]):
        shutil.copytree(home / "public-keys", other / "public-keys", dirs_exist_ok=True)
    members = [subprocess.Popen([*COMMAND, "join", h, "--data", tmp_path / f"{h.name}.csv"]) for h in homes]
    try:
        assert [member.wait(240) for member in members] == [0, 0]
    finally:
        for member in members:
            member.terminate()
    launcher("collect", tmp_path / "out")
    assert states(run := tmp_path / "out/run") == ["finished"] * 2
    assert summary(run)["classes"] == list(TOPICS) and summary(run)["accuracy"]["mean"] > 85


def test_the_default_encoder_knows_what_words_mean(tmp_path):
    spec = planning.plan(request.gather(text="text")).spec
    try:
        hub.locate(spec.model.name)
    except InputError:
        pytest.skip("the default encoder cannot be had here")
    for name, text in {"a": "Where is my luggage?", "b": "The soup needs salt"}.items():
        for split, own in (
            ("train", text),
            ("test", {"a": "my suitcase is lost", "b": "a bland broth"}[name]),
        ):
            (tmp_path / split / name).mkdir(parents=True)
            (tmp_path / split / name / "1.txt").write_text(own)
    data = make_task(spec).load_all(str(tmp_path))
    likeness = data.train.inputs @ data.test.inputs.T
    assert data.shape == (384,) and likeness.diagonal().min() > 0.35 > np.fliplr(likeness).diagonal().max()
