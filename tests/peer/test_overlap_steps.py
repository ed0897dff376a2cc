"""A real worker that sends before its steps."""

import numpy as np
import pytest
from lone_peers import LonePeer, blobs

from protocol.errors import InputError
from protocol.node import actions as a


def overlapping(folder, **settings):
    peer = LonePeer(
        folder, blobs(), **{"method": "dpsgd", "epsilon": "none", "exchange.overlap": True} | settings
    )
    peer.reports = []
    peer._worker._report = peer.reports.append
    return peer


def test_the_message_goes_before_the_steps_and_mixing_adds_to_them(tmp_path):
    peer = overlapping(tmp_path)
    values = peer.learner.model.values.numpy()
    before = values.copy()
    trained = peer.do(a.TrainSteps(0, 3))
    (ahead,), stepped = peer.reports, values.copy()
    assert ahead.is_ahead and bytes(ahead.payload) == before.tobytes() != stepped.tobytes()
    assert trained.loss > 0 and not trained.is_ahead
    peer.do(a.Merge(0, (a.Contribution(1, 0.25, (before + 2).tobytes()),)))
    assert values == pytest.approx(stepped + 0.5, abs=1e-6)


def test_a_model_that_diverges_after_its_message_has_gone_begins_again_and_sends_no_second(tmp_path):
    peer = overlapping(tmp_path, **{"model": "mlp", "exchange.codec": "quantized"})
    values = peer.learner.model.values.numpy()
    peer.do(a.TrainSteps(0, 1))
    peer.do(a.Merge(0, (a.Contribution(1, 0.5, (values * 100).tobytes()),)))  # which makes it the suspect
    values *= 1e25
    assert np.isfinite(peer.do(a.TrainSteps(1, 1)).loss)
    peer.do(a.Merge(1, (a.Contribution(2, 0.0, values.tobytes()),)))
    peer.do(a.TrainSteps(2, 1))
    assert [ahead.sequence for ahead in peer.reports] == [1, 2, 3] and peer.reports[2].difference is None
    assert "began again" in peer.warnings("limit")[0]


def test_a_method_with_its_own_share_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"exchange\.overlap does not go with momentum-tracking: its share"):
        overlapping(tmp_path, method="momentum-tracking")
