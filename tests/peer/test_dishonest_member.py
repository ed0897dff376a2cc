"""A real peer on loopback, whose only neighbour forges, lies and stalls."""

from dataclasses import replace

import numpy as np
import running
from mock_peer import SIZES, mocked, model

from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.record.key_files import read_identity
from protocol.wire import messages as m
from protocol.wire.seals import sealed, thinned


def credentials_of(mock, member):
    return Credentials(read_identity(mock.run, member), Directory(mock.spec, {}))


def pass_on(mock, held):
    mock.send(m.Catalog(64, (m.Offer(held.origin, 1, held.size, 0, False, held.edition),)))
    mock.hear(lambda message: isinstance(message, m.Want) and message.sets[0][1] == held.edition)
    mock.send(held)


def test_forged_sets_and_news_are_dropped_and_a_stall_ends(tmp_path):
    with mocked(tmp_path / "run", "relay", 6, network={"patience": 8}) as mock:
        liar, author = credentials_of(mock, 1), credentials_of(mock, 2)
        made = m.SyntheticSet(2, 0, (9,) * 10, (2,) * 10, (1, 2, 7), bytes(range(20)) * 14)
        pass_on(mock, sealed(made, SIZES, liar))
        altered = sealed(replace(made, edition=1), SIZES, author)
        pass_on(mock, replace(altered, payload=altered.payload[:-1] + b"x"))
        pass_on(mock, thinned(sealed(replace(made, edition=2), SIZES, author), 140, SIZES))

        def says_2_left(author):
            return (m.Fact(2, 1, m.LEFT, author, liar.sign("fact", 2, 1, m.LEFT)),)

        mock.send(replace(model(0), degree=0, facts=says_2_left(author=2)))
        mock.send(replace(model(1), degree=m.MAX_COUNT, facts=says_2_left(author=1)))
        mock.send(model(2, np.nan))
        mock.wait_for("round", 3)  # from here on it is alive, by the silence limit, and sends no model
        mock.hear(lambda message: isinstance(message, m.Churned) and message.reason == "finished")
        assert mock.host.wait(100) == 0
    assert sorted(event["reason"] for event in mock.events("dropped")) == [
        "1 says that 2 has gone, which only that one can say",
        *["a set of 2 was forged or altered"] * 2,
        "news of 2 is not signed by 2, its author",
        "non-finite model",
    ]
    assert [(event["edition"], event["images"], event["thinned"]) for event in mock.events("set")] == [
        (2, 10, True)
    ]
    assert [event["weights"] for event in mock.events("round")] == [
        [0.75],
        [1.5 / (1 + m.MAX_COUNT)],
        *[[]] * 4,
    ]
    assert [(event["round"], event["reason"]) for event in mock.events("lost")] == [
        (3, "it is alive, but held this peer up")
    ]
    assert all(np.isfinite(array).all() for array in running.weights(mock.out, 0).values())


def test_a_false_age_is_not_taken_over(tmp_path):
    changes = {"open": True, "synthetic": {"use": "off"}}
    with mocked(tmp_path / "run", "gossip", 8, **changes) as mock:
        mock.send(replace(model(0), age=m.MAX_COUNT), m.Churned(8, "finished"))
        assert mock.host.wait(100) == 0
    assert sum(event["merges"] for event in mock.events("round")) == 1
    assert mock.events("round")[-1]["age"] < 10**4
