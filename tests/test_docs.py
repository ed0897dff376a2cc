"""The manual's commands run as written, and its links and settings exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from running import summary

from protocol.config.settings import Settings
from protocol.record.events import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True)


def test_the_readmes_main_job_keeps_what_three_leavers_knew(tmp_path, cold_hosts):
    """The command's set-up half is what CI itself runs."""
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    shell(re.search(r"\.venv/bin/(launcher start .*)", blocks("README.md", "sh")[0])[1], tmp_path)
    (out,) = (tmp_path / "runs").iterdir()
    result = summary(out)
    assert min(result["accuracy"]["mean"], result["departed_accuracy"]["mean"]) > 90
    assert [peer["round"] for peer in result["peers"] if peer["state"] == "left"] == [6, 11, 22]
    assert len({path.read_text() for path in out.glob("peers/*/pid")}) == 16


def test_the_first_experiment(tmp_path):
    script = "\n".join(blocks("docs/first-experiment.md", "sh"))
    assert "--rounds 100" in script  # of the first run, whose figures nothing here reads
    shell(script.replace("--rounds 100", "--rounds 15"), tmp_path)
    runs = [summary(path.parent) for path in tmp_path.glob("runs/grid/*/summary.json")]
    departed = {run["method"]: run["departed_accuracy"]["mean"] for run in runs}
    assert departed["relay"] > departed["dpsgd"] + 30
    assert all((tmp_path / made).exists() for made in ("report.html", "table.csv", "model/model.pt2"))


def follow(page, folder, changes=()):
    """Save each file that the page says to save, and run its commands. `changes` are to those files."""
    text = (ROOT / page).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    for name, content in re.findall(r"Save this as `(.*?)`:\n\n```\w+\n(.*?)^```", text, re.M | re.S):
        (folder / name).write_text(content)
    shell("\n".join(blocks(page, "sh")), folder)


def test_writing_a_method(tmp_path):
    """In fewer rounds, and with the peers of the first experiment, whose sets are in the cache."""
    follow("docs/own-method.md", tmp_path, [("nodes = 6\nrounds = 80", "nodes = 8\nrounds = 12")])
    runs = [summary(path.parent) for path in tmp_path.glob("runs/versus/*/summary.json")]
    assert sorted(run["method"] for run in runs) == ["mine.py:TrimmedMean"] * 2 + ["relay"]
    page = (tmp_path / "versus.html").read_text()
    assert all(text in page for text in ("method.trim=0", "method.disagreement", "Method disagreement"))


def test_writing_a_task(tmp_path):
    follow("docs/own-task.md", tmp_path)
    assert summary(tmp_path / "runs/waves")["metrics"]["r2"]["mean"] > 0.9


def test_writing_a_codec(tmp_path):
    follow("docs/codecs.md", tmp_path)
    result = summary(tmp_path / "runs/signs")
    assert result["accuracy"]["mean"] > 85


def test_the_python_example(tmp_path):
    (example,) = blocks("docs/python.md", "python")
    printed = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, check=True)
    assert float(printed.stdout.split()[0]) > 50 and b"qg-momentum" in printed.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_and_event_is_documented():
    settings = Settings().model_dump()
    keys = [f"{name}.{key}" for name, keys in settings.items() if isinstance(keys, dict) for key in keys]
    assert [key for key in keys if f"`{key}`" not in (ROOT / "docs/configuration.md").read_text()] == []
    assert [event for event in KINDS if f"`{event}`" not in (ROOT / "docs/formats.md").read_text()] == []
