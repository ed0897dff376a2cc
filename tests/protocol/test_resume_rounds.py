"""Which checkpoints are kept, and from which a run goes on."""

import numpy as np
import pytest

from peer.runtime.store import Checkpoint, Store
from protocol.config.spec import RunSpec
from protocol.record.folder import PeerFolder
from protocol.record.history import History
from protocol.record.resume import kept_checkpoints, resume_rounds

LINE = RunSpec(id="line", topology="line", nodes=4, edges=((0, 1), (1, 2), (2, 3)), train={"rounds": 100})


def resumed(checkpoints, every=10, **ended):
    """All were killed, but for those named as in `peer3=("left", 12)`."""
    histories = {node: History() for node in range(4)}
    for node, history in histories.items():
        history.phase, history.round = ended.get(f"peer{node}", ("training", 0))
    return resume_rounds(LINE, histories, dict(enumerate(checkpoints)), every)


def test_a_peer_keeps_checkpoints_back_to_where_the_furthest_peer_may_be():
    assert [kept_checkpoints(LINE, node, every=1) for node in range(4)] == [4, 3, 3, 4]
    assert kept_checkpoints(LINE, 0, every=10) == 2


def test_all_go_back_to_the_latest_common_round():
    assert resumed([[10, 20], [20, 30], [20, 30], [20, 30]]) == dict.fromkeys(range(4), 20)
    assert resumed([[], [1], [1, 2], [1, 2, 3]], every=1) == dict.fromkeys(range(4))


def test_a_leaver_comes_back_only_for_rounds_that_are_done_again():
    assert resumed([[10, 20]] * 4, peer3=("left", 22)) == dict.fromkeys(range(4), 20)
    assert resumed([[10, 20]] * 3 + [[10]], peer3=("left", 19)) == dict.fromkeys(range(3), 20)


def test_a_peer_that_died_long_before_does_not_drag_the_others_back():
    assert resumed([[80, 90]] * 3 + [[10]]) == {0: 90, 1: 90, 2: 90, 3: 10}


def test_peers_that_ran_ahead_in_a_part_of_their_own_lose_nothing():
    assert resumed([[10, 20]] * 3 + [[80, 90]], peer3=("finished", 100)) == dict.fromkeys(range(3), 20)
    assert resumed([[10, 20], [20, 30], [70, 80], [80, 90]]) == {0: 20, 1: 20, 2: 80, 3: 80}


def test_a_damaged_file_is_named_and_costs_no_other_checkpoint(tmp_path):
    store = Store(PeerFolder(tmp_path))
    for round in (10, 20, 30):
        store.save_checkpoint(round, Checkpoint({"weights": np.ones(3)}, {}))
    (store.folder.checkpoints / "20.safetensors").write_bytes(b"torn")
    with pytest.raises(OSError, match=r"20\.safetensors is damaged"):
        store.go_back_to(20)
    assert store.checkpoints() == [20, 30]
    store.folder.sets.mkdir()
    (store.folder.sets / "1.npz").write_bytes(b"PK\x03\x04torn")
    with pytest.raises(OSError, match=r"1\.npz is damaged"):
        store.sets()
