"""Peers that die, stall or join, in real runs."""

import json
import signal
import socket

import networkx
import numpy as np
import pytest
from faults import Trial, pace
from running import launcher, summary, weights

from peer.host.inheritance import Earlier

FINISHED = "finished"


def test_the_others_finish_when_a_peer_is_killed_in_an_exchange(tmp_path):
    trial = Trial(tmp_path / "run", "dpsgd", 20)
    with trial.during({"do": "wait", "peer": 2, "step": 5}):
        trial.until_waiting(2)
        trial.until(lambda: 5 in trial.rounds(0))  # so peer 1 has sent its model, and waits for that of 2
        trial.signal(1, signal.SIGKILL)
        trial.go()
    assert trial.states == [FINISHED, "crashed", FINISHED, FINISHED]
    assert 1 in trial.rounds(0)[5]["merged"] and 5 not in trial.rounds(1)
    for node in (0, 2):
        assert trial.lost(node) == {1: "connection closed"}
        assert trial.rounds(node)[19]["skipped"] == {"1": "lost"}
    assert summary(trial.out)["departed_accuracy"]


def test_work_that_takes_ten_times_the_silence_limit_is_no_death(tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "cache"))
    trial = Trial(tmp_path / "run", "augment", 3, "--nodes", 6, settings=["network.silence=1.5"])
    trial.run(pace(15, peer=0, step="condense"), pace(15, peer=3, step=0))
    assert trial.fired("sleep") == {0, 3}
    assert trial.events(0, "condensed")[0]["seconds"] >= 15
    assert trial.states == [FINISHED] * 6
    for node in range(6):
        assert not trial.lost(node)
        assert [len(event["merged"]) for event in trial.rounds(node).values()] == [2] * 3


def test_defaults_cope_with_a_slow_peer_and_a_frozen_one_rejoins(tmp_path):
    trial = Trial(tmp_path / "run", "relay", 80)
    with trial.during(pace(0.01), pace(0.04, peer=0), {"do": "freeze", "peer": 2, "step": 5}):
        trial.until(lambda: trial.lost(1) and trial.lost(3) and 15 in trial.rounds(1))
        trial.signal(2, signal.SIGCONT)
    assert trial.fired("freeze") == {2}
    assert trial.states == [FINISHED] * 4
    assert not trial.lost(0) and not trial.lost(2)
    assert trial.events(2, "jumped")
    for node in (1, 3):
        assert trial.lost(node) == {2: "silent for 8 s"} and len(trial.events(node, "lost")) == 1
        assert {0, 2} <= set(trial.rounds(node)[79]["merged"])


def test_a_peer_that_stays_frozen_does_not_keep_the_run_open(tmp_path):
    trial = Trial(tmp_path / "run", "dpsgd", 10, settings=["network.silence=2"])
    trial.run({"do": "freeze", "peer": 2, "step": 5})
    assert trial.fired("freeze") == {2}
    assert trial.states == [FINISHED, FINISHED, "crashed", FINISHED]


def test_a_cause_that_all_share_is_shown_once_and_nothing_is_left(tmp_path):
    trial = Trial(tmp_path / "run", "dpsgd", 10).run({"do": "raise", "step": 1}, expect=1)
    assert trial.fired("raise") == {0, 1, 2, 3}
    assert trial.states == ["failed"] * 4
    assert (trial.stdout + trial.stderr).count("ValueError: a planted fault") == 1
    assert "Traceback" not in trial.stderr
    assert "faulty_plugins.py" in trial.events(0, "error")[0]["trace"]
    for address in json.loads((trial.out / "run.json").read_text())["addresses"]:
        with socket.create_server((address["host"], address["port"])):
            pass


def test_a_nan_loss_stops_its_peer_and_poisons_nobody(tmp_path):
    trial = Trial(tmp_path / "run", "relay", 12).run({"do": "nan", "peer": 1, "step": 4}, expect=1)
    assert trial.fired("nan") == {1}
    assert "peer 1: the loss became NaN" in trial.stderr
    assert trial.states == [FINISHED, "failed", FINISHED, FINISHED]
    for node in (0, 2, 3):
        assert all(np.isfinite(array).all() for array in weights(trial.out, node).values())
        assert not any(1 in event["merged"] for round, event in trial.rounds(node).items() if round >= 4)


