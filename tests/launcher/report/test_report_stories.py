"""What a report says of each peer, on logs whose right reading is known."""

import io
from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from written_runs import LONG_CLASSES, WrittenRun, closeup_of, column, named, page_of, report, text_of, tidy

from launcher.report.followed import FollowedRun
from launcher.report.labels import labels
from launcher.report.network import current_links
from launcher.runs.logs import describe
from protocol.record import events as e


def marks(closeup):
    return {key.name: places for key, places in named(closeup.charts, "timeline").marks}


def told_states(closeup):
    """They must be the same in the network, in its legend and in the table."""
    network = named(closeup.charts, "topology")
    by_key = {at: key.name for key, places in network.states for at in places}
    states = column(closeup.peers, "state")
    assert states == [member.state for member in network.members] == [by_key[at] for at in sorted(by_key)]
    return states


@pytest.mark.parametrize("last_words", [[e.Crash(round=10)], []], ids=["scheduled", "killed"])
def test_a_restarted_peer_keeps_its_rounds_and_gets_both_marks(tmp_path, last_words):
    run = WrittenRun(tmp_path / "run").finish([0, 2])
    run.start(1)
    run.train(1, range(10), accuracy=80.0)
    run.log(1, *last_words)
    run.start(1)  # it had no checkpoint
    run.log(1, e.Jumped(round=14, skipped_from=0))
    run.train(1, [14], idle="catching up")
    run.train(1, range(15, 20))
    run.end(1)
    closeup = closeup_of(run.path)
    timeline = named(closeup.charts, "timeline")
    doing = [timeline.doings[int(cell)].name.split()[0] for cell in timeline.cells[1]]
    assert doing == ["active"] * 10 + ["not"] * 4 + ["catching"] + ["active"] * 5
    assert marks(closeup) == {"crashed": [(10, 1)], "restarted": [(14, 1)]}
    assert closeup.events.rows == [["round 10", "peer 1 crashed"], ["round 14", "peer 1 restarted"]]
    assert [point.mean for point in FollowedRun(run.path).course().curves["accuracy"]] == [60, 60, 50, 50]


def test_a_kill_is_marked_while_the_others_go_on(tmp_path):
    run = WrittenRun(tmp_path / "run")
    for node in range(3):
        run.start(node, alive=True)
        run.train(node, range(7), accuracy=10.0 + 30 * node)
    followed = FollowedRun(run.path)
    assert followed.course().curves["accuracy"][0].mean == 40 and len(current_links(followed)) == 3
    run.kill(0)
    followed.refresh()
    assert followed.course().curves["accuracy"][0].mean == 55 and current_links(followed) == {(1, 2)}
    closeup = closeup_of(run.path)
    assert marks(closeup) == {"crashed": [(7, 0)]}
    assert told_states(closeup) == ["crashed", "running", "running"]


def test_rounds_that_a_resume_does_again_count_once(tmp_path):
    run = WrittenRun(tmp_path / "run")
    for node in range(3):
        run.start(node)
        run.train(node, range(16), accuracy=10.0)
        run.start(node, round=5, resumed=True)
        run.train(node, range(5, 11), accuracy=70.0)
        run.end(node, "interrupted", 11)
    closeup = closeup_of(run.path)
    assert named(closeup.charts, "timeline").cells == ["1" * 11 + "0" * 9] * 3
    assert [row[0] + ": " + row[1].removeprefix("peers 0, 1, 2 ") for row in closeup.events.rows] == [
        *("round 5: resumed", "round 11: stopped", "round 16: crashed")
    ]
    curve = FollowedRun(run.path).course().curves["accuracy"]
    assert [(point.round, point.mean, point.bytes) for point in curve] == [(4, 10, 15_000), (9, 70, 63_000)]


