import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.inputs.schedules import parse_schedule, read_schedule
from protocol.config.churn import Bernoulli, ChurnEvent, Schedule
from protocol.errors import InputError

TWO_LEAVE = Schedule(events=[ChurnEvent(node=1, round=6), ChurnEvent(node=4, round=11)])
CITIES = ("alba", "brno", "cork", "dijon", "essen", "faro")


@pytest.fixture
def read(tmp_path):
    def read(text, names=None):
        (tmp_path / "churn").write_bytes(text.encode())
        return read_schedule(tmp_path / "churn", 6, names, 20)

    return read


@pytest.mark.parametrize("name", ["schedule-notepad.json", "schedule-events.json", "schedule-sheet.csv"])
def test_users_files(shared, name):
    assert read_schedule(shared / "inputs" / name, 6, None, None) == TWO_LEAVE


def test_users_file_with_a_node_twice(shared):
    with pytest.raises(InputError, match="node 1 is given twice"):
        read_schedule(shared / "inputs/schedule-twice.json", 6, None, None)


@pytest.mark.parametrize(
    "text",
    [
        '{"4": "11", " 01": 6.0}',
        '{"Version": 1, "EVENTS": [{"Node": "4", "Round": 11, "until": null}, {"node": 1, "round": 6}]}',
        '[{"node": 1, "round": 6, "kind": " LEAVE "}, {"node": 4, "round": 11}]',
        "1 6\n4 11\n",
        "Who leaves and when\n1,6\n4,11\n",
        "Plan;;\n\nROUND;Note;Node ID\n11;moves, sadly;4\n;;\n6;;1\n",
        ",node,round,kind,until\n0,1,6.0,leave,\n1,4,11.0,,\n",
        "# round,node\n6,1\n11,4\n",
    ],
)
def test_ordinary_variants(read, text):
    assert read(text) == TWO_LEAVE


def test_every_kind_in_a_sheet_and_in_a_config(read):
    events = (
        ChurnEvent(node=3, round=6),
        ChurnEvent(node=5, round=10, kind="pause", until=20),
        ChurnEvent(node=0, round=11, kind="crash", restart_after=2.5),
        ChurnEvent(node=2, round=40, kind="join"),
    )
    sheet = "Node;Round;Kind;Until;Restart after (s)\n2;40;Join\n3;6\n5;10;Pause;20\n0;11;Crash;;2,5\n"
    assert read(sheet).events == events
    schedule = Schedule(events=events, random=Bernoulli(stay=0.8))
    assert parse_schedule(schedule.model_dump(), 6, None, "churn") == schedule


def test_nodes_are_called_as_in_the_topology(read):
    assert read('{"Brno": 6, "4": 11}', CITIES) == read("brno,6\nESSEN,11\n", CITIES) == TWO_LEAVE
    assert read('{"2": 6, "5": 11}', tuple("123456")) == TWO_LEAVE
    with pytest.raises(InputError, match="node 0 is not among"):
        read('{"0": 6}', tuple("123456"))
    with pytest.raises(InputError, match="node brno cannot leave at round 7"):
        read('{"brno": 6, "BRNO": 7}', CITIES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"99": 6}', "node 99 is not among the 6 nodes"),
        ("node,round\n1,6\n99,7\n", "line 3: node 99"),
        ("oslo,6\n1,7\n", "line 1: node oslo"),
        ('{"1": 6, "01": 11}', "node 1 cannot leave"),
        ('{"1": -1}', "node 1: round"),
        ('{"1": 6.5}', "node 1: round"),
        ('{"1": true}', "round cannot be true"),
        ('{"1": null}', "round: Field required"),
        ('{"1": 6,}', "not valid JSON"),
        ('{"event": []}', "unknown key 'event'"),
        ('{"version": 2}', "version 1, not 2"),
        ('{"random": {"stay": 2}}', "random: stay"),
        ('[{"node": 1, "round": 6, "kynd": "join"}]', "event 1: kynd: unknown key"),
        ('[{"node": 1, "round": 6, "Round": 7}]', "round is given twice"),
        ("node,round,kind\n1,6,pause\n", "line 2.*until"),
        ("node,round\n1,1.000\n", "line 2: round must be a whole number"),
        ("node,round\n1,1,000\n", "line 2.*no column"),
        ("node,round,what\n1,6,join\n", "unknown column 'what'"),
        ("node,join round\n1,6\n", "expected the columns node, round"),
        ("".join(f"{node},3,join\n" for node in range(6)), "no node is present at round 0"),
    ],
)
def test_bad_schedules_name_the_cause(read, text, cause):
    with pytest.raises(InputError, match=f"churn: .*{cause}"):
        read(text)


def test_too_many_events():
    with pytest.raises(InputError, match="churn: a schedule has at most 200,000 events"):
        parse_schedule([{}] * 200_001, 6, None, "churn")


KEYS = st.sampled_from(["events", "random", "node", "round", "kind", "until", "stay", "1", "version"])
LEAVES = st.none() | st.booleans() | st.integers(-1, 7) | st.floats() | st.sampled_from(["pause", "2", ""])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner)))
def test_any_document_is_a_schedule_or_an_input_error(raw):
    try:
        schedule = parse_schedule(raw, 6, None, "churn")
    except InputError:
        return
    assert all(event.node < 6 for event in schedule.events)