def test_eight_join_at_once_while_their_donor_dies(tmp_path):
    founders, joiners = range(8), range(8, 16)
    edges = {(node, (node + 1) % 8) for node in founders}
    edges |= {(donor, node) for node in joiners for donor in (0, node - 8)}  # peer 8 knows only the donor
    graph = tmp_path / "graph.txt"
    graph.write_text("".join(f"{a} {b}\n" for a, b in sorted(edges)))
    churn = [{"node": node, "round": 10, "kind": "join"} for node in joiners]
    trial = Trial(tmp_path / "run", "relay", 40, "--nodes", 16, "--topology", graph, churn=churn)
    with trial.during(pace(0.03), {"do": "wait", "peer": 0, "step": 9}):
        trial.until_waiting(0)
        trial.until(lambda: all(trial.events(node, "ready") for node in joiners))
        trial.until(lambda: any(0 in e["neighbours"] for n in joiners for e in trial.events(n, "training")))
        trial.signal(0, signal.SIGKILL)
    assert trial.states == ["crashed"] + [FINISHED] * 15
    for node in joiners:
        assert 0 in trial.lost(node)
        rounds = list(trial.rounds(node).values())
        first_model = next(index for index, event in enumerate(rounds) if event["merged"])
        assert 0 not in rounds[first_model]["merged"]
        assert all(event["idle"] == "catching up" for event in rounds[: first_model + 1])
        assert rounds[-1]["loss"] is not None


def test_the_survivors_of_eight_kills_at_once_finish_as_one_network(tmp_path):
    killed, survivors = {1, 2, 3, 6, 9, 10, 12, 15}, {0, 4, 5, 7, 8, 11, 13, 14}
    trial = Trial(tmp_path / "run", "relay", 50, "--nodes", 16)
    with trial.during(pace(0.02), {"do": "wait", "step": 10}):
        trial.until_waiting(*range(16))
        for node in killed:
            trial.signal(node, signal.SIGKILL)
        trial.go()
    assert trial.states == ["crashed" if node in killed else FINISHED for node in range(16)]
    assert not networkx.is_connected(networkx.cycle_graph(16).subgraph(survivors))
    mixing = networkx.DiGraph({node: trial.rounds(node)[49]["merged"] for node in survivors})
    assert set(mixing) == survivors and networkx.is_strongly_connected(mixing)


def test_sets_outlive_their_author_and_a_scheduled_crash(tmp_path):
    churn = [
        {"node": 0, "round": 3, "kind": "crash"},
        {"node": 2, "round": 12, "kind": "crash", "restart_after": 0.2},
        {"node": 4, "round": 20, "kind": "join"},
    ]
    trial = Trial(tmp_path / "run", "relay", 100, "--nodes", 5, churn=churn).run(pace(0.03))
    assert trial.states == ["crashed"] + [FINISHED] * 4
    assert max(trial.rounds(0)) == 2 and not trial.events(0, "end")
    first, second = trial.events(2, "start")
    assert (first["round"], second["round"]) == (0, 10) and first["pid"] != second["pid"]
    assert [event["round"] for event in trial.events(2, "crash")] == [12]
    assert 2 in trial.rounds(1)[99]["merged"]
    assert trial.events(4, "start")[0]["time"] > trial.events(0, "crash")[0]["time"]
    assert 0 in trial.lost(4) and not trial.events(4, "unreachable")  # no second wait for the dead one
    authored = np.load(trial.out / "peers/0/sets/0.npz")["packed"]
    assert authored.size
    for node in (2, 4):
        assert [event["origin"] for event in trial.events(node, "set")].count(0) == 1
        assert np.array_equal(np.load(trial.out / f"peers/{node}/sets/0.npz")["packed"], authored)


def test_a_peer_that_always_dies_is_not_restarted_for_ever(tmp_path):
    trial = Trial(tmp_path / "run", "standalone", 5, "--nodes", 2, settings=["network.restart_after=0"])
    trial.run({"do": "kill", "peer": 1, "step": 2})
    assert trial.states == [FINISHED, "crashed"]
    assert len(trial.events(1, "start")) == 11


