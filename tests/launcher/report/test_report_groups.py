"""Which runs a report finds, how it groups them, and what it marks."""

import re
from datetime import datetime

import pytest
from written_runs import WrittenRun, column, named, page_of, report, tidy

from launcher.sweep.facets import differing, facets
from launcher.sweep.identity import digest_of, setup_digest
from launcher.sweep.manifest import Entry, Manifest
from protocol.config.presets import overlay, preset_of
from protocol.config.spec import RunSpec


def write_sweep(out, listed):
    """Two methods and three seeds have run; the manifest has the `listed` seeds."""
    cells = []
    for method, label in (("dpsgd", "baseline"), ("relay", None)):
        for seed in range(3):
            spec = WrittenRun(out.with_name("drafts") / f"{method}{seed}", method=method, seed=seed).spec
            setup = setup_digest(spec, None)
            folder = f"{method}_seed-{seed}_{digest_of(spec, setup)}"
            WrittenRun(out / folder, method=method, seed=seed).finish(accuracy=40.0 + 10 * seed)
            entry = Entry(folder=folder, setup=setup, label=label, stands_for=None, facets=facets(spec))
            cells += [entry] * (seed in listed)
    Manifest(cells=tuple(cells)).write(out / "grid.sweep.json")
    return out


def accuracies(*paths, out):
    notes = report(*paths, "--out", out).stderr
    rows = [row for row in tidy(out) if row["metric"] == "accuracy"]
    return {row["group"]: (int(row["runs"]), float(row["mean"])) for row in rows}, notes


def test_seeds_that_a_sweep_no_longer_has_join_its_groups_when_named(tmp_path):
    sweep, out = write_sweep(tmp_path / "grid", listed=[1, 2]), tmp_path / "t.csv"
    groups, notes = accuracies(sweep, out=out)
    assert groups == {"baseline": (2, 55), "relay": (2, 55)} and "name their folders" in notes
    for paths in ([sweep, *sweep.glob("*seed-0*")], [*sweep.glob("*seed-0*"), sweep]):
        assert accuracies(*paths, out=out) == ({"baseline": (3, 50), "relay": (3, 50)}, "")


def test_a_folder_gives_all_its_sweeps_runs_and_bundles(tmp_path):
    runs = tmp_path / "runs"
    (tmp_path / "elsewhere").mkdir()
    write_sweep(tmp_path / "elsewhere/grid", listed=[0, 1, 2])
    WrittenRun(runs / "alone", method="gossip").finish(accuracy=7.0)
    (runs / "grid").symlink_to(tmp_path / "elsewhere/grid")
    (runs / "again").symlink_to(runs)
    for bundle in ("old/lab", "old/lab/machines/north"):
        WrittenRun(runs / bundle / "run", method="augment").finish(accuracy=9.0)
        (runs / bundle / "public-keys").mkdir()
    groups, notes = accuracies(runs, out=tmp_path / "t.csv")
    assert sorted(groups.values()) == [(1, 7), (1, 9), (3, 50), (3, 50)] and not notes


def test_a_class_that_one_seed_lost_is_not_averaged_away(tmp_path):
    for seed, recall in enumerate([[0.0, 90.0], [90.0, 0.0]]):
        WrittenRun(tmp_path / f"run-{seed}", seed=seed).finish(recall=recall)
    page = page_of(tmp_path)
    chart = named(page.illustrations.overview, "recall")
    assert chart.values == [[0, 90], [90, 0]] and [name[-6:] for name in chart.rows.names] == [
        "seed=0",
        "seed=1",
    ]
    assert column(page.contents.results[1], "worst class") == ["0.0"]


@pytest.mark.parametrize(
    ("variant", "key"), [({"coded": False}, "exchange.codec"), ({"plain": True}, "train.whiten")]
)
def test_a_name_leaves_out_what_a_variant_of_relay_implies(variant, key):
    def run(method, **variant):
        given = {"id": "", "topology": "none", "nodes": 1, "edges": (), "method": method}
        return facets(RunSpec.checked(overlay(preset_of(method, **variant), given)))

    runs = [run("dpsgd"), run("relay"), run("relay", **variant)]
    assert differing(runs[:2]) == differing(runs[::2]) == ["method"] and differing(runs) == ["method", key]


@pytest.fixture
def scenarios(tmp_path):
    """`relay` wins with three peers, `dpsgd` with four, and with five they tie."""
    for nodes, scores in {3: (80.0, 90.0), 4: (60.0, 50.0), 5: (70.0, 70.0)}.items():
        for method, score in zip(("dpsgd", "relay"), scores, strict=True):
            WrittenRun(tmp_path / f"runs/{method}-{nodes}", nodes, rounds=5, method=method).finish(
                accuracy=score
            )
    return tmp_path / "runs"


def test_every_format_marks_the_best_of_each_scenario(scenarios, tmp_path):
    patterns = {"html": r"<mark[^>]*>([\d.]+)<", "md": r"\*\*([\d.]+)\*\*", "tex": r"\\textbf\{([\d.]+)\}"}
    done = report(scenarios, *(word for kind in patterns for word in ("--out", tmp_path / f"r.{kind}")))
    found = [re.findall(pattern, (tmp_path / f"r.{kind}").read_text()) for kind, pattern in patterns.items()]
    assert [*found, re.findall(r"\* ([\d.]+)", done.stdout)] == [["60.00", "90.00"]] * 4


def test_the_saved_page_says_when_it_was_written_and_is_small(scenarios, tmp_path):
    before = datetime.now().astimezone().replace(microsecond=0)
    report(scenarios, "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    written = datetime.fromisoformat(re.search(r'Written <time datetime="(.*?)"', page)[1])
    assert before <= written <= datetime.now().astimezone() and len(page) < 2.5e6
