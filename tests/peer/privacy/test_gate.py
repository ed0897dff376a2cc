"""What a private peer releases and books, through crashes, added rounds and lost files."""

import shutil

import numpy as np
import pytest
from lone_peers import LonePeer, blobs
from opacus.accountants import PRVAccountant
from scipy import optimize, stats

from peer.data.records import Samples
from peer.privacy.training import STEPS
from protocol.config.presets import PRESETS
from protocol.node import actions as a
from protocol.record import events as e
from protocol.record.ledger import Ledger
from protocol.record.site import LocalLog

OWN = {"data.folders": ["a", "b", "c"]}


def steps_in(ledger):
    return sum(release.count for release in ledger.releases if release.what == STEPS)


@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"centralized"}))
def test_every_method_learns_within_its_budget(tmp_path, method):
    quick = {"rounds": 12, "local_steps": 2, "lr": 0.3, "train.warmup": 0, "train.averaging": 0}
    peer = LonePeer(tmp_path, blobs(), blobs(seed=1), method=method, **quick)
    for round in range(12):
        peer.do(a.TrainSteps(round, 2))
        peer.do(a.Merge(round, ()))
    peer.conclude()
    assert 7.7 < peer.ledger.epsilon == peer.events(e.Spent)[-1].epsilon <= 8
    assert peer.events(e.Evaluation)[-1].accuracy > 70


@pytest.mark.filterwarnings("ignore")  # the other accountant's, at a sampling rate of 1
def test_the_stated_epsilon_is_that_of_independent_calculations(tmp_path):
    once = LonePeer(tmp_path / "once", blobs(), epsilon=3).ledger
    mu = sum(release.count / release.noise**2 for release in once.releases) ** 0.5

    def delta(epsilon):  # Balle and Wang, 2018
        return stats.norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * stats.norm.cdf(
            -mu / 2 - epsilon / mu
        )

    assert once.epsilon == pytest.approx(optimize.brentq(lambda x: delta(x) - 1e-5, 0, 20), abs=1e-6)

    peer = LonePeer(tmp_path / "both", blobs(), epsilon=3, **{"privacy.training": 0.5})
    peer.train(20)
    other = PRVAccountant()
    other.history = [(release.noise, release.rate, release.count) for release in peer.ledger.releases]
    assert steps_in(peer.ledger) == 20 and peer.ledger.has_set
    assert peer.ledger.epsilon == pytest.approx(other.get_epsilon(1e-5, eps_error=0.01), abs=0.02)


def test_the_noise_that_leaves_is_the_noise_that_is_booked(tmp_path):
    nothing = Samples(np.zeros((500, 5000), np.float32), np.arange(500) % 2)  # no gradient for the weights
    peer = LonePeer(tmp_path, nothing, method="dpsgd", local_steps=1, lr=1, **{"privacy.clip": 3})
    before = peer.learner.model.weights.numpy().copy()
    moved = (peer.train(1) - before)[:10_000]
    step = peer.ledger.releases[-1]
    assert step.rate * peer.ledger.samples == pytest.approx(64)
    assert moved.std() == pytest.approx(3 * step.noise / 64, rel=0.05)


@pytest.mark.parametrize("method", ["relay", "dpsgd"])
def test_one_seed_gives_other_noise(tmp_path, method):
    first, second = (LonePeer(tmp_path / name, blobs(), method=method).train(1) for name in "ab")
    assert not np.array_equal(first, second)


def test_steps_are_booked_before_they_leave_and_a_crash_spends_them_again(tmp_path):
    settings = {"method": "dpsgd", "rounds": 200, "local_steps": 1}
    peer = LonePeer(tmp_path, blobs(), **settings)
    for round in range(10):
        peer.train(1, round)
        assert steps_in(peer.ledger) > round
    counts = peer.ledger.counts

    again = LonePeer(tmp_path, blobs(seed=5), **settings)  # killed, and back with other data
    again.train(5)
    again.conclude("interrupted")
    assert steps_in(again.ledger) == 12 + 5  # a crash loses what was booked ahead, and a stop does not
    assert again.ledger.counts == counts and len(again.ledger.releases) == 2


def test_a_spent_member_takes_no_step_on_its_samples_and_goes_on_averaging(tmp_path):
    first = LonePeer(tmp_path, blobs(), method="dpsgd")
    first.train(20)
    first.conclude()
    assert not first.warnings("budget-spent")

    longer = LonePeer(tmp_path, blobs(), method="dpsgd", rounds=40)
    before = longer.train(2, 20).copy()
    assert np.array_equal(longer.train(5, 22), before)
    assert longer.ledger.epsilon <= 8 and "ran out" in longer.warnings("budget-spent")[0]
    longer.do(a.Merge(26, (a.Contribution(1, 0.5, (before + 2).tobytes()),)))
    assert longer.train(1, 27) == pytest.approx(before + 1)