def test_losing_the_aggregator_is_a_clear_error(tmp_path):
    trial = Trial(tmp_path / "run", "federated", 20)
    with trial.during({"do": "wait", "step": 5}, expect=1):
        trial.until_waiting(0, 1, 2, 3)
        trial.signal(4, signal.SIGKILL)
        trial.go()
    assert trial.stderr.count("the aggregator is lost") == 1
    assert summary(trial.out)["aggregator"]["state"] == "crashed"
    assert trial.run(command=trial.resume).states == [FINISHED] * 4


def test_a_gossip_peer_is_not_held_back_by_a_slow_one(tmp_path):
    trial = Trial(tmp_path / "run", "gossip", 40)
    with trial.during({"do": "wait", "peer": 0, "step": 2}):
        trial.until_waiting(0)
        trial.until(lambda: all(trial.events(node, "end") for node in (1, 2, 3)))
        assert max(trial.rounds(0)) == 1
        trial.go()
    assert trial.states == [FINISHED] * 4
    assert not any(trial.lost(node) for node in range(4))


def test_a_peer_frozen_until_the_others_end_and_one_paused_for_good_stay_out_of_the_result(tmp_path):
    churn = [{"node": 1, "round": 2, "kind": "pause", "until": 99}]
    options = ["--nodes", 4, "--topology", "full"]
    trial = Trial(tmp_path / "run", "dpsgd", 20, *options, settings=["network.silence=3"], churn=churn)
    with trial.during({"do": "freeze", "peer": 0, "step": 0}):
        trial.until(lambda: all(trial.events(node, "end") for node in (1, 2, 3)))
        trial.signal(0, signal.SIGCONT)
    found = summary(trial.out)
    assert trial.fired("freeze") == {0} and trial.states == ["isolated", "paused", FINISHED, FINISHED]
    assert found["accuracy"]["mean"] == pytest.approx(np.mean([p["accuracy"] for p in found["peers"][2:]]))
    assert trial.events(2, "departed")[0]["leavers"] == [1] and not trial.events(0, "departed")
    assert "2 of 4 peers finished, 1 isolated, 1 paused" in trial.stdout
    (warning,) = found["warnings"]
    assert warning["kind"] == "isolated" and warning["text"] in trial.stderr
    launcher("report", trial.out, "--out", tmp_path / "report.html")
    assert "cut off from the main part" in (tmp_path / "report.html").read_text()
    assert Earlier(trial.out).model.parent.name == "2"


def test_the_last_leavers_hand_on_a_model_and_thinned_sets_and_a_lost_set_is_named(tmp_path):
    churn = [{"node": node, "round": 30} for node in (0, 1)]
    churn += [{"node": 4, "round": 0, "kind": "crash"}]
    churn += [{"node": node, "round": 35, "kind": "join"} for node in (2, 3)]
    trial = Trial(
        tmp_path / "run", "relay", 36, "--nodes", 5, settings=["synthetic.budget=1000"], churn=churn
    ).run()
    found = summary(trial.out)
    assert [(peer["state"], peer["round"]) for peer in found["peers"][:3]] == [("left", 30)] * 2 + [
        (FINISHED, 36)
    ]
    assert 1 in trial.rounds(2)[34]["merged"] and found["accuracy"]["mean"] > 40
    texts = {warning["kind"]: warning["text"] for warning in found["warnings"]}
    assert "peer 4" in texts["set-lost"] and "classes" in texts["set-lost"] and "set-thinned" in texts
    held, whole = (np.load(trial.out / f"peers/{node}/sets/0.npz") for node in (2, 0))
    assert 0 < len(held["packed"]) < len(whole["packed"]) and np.array_equal(held["counts"], whole["counts"])


def test_a_late_member_can_train_on_its_set_alone(tmp_path):
    churn = [{"node": 1, "round": 3, "kind": "join"}]
    trial = Trial(
        tmp_path / "run", "relay", 6, "--nodes", 2, settings=["synthetic.use=only"], churn=churn
    ).run()
    assert trial.states == [FINISHED] * 2 and trial.rounds(1)[3]["loss"] > 0
    assert summary(trial.out)["warnings"] == [] and summary(trial.out)["privacy"] is None
