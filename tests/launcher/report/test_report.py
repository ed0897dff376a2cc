"""Reports on one real sweep, and on damaged copies of its runs."""

import html
import json
import re
import shutil
import statistics
import subprocess
import sys

import numpy as np
import pytest
from running import PLUGINS, events, launcher, summary, weights
from written_runs import closeup_of, column, named, page_of, report, tidy

from launcher.report.followed import FollowedRun
from launcher.report.formats import as_latex
from launcher.report.tables import Table
from launcher.runs.reading import Run

LABEL = '=1+1 <script>alert(1)</script> $\\frac$ | *a_b* & [b]x[/b] "q"'
PEER = "$\\x$<b>"


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """`relay` with two seeds, and a `dpsgd` cell that was not run. Peer 1 leaves and peer 2 pauses."""
    folder = tmp_path_factory.mktemp("report")
    (folder / "net.csv").write_text(f"source,target\na,b\nb,c\nc,{PEER}\n{PEER},a\n")
    (folder / "grid.toml").write_text(f"""
    topology = "net.csv"
    rounds = 20
    partition = "shards:3"
    device = "cpu"
    model = "{PLUGINS}:linear"
    synthetic.iterations = 1
    churn.events = [{{ node = "b", round = 5 }}, {{ node = "c", round = 8, kind = "pause", until = 11 }}]
    [[cases]]
    label = '{LABEL}'
    grid.seed = [0, 1]
    [[cases]]
    method = "dpsgd"
    """)
    launcher("sweep", folder / "grid.toml", "--out", folder / "out", "--only", "method=relay", "--jobs", 2)
    return folder / "out"


@pytest.fixture(scope="module")
def written(sweep):
    out = sweep.parent / "new" / "report"
    files = [word for suffix in ("html", "csv", "md", "tex") for word in ("--out", f"{out}.{suffix}")]
    report(sweep, *files, "--figures", out, "--details", 1)
    return out


@pytest.fixture
def run(sweep, tmp_path):
    return shutil.copytree(next(sweep.glob("*seed-0*")), tmp_path / "run")


def node_named(run, name):
    return Run(run).spec.names.index(name)


def test_seeds_are_taken_together(sweep, written):
    rows = {(row["method"], row["metric"]): row for row in tidy(written.with_suffix(".csv"))}
    for metric in ("accuracy", "departed_accuracy", "f1", "specificity"):
        values = [summary(run)[metric]["mean"] for run in sweep.glob("relay*")]
        row = rows["relay", metric]
        expected = [2, statistics.fmean(values), statistics.stdev(values)]
        assert [float(row[key]) for key in ("runs", "mean", "std")] == pytest.approx(expected, abs=1e-5)
    assert (rows["dpsgd", "accuracy"]["status"], rows["dpsgd", "accuracy"]["mean"]) == ("not run", "")


def test_runs_named_one_by_one_are_grouped_too(sweep, tmp_path):
    runs = list(sweep.glob("relay*"))
    report(*runs, runs[0], "--out", tmp_path / "t.csv")
    assert {(row["group"], row["runs"]) for row in tidy(tmp_path / "t.csv")} == {("relay", "2")}


