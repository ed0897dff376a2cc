import multiprocessing
import os
import signal
import time

import pytest

from peer.runtime import turns

# The children only lock and sleep, so the test runner's other threads cannot block them.
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
FORK = multiprocessing.get_context("fork")


def holder(shared):
    """A process that takes a turn and keeps it, and the event of its getting one."""
    inside = FORK.Event()

    def hold():
        with shared.taken():
            inside.set()
            time.sleep(60)

    process = FORK.Process(target=hold, daemon=True)
    process.start()
    return process, inside


def test_no_more_work_at_once_than_there_are_turns_and_a_killed_peer_gives_its_own_up():
    shared, holders = turns.Turns(2), []
    for _ in range(2):
        holders.append(holder(shared))
        assert holders[-1][1].wait(30)
    third, inside = holder(shared)
    assert not inside.wait(0.5)
    holders[0][0].kill()
    assert inside.wait(30)
    for process in (holders[1][0], third):
        process.kill()


def test_a_frozen_peer_does_not_hold_the_others_up_for_ever(monkeypatch):
    monkeypatch.setattr(turns, "LONGEST_WAIT", 0.3)
    shared = turns.Turns(1)
    frozen, inside = holder(shared)
    assert inside.wait(30)
    os.kill(frozen.pid, signal.SIGSTOP)
    began = time.monotonic()
    with shared.taken():
        assert time.monotonic() - began >= 0.3
    frozen.kill()