@pytest.mark.parametrize("alive", [True, False], ids=["running", "copied"])
def test_an_unfinished_run_tells_one_story_and_its_mean_leaves_out_the_leaver(tmp_path, alive):
    run = WrittenRun(tmp_path / "run", nodes=4, churn={"events": [{"node": 3, "round": 15, "kind": "join"}]})
    for node, accuracy in enumerate([80.0, 10.0, 90.0]):
        run.start(node, alive=alive)
        run.train(node, range(6 if node == 1 else 12), accuracy)
    run.end(1, "left", 6)
    state, closeup = "running" if alive else "unfinished", closeup_of(run.path)
    assert told_states(closeup) == [state, "left", state, "not joined"] and closeup.state == state
    assert set(marks(closeup)) == ({"left"} if alive else {"left", "unfinished"})
    tiles = {tile.label: tile[1:3] for tile in closeup.tiles}
    assert tiles["Test accuracy"][0] == "85.00%" and tiles["Peers"] == ("2 of 4", "1 departed, 1 not joined")
    assert tiles.get("Time left") == (("0:08", "0:12 so far") if alive else None)
    notes = report(run.path).stderr
    assert f"{state} at round 12 of 20 (the peers that stay last scored 85.0%)" in notes
    assert "no log" not in notes and "crashed" not in notes


def test_in_a_copied_folder_a_peer_that_its_neighbours_lost_has_crashed(tmp_path):
    run = WrittenRun(tmp_path / "run")
    for node in range(3):
        run.start(node)
        run.train(node, range(12 if node else 5))
    run.log(1, e.Lost(round=5, neighbour=0, reason="silent"))
    closeup = closeup_of(run.path)
    assert told_states(closeup) == ["crashed", "unfinished", "unfinished"]
    assert marks(closeup)["crashed"] == [(5, 0)]


def test_joins_pauses_and_departures_in_words(tmp_path):
    churn = {"events": [{"node": 2, "round": 8, "kind": "join"}]}
    run = WrittenRun(tmp_path / "run", names=["ann", "bo", "cy"], churn=churn)
    for node, round in enumerate([0, 0, 7]):
        run.start(node, round)
    for rounds, idle in ((range(3), None), (range(3, 6), "paused"), (range(6, 20), None)):
        run.train(0, rounds, idle=idle)
    run.train(1, range(12))
    run.train(2, [7], idle="catching up")
    run.train(2, range(8, 20))
    run.end(0), run.end(1, "left", 12), run.end(2)
    closeup = closeup_of(run.path)
    assert [": ".join(row) for row in closeup.events.rows] == [
        "round 3: peer ann paused, through round 5",
        "round 8: peer cy joined",
        "round 12: peer bo left",
    ]
    assert marks(closeup) == {"joined": [(8, 2)], "left": [(12, 1)]}


def test_a_members_bundle_shows_the_group_as_it_has_heard_and_the_privacy_spent(tmp_path):
    addresses = [{"host": f"{name}.test", "port": 1} for name in "abc"]
    more = {"open": True, "addresses": addresses, "privacy": {"epsilon": 8}, "names": ["a", "b", "c"]}
    run = WrittenRun(tmp_path / "south/run", **more)
    (tmp_path / "south/machine.json").write_text("{}")
    run.start(0, alive=True)
    run.train(0, range(10))
    news = [(1, "b", "present"), (2, "c", "left"), (7, "late", "present")]
    run.log(0, *(e.Member(round=6, member=id, name=name, state=state) for id, name, state in news))
    run.log(0, e.Spent(epsilon=2.0, delta=1e-5))
    closeup = closeup_of(tmp_path / "south")
    assert closeup.folder == "south" and column(closeup.peers, "peer") == ["a", "b", "c", "late"]
    assert told_states(closeup) == ["running", "present", "left", "present"]
    assert closeup.events.rows == [["round 6", "peer c left"]]
    spent = closeup.tiles[-1]
    assert (spent.label, spent.value, spent.share) == ("Privacy spent", "ε = 2", 0.25)


