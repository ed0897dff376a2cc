import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from launcher.inputs.schedules import read_schedule
from launcher.inputs.trace_command import trace
from launcher.inputs.traces import read_trace
from protocol.errors import InputError

INTERVALS = "node,start,end\na,0,100\nb,0,30\nb,50,80\nc,20,100\n"
STORY = [(2, 2, "join"), (1, 3, "pause", 5), (1, 8, "leave")]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.csv"

    def saved(text):
        path.write_text(text)
        return path

    return saved


def story(schedule):
    return [tuple(event.model_dump(exclude_none=True).values()) for event in schedule.events]


def online(schedule, nodes, round):
    return set(range(nodes)) - {
        event.node
        for event in schedule.events
        if (round < event.round if event.kind == "join" else event.round <= round < (event.until or 10**9))
    }


@pytest.mark.parametrize(
    "text",
    [
        INTERVALS,
        INTERVALS + "Total,70,310\n",
        "a 0 100\nb 0 30\nb 50 80\nc 20 100\n",
        "Uptime\n\nEnd;Device;Start\n80,0;b;50\n100;A;0\n25;b;0\n30;B;10\n;c;20\n",
        "node,start (min),end (min)\n2,7,15\n0,5,15\n1,5,8\n1,10,13\n",
        "node,start,end\na,2025-03-01T00:00Z,2025-03-01T10:00Z\nb,2025-03-01T01:00+01:00,2025-03-01T03:00Z\n"
        "b,2025-03-01 05:00Z,2025-03-01 08:00Z\nc,2025-03-01T02:00Z,\n",
        "0,add,n1\n0,add,n2\n20,add,n3\n30,remove,n2\n50,add,n4\n80,remove,n4\n100,remove,n1\n",
        "Node,Time,Event\nn1,0,Add\nn3,20,Add\nn2,30,Remove\nn2,50,Add\nn2,80,Remove\nn1,100,Remove\n",
    ],
)
def test_arrivals_gaps_and_departures(saved, text):
    assert story(read_trace(saved(text), 3, 10)) == STORY


def test_options(saved):
    path = saved(INTERVALS)
    assert story(read_trace(path, 3, 10, departures="crash"))[-1] == (1, 8, "crash")
    assert story(read_trace(path, 3, 6, seconds_per_round=10)) == STORY[:2]
    assert story(read_trace(path, 3, 1000, seconds_per_round=10)) == STORY
    assert story(read_trace(path, 5, 10)) == STORY
    path = saved("0,add,a\n0,add,b\n3000,remove,b\n")
    assert story(read_trace(path, 2, 10, seconds_per_round=1)) == [(1, 3, "leave")]


def test_a_machine_that_finds_no_vacant_peer_is_left_out(saved):
    assert story(read_trace(saved(INTERVALS + "d,90,100\n"), 2, 10)) == [STORY[1], (1, 8, "pause", 9)]


def test_a_trace_serves_as_a_schedule_and_knows_the_topologys_names(saved):
    assert story(read_schedule(saved(INTERVALS), 3, None, 10)) == STORY
    assert story(read_schedule(saved(INTERVALS), 3, ("c", "b", "a"), 10))[0] == (0, 2, "join")
    with pytest.raises(InputError, match="needs a number of rounds"):
        read_schedule(saved(INTERVALS), 3, None, None)


@pytest.mark.parametrize(("name", "peak"), [("spot-g4dn-trace.csv", 24), ("spot-p3-trace.csv", 32)])
def test_with_a_peer_for_each_instance_at_the_peak_the_head_count_is_the_traces(shared, name, peak):
    path = shared / "scenarios" / name
    rows = [line.split(",") for line in path.read_text().split()]
    first, minutes = int(rows[0][0]), (int(rows[-1][0]) - int(rows[0][0])) // 60_000
    schedule = read_trace(path, peak, minutes)
    for minute in range(minutes):
        due = [change for time, change, _ in rows if int(time) <= first + minute * 60_000]
        assert len(online(schedule, peak, minute)) == due.count("add") - due.count("remove")
    small = read_schedule(path, 16, None, 100)
    assert {"pause", "leave"} <= {event.kind for event in small.events} and online(small, 16, 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node,start,end\n", "no rows"),
        ("node,start,end\na,9,3\n", "line 2: the end, 3, is before"),
        ("node,start,end\na,01/02/2024,03/02/2024\n", "line 2: '01/02/2024' is not"),
        ("node,start,end\na,0,2024-01-02\n", "line 2.*the first time is a number"),
        ("node;start;end\na;0;1,000\n", "line 2: '1,000' is not"),
        ("node,start,duration\na,0,5\n", "line 1: expected the columns node, start, end"),
        ("n/a,add,a\n5,add,b\n", "line 1: 'n/a' is not"),
        ("a,0,1,000\n", "line 1.*no column"),
        ("0,add,a\n5,drop,a\n", "line 2: expected a time, add or remove"),
        ("0,add,a\n5,add,a\n", "line 2.*already online"),
    ],
)
def test_bad_traces_name_the_cause(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_trace(saved(text), 3, 10)


@given(
    st.lists(st.tuples(st.sampled_from("012abc"), st.integers(0, 50), st.integers(0, 30)), min_size=1),
    st.integers(1, 6),
    st.integers(1, 40),
    st.none() | st.floats(0.01, 100),
)
def test_any_intervals_give_a_schedule_that_can_start(saved, rows, nodes, rounds, step):
    path = saved("".join(f"{node},{start},{start + length}\n" for node, start, length in rows))
    schedule = read_trace(path, nodes, rounds, step)
    assert online(schedule, nodes, 0)
    assert all(event.node < nodes and (event.until or event.round) < rounds for event in schedule.events)


def test_the_command_writes_a_schedule_and_never_overwrites(saved, tmp_path):
    out = tmp_path / "schedule.json"
    arguments = [str(saved(INTERVALS)), "--nodes", "3", "--rounds", "10"]
    printed = CliRunner().invoke(trace, arguments).stdout
    assert CliRunner().invoke(trace, [*arguments, "--out", str(out)]).exit_code == 0
    assert story(read_schedule(out, 3, None, None)) == STORY
    again = CliRunner().invoke(trace, [*arguments, "--departures", "crash", "--out", str(out)])
    assert isinstance(again.exception, InputError) and "already exists" in str(again.exception)
    assert out.read_text() == printed