def test_names_stay_text(sweep, written):
    assert LABEL in report(sweep).stdout
    assert tidy(written.with_suffix(".csv"))[0]["group"] == f"'{LABEL}"
    page = written.with_suffix(".html").read_text()
    shown = page[page.index("<main>") : page.index("</main>")]
    assert "<script" not in shown and "<b>" not in shown and LABEL in html.unescape(shown)
    markdown = r'=1+1 \<script\>alert(1)\</script\> \$\\frac\$ \| \*a\_b\* \& \[b\]x\[/b\] "q"'
    assert f"| {markdown} | 2 |" in written.with_suffix(".md").read_text()
    latex = r"\$\textbackslash{}frac\$ \textbar{} {*}a\_b{*} \& {[}b]x{[}/b]"
    assert latex in written.with_suffix(".tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_and_fits_the_page(written, tmp_path, packages):
    long = Table("Long", "", ["name", "value"], [[f"[{row}] --x`", "1 ± 2"] for row in range(100)], 1)
    body = written.with_suffix(".tex").read_text() + as_latex([long], "", [])
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout
    assert b"Float too large" not in done.stdout
    assert (b"Overfull" in done.stdout) == (packages == "booktabs")


def test_figures_are_saved_in_both_kinds(written):
    pictures = sorted(written.glob("*.png"))
    assert {re.sub(r"^run-1-.*-", "", path.stem) for path in pictures} == {
        *(
            "accuracy",
            "accuracy-by-bytes",
            "accuracy-by-time",
            "departed",
            "distance",
            "recall",
            "time",
            "bytes",
        ),
        *("topology", "timeline", "classes", "synthetic"),
    }
    for path in pictures:
        assert path.read_bytes().startswith(b"\x89PNG")
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_no_two_columns_have_one_heading(sweep):
    table = page_of(sweep).contents.results[0]
    assert len(set(table.headings)) == len(table.headings)
    for heading, metric in (("test SD", "accuracy"), ("departed SD", "departed_accuracy")):
        spread = statistics.fmean(summary(run)[metric]["std"] for run in sweep.glob("relay*"))
        assert column(table, heading)[0] == f"{spread:.2f}"


def test_the_terminal_table_needs_no_matplotlib(sweep):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "launcher", "report", sweep]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "launcher.report.tables" in done.stderr and "matplotlib" not in done.stderr


def test_curves_agree_with_the_logs_and_the_models(run):
    gone = node_named(run, "b")
    stayers = [node for node in range(4) if node != gone]
    found = FollowedRun(run).course()
    assert found.departures == [5]
    assert [point.round for point in found.curves["accuracy"]] == [
        x["round"] for x in events(run, stayers[0], "evaluation")
    ]
    assert found.curves["accuracy"][-1].bytes == summary(run)["bytes"]
    scoring = max(events(run, node, "departed")[0]["seconds"] for node in stayers)
    assert found.curves["accuracy"][-1].seconds == pytest.approx(
        summary(run)["seconds"]["total"] - scoring, abs=1e-3
    )
    assert found.curves["accuracy"][-1].mean == pytest.approx(summary(run)["accuracy"]["mean"])
    mix = events(run, gone, "ready")[0]["class_counts"]
    assert found.curves["departed"][-1].mean == pytest.approx(
        np.average(summary(run)["class_recall"], weights=mix)
    )
    models = [np.concatenate([part.ravel() for part in weights(run, node).values()]) for node in stayers]
    exact = np.mean([np.linalg.norm(models[a] - models[b]) for a, b in ((0, 1), (0, 2), (1, 2))])
    assert found.curves["distance"][-1].mean == pytest.approx(exact, rel=0.15)


def test_the_timeline_has_pauses_and_departures_and_the_network_its_repair(run):
    closeup = closeup_of(run)
    assert closeup.events.rows == [["round 5", "peer b left"], ["round 8", "peer c paused, through round 10"]]
    assert named(closeup.charts, "timeline").cells[node_named(run, "c")][6:11] == "11222"
    links = {key.name: pairs for key, pairs in named(closeup.charts, "topology").links}
    assert links["later link"] == [tuple(sorted(node_named(run, name) for name in "ac"))]


def test_raw_samples_of_a_control_run_stay_off_the_page(run):
    spec = json.loads((run / "run.json").read_text())
    spec["synthetic"]["source"] = "real"
    (run / "run.json").write_text(json.dumps(spec))
    assert "synthetic" not in [chart.name for chart in closeup_of(run).charts]