def test_curves_have_the_logs_rounds_and_exact_values_bytes_and_seconds(tmp_path):
    run = WrittenRun(tmp_path / "run", rounds=30).finish([0, 1], accuracy=lambda round: round + 1 / 3)
    run.start(2)
    run.train(2, range(7), accuracy=1.0)
    run.end(2, "left", 7)
    report(run.path, "--curves", tmp_path / "curves.csv")
    rows = [row for row in tidy(tmp_path / "curves.csv") if row["curve"] == "accuracy"]
    figures = [
        [float(row[key]) for key in ("round", "rounds_done", "mean", "bytes_sent", "seconds")] for row in rows
    ]
    assert figures[0] == [4, 5, 4 + 1 / 3, 15_000, 5] and figures[-1] == [29, 30, 29 + 1 / 3, 67_000, 30]
    charts = page_of(run.path).illustrations.overview
    ends = [named(charts, f"accuracy{by}").panels[0].lines[0].x[-1] for by in ("", "-by-bytes", "-by-time")]
    assert ends == [29, 0.067, 30]


def test_a_long_curve_is_thinned_in_the_chart_and_whole_in_the_file(tmp_path):
    run = WrittenRun(tmp_path / "run", rounds=1500).finish()
    chart = named(page_of(run.path).illustrations.overview, "accuracy")
    assert chart.panels[0].lines[0].x == [*range(4, 1495, 10), 1499] and "300 points" in chart.caption
    report(run.path, "--curves", tmp_path / "curves.csv")
    assert len(tidy(tmp_path / "curves.csv")) == 300


def test_logs_without_bytes_still_report(tmp_path):
    run = WrittenRun(tmp_path / "run").finish()
    for log in run.path.glob("peers/*/events.jsonl"):
        log.write_text(log.read_text().replace('"sent"', '"unknown"'))
    names = [chart.name for chart in page_of(run.path).illustrations.overview]
    assert "accuracy-by-time" in names and "accuracy-by-bytes" not in names


def test_every_one_of_forty_long_classes_can_be_told_and_has_its_owner(tmp_path):
    run = WrittenRun(tmp_path / "run", classes=LONG_CLASSES, names=["ann", "bo", "cy"]).finish()
    for node in range(3):
        run.condense(node)
    page = page_of(run.path)
    (closeup,) = page.illustrations.closeups.values()
    for chart in (named(page.illustrations.overview, "recall"), *closeup.charts[2:4]):
        assert chart.rows.names == LONG_CLASSES
        assert all(f"{at:02}" in label for at, label in enumerate(chart.rows.labels))
        assert all(f"{at:02}" in label for at, label in enumerate(chart.rows.short_labels))
    rows = named(closeup.charts, "synthetic").rows
    assert [name for name, _, _ in rows] == LONG_CLASSES
    for at, (_, (strip,), _) in enumerate(rows):
        assert strip.owner == run.spec.names[at % 3]
        assert np.unique(Image.open(io.BytesIO(strip.png))).tolist() == [10 * (at % 3)]
    assert f"{LONG_CLASSES[39]} peer ann" in text_of("".join(html for _, html in page.parts()))


@pytest.mark.parametrize(
    "names",
    [
        [
            f"{'x' * 30} {a} {'y' * 30} {b} {'z' * 30} {c} {'w' * 30}"
            for a in "ab"
            for b in "cd"
            for c in "ef"
        ],
        ["a" * length for length in range(15, 60)],
        ["short", *LONG_CLASSES],
    ],
)
def test_labels_are_short_and_differ(names):
    found = labels(names, 20)
    assert len(set(found)) == len(names) and max(map(len, found)) <= 20


def test_logs_print_a_time_just_short_of_a_second(tmp_path):
    when = datetime(2026, 1, 2, 10, 30, 24, 999_500).timestamp()
    assert describe(WrittenRun(tmp_path / "run").spec, 0, e.Evaluating(time=when)).startswith("10:30:24.999 ")