def test_a_set_is_kept_and_never_paid_for_twice(tmp_path):
    first = LonePeer(tmp_path, blobs())
    ledger = first.ledger
    assert LonePeer(tmp_path, blobs(seed=5)).ready == first.ready and first.ledger == ledger

    (first.folder.path / "released.npz").unlink()
    bereft = LonePeer(tmp_path, blobs())
    assert not sum(bereft.ready.own.per_class) and bereft.ledger == ledger
    assert "its set is lost" in bereft.warnings("budget-spent")[0]


def test_a_crash_while_condensing_has_spent_only_the_counts(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("peer.tasks.private.Scale.restore", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        LonePeer(tmp_path, blobs())
    assert len(Ledger.read(tmp_path / "peers/0/ledger.json").releases) == 1
    assert sum(LonePeer(tmp_path, blobs()).ready.own.per_class)


@pytest.mark.parametrize("fate", ["deleted", "damaged", "older"])
def test_a_lost_ledger_gives_no_new_budget(tmp_path, monkeypatch, fate):
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "cache"))
    peer = LonePeer(tmp_path / "run", blobs(), method="dpsgd")
    path, early = Ledger.path(peer.folder), peer.ledger
    peer.train(10)
    spent = peer.ledger.epsilon
    lose = {
        "deleted": path.unlink,
        "damaged": lambda: path.write_text("{"),
        "older": lambda: early.write(path),
    }

    lose[fate]()
    assert LonePeer(tmp_path / "run", blobs(), method="dpsgd").ledger.epsilon == spent  # by the cache's copy

    lose[fate]()
    shutil.rmtree(tmp_path / "cache")
    again = LonePeer(tmp_path / "run", blobs(), method="dpsgd")
    assert again.ledger.epsilon == pytest.approx(8, abs=1e-3) and not again.learner.private_gradient
    assert "ledger is lost" in again.warnings("budget-spent")[0]


def test_the_log_holds_nothing_exact_and_the_member_still_sees_it(tmp_path):
    warned = [("rows-left-out", "/data/ward.csv: 7 rows")]
    train, test = blobs(4000, 40, 40), blobs(2000, 40, 40, seed=1)
    peer = LonePeer(tmp_path, train, test, classes=40, warnings=warned, method="dpsgd", **OWN)
    peer.train(20)
    peer.do(a.Evaluate(19))
    peer.conclude()
    assert peer.trained.loss is None and "ward" not in peer.folder.events.read_text()
    (ready,), (told,) = peer.events(e.Ready), peer.events(e.Evaluation)
    assert ready.class_counts != [100] * 40 and ready.samples == peer.ready.samples == sum(ready.class_counts)
    local = LocalLog(peer.run, 0).read()
    assert "ward" in local[0].text and [event.final for event in local[1:]] == [False, True]
    assert 0 < abs(told.accuracy - local[-1].accuracy) < 1 and told.loss is None and not told.class_recall
    assert [release.samples for release in peer.ledger.releases] == ["training", "training", "test"]


def test_a_private_set_tells_nothing_of_the_copy_audit(tmp_path):
    (made,) = LonePeer(tmp_path, blobs()).events(e.Condensed)
    assert made.images and (made.withheld, made.nearest) == (0, None)


@pytest.mark.parametrize(
    ("method", "count", "width", "epsilon"),
    [("relay", 200, 2000, 1), ("dpsgd", 200, 20_000, 1), ("relay", 2, 8, 0.1)],
)
def test_a_site_that_is_too_small_hears_so_before_it_trains(tmp_path, method, count, width, epsilon):
    (text,) = LonePeer(tmp_path, blobs(count, width), method=method, epsilon=epsilon).warnings("too-small")
    assert "bring more samples" in text


def test_a_large_site_hears_nothing_but_of_other_runs_on_its_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("REMNANT_CACHE", str(tmp_path / "cache"))
    first, second = (LonePeer(tmp_path / name, blobs()) for name in "ab")
    assert not first.events(e.Warned) and not LocalLog(first.run, 0).read() and not second.events(e.Warned)
    assert (
        f"spent ε = {first.ledger.epsilon:.3g} on the same samples" in LocalLog(second.run, 0).read()[0].text
    )


@pytest.mark.parametrize(("epsilon", "spends"), [(8, False), (12, True)])
def test_a_later_run_counts_what_an_earlier_one_spent(tmp_path, epsilon, spends):
    first = LonePeer(tmp_path / "first", blobs(), **OWN)
    first.train(20)
    first.conclude()
    with open(first.folder.events, "ab") as log:
        log.write(e.encode(e.End(state="finished", round=20, reason=None)))
    stranger = {"data.folders": ["new", "b", "c"]}
    member, newcomer = (
        LonePeer(tmp_path / name, blobs(), blobs(), from_run=first.run.path, epsilon=epsilon, **data)
        for name, data in (("member", OWN), ("newcomer", stranger))
    )
    assert member.ledger.earlier == first.ledger.releases and bool(member.ledger.releases) == spends
    assert (
        epsilon - 0.2 < member.ledger.epsilon <= epsilon and bool(member.warnings("budget-spent")) != spends
    )
    assert not newcomer.ledger.earlier and newcomer.ledger.has_set
    member.train(20)
    assert member.trained.loss < 0.5  # on the earlier set, if on no other