def test_killed_failed_unstarted_and_partly_copied_runs(run, tmp_path):
    (run / "summary.json").unlink()
    killed, failed, unstarted = (shutil.copytree(run, tmp_path / name) for name in ("killed", "bad", "empty"))
    shutil.rmtree(unstarted / "peers")
    ending = {"event": "end", "time": 0, "state": "failed", "round": 14, "reason": "<i>out of memory"}
    for folder, last in ((killed, '{"event": "rou'), (failed, json.dumps(ending) + "\n")):
        for log in folder.glob("peers/*/events.jsonl"):
            head, cut, _ = re.split(r'(\{"event":"round",[^,]*,"round":14,|\Z)', log.read_text(), maxsplit=1)
            log.write_text(head + last * bool(cut))
    absent = node_named(run, "a")
    shutil.rmtree(run / "peers" / str(absent))
    assert FollowedRun(run).leavers == FollowedRun(killed).leavers == [node_named(run, "b")]
    assert FollowedRun(killed).course().curves["accuracy"][-1].round in (11, 13)

    done = report(tmp_path, "--out", tmp_path / "r.html", "--out", tmp_path / "r.csv")
    page = html.unescape((tmp_path / "r.html").read_text())
    for remark in (
        "killed is left out",
        "<i>out of memory",
        "empty is left out",
        "no log of 1 of its 4 peers",
    ):
        assert remark in done.stderr and remark in page
    present = [events(run, node_named(run, name), "evaluation")[-1]["accuracy"] for name in ("c", PEER)]
    row = tidy(tmp_path / "r.csv")[0]
    assert (row["runs"], float(row["mean"])) == ("1", pytest.approx(np.mean(present), abs=1e-5))
    report(unstarted, "--out", tmp_path / "r.html")


def test_published_figures_stand_beside_measured_ones(sweep, tmp_path):
    (tmp_path / "paper.csv").write_text(
        "# Table 1 of a paper\nMethod;Rounds;Nodes;Accuracy (%);accuracy_std\n"
        "Relay;500;4;50,5;1\nrelay;500;8;60\n\ndpsgd;500;4;40\n"
    )
    done = report(sweep, "--published", tmp_path / "paper.csv", "--out", tmp_path / "t.csv")
    assert "Table 1 of a paper" in done.stdout and "50.50 ± 1.00" in done.stdout
    rows = tidy(tmp_path / "t.csv")
    assert [row["status"] for row in rows] == ["finished", "not run", "not run"]
    mean = statistics.fmean(summary(run)["accuracy"]["mean"] for run in sweep.glob("relay*"))
    assert float(rows[0]["difference"]) == pytest.approx(mean - 50.5, abs=1e-5)
    assert rows[0]["run_with"] == "rounds=20"

    (tmp_path / "paper.csv").write_text("method,dataset,accuracy\nrelay,mnist,90\n")
    report(sweep, "--published", tmp_path / "paper.csv", "--out", tmp_path / "t.csv")
    rows = [(row["dataset"], row["status"], row["published"]) for row in tidy(tmp_path / "t.csv")]
    assert rows == [("mnist", "not run", "90.0"), ("digits", "finished", "")]


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["nowhere"], "", "no such folder"),
        (["."], "", "not a run folder"),
        (["--out", "r.docx"], "", "ends in one of"),
        (["--curves", "c.txt"], "", "ends in .csv"),
        (["--curves", "p.csv", "--out", "p.csv"], "", "would overwrite"),
        (["--published", "p.csv", "--out", "p.csv"], "method,accuracy\nrelay,1", "would overwrite"),
        (["--published", "p.csv"], "method,nodez,accuracy\nrelay,4,1", "'nodez' is no setting"),
        (["--published", "p.csv"], "method,accuracy\nrelay,high", "line 2: accuracy is 'high'"),
        (["--published", "p.csv"], "relay,4", "needs a header"),
    ],
)
def test_bad_input_is_named(sweep, tmp_path, monkeypatch, arguments, text, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.csv").write_text(text)
    assert cause in report(sweep, *arguments, expect=2).stderr


def test_tensorboard_reads_the_curves(run, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    report(run, "--tensorboard", tmp_path / "board")
    points = reader.EventAccumulator(str(tmp_path / "board" / "run")).Reload().Tensors("accuracy/test")
    assert points[-1].step == 20
    assert points[-1].tensor_proto.float_val[0] == pytest.approx(summary(run)["accuracy"]["mean"])
