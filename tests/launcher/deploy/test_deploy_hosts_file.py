import pytest

from launcher.deploy.hosts_file import Machine, read_hosts
from launcher.deploy.seating import spread
from protocol.errors import InputError

PLAIN = [Machine("alpha.example"), Machine("192.0.2.7")]


def read(tmp_path, text):
    (path := tmp_path / "hosts").write_bytes(text.encode())
    return read_hosts(path)


@pytest.mark.parametrize(
    "text",
    [
        "alpha.example\n192.0.2.7",
        "\ufeff# the lab\r\n  Alpha.Example  \r\n\r\n192.0.2.7 # upstairs\r\n",
        "Hosts\nalpha.example\n192.0.2.7\n",
        "Our machines, March\n\nRoom;IP address\n1;alpha.example\n;\n2;192.0.2.7\n",
        "ada@alpha.example\ntcp://192.0.2.7\n",
        '{"1": "192.0.2.7", "0": "alpha.example"}',
        '{"hosts": ["alpha.example", {"host": "192.0.2.7", "port": null}]}',
    ],
)
def test_every_way_to_list_two_machines(tmp_path, text):
    assert read(tmp_path, text) == PLAIN


@pytest.mark.parametrize(
    ("text", "machine"),
    [
        ("alpha:7000", Machine("alpha", 7000)),
        ("alpha, 7000", Machine("alpha", 7000)),
        ("[2001:db8::1]:7000", Machine("2001:db8::1", 7000)),
        ("2001:DB8:0::1", Machine("2001:db8::1")),
        ("localhost", Machine("127.0.0.1")),
        ("alpha slots=4 max_slots=8", Machine("alpha", peers=4)),
        ("alpha:9000 bind=*:7000", Machine("alpha", 9000, "0.0.0.0", 7000)),
        (
            "Name,Advertise,Port,Bind\nZoë,alpha,9000,192.0.2.7",
            Machine("alpha", 9000, "192.0.2.7", name="Zoë"),
        ),
        ('{"north": {"ip": "alpha", "peers": 2}}', Machine("alpha", peers=2, name="north")),
    ],
)
def test_ports_binds_and_counts(tmp_path, text, machine):
    assert read(tmp_path, text) == [machine]


def test_ten_and_more_numbered_machines_keep_their_order(tmp_path):
    text = "{" + ",".join(f'"{key}": "m{key}"' for key in sorted(map(str, range(12)))) + "}"
    assert [machine.host for machine in read(tmp_path, text)] == [f"m{index}" for index in range(12)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alpha\nbeta:4", "line 2: .*write peers=4"),
        ("alpha:70000", "not a port"),
        ("192.0.2.300", "neither an IP address nor a host name"),
        ("$(reboot)", "neither an IP address nor a host name"),
        ("0.0.0.0", "reaches nobody"),
        ("192.0.2.7 alpha", "cannot tell what 'alpha' is"),
        ("alpha bind=eth0", "own IP addresses"),
        ("alpha slot=3", "unknown key 'slot'"),
        ("host,port\nalpha:7000,7001", "another port"),
        ("host,port\n,7000", "line 2: the host is missing"),
        ("host,peers\nalpha,2\nbeta,", "every machine, or for none"),
        ("host,peers\nalpha,0", "not a number of peers"),
        ('{"0": "alpha", "0": "beta"}', "given twice"),
        ('{"0": ["alpha"], "1": "beta"}', "machine 0: expected an address"),
        ("[]", "0 machines"),
        ("alpha\n" * 10_001, "10,001 machines"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_members_take_consecutive_ports_and_never_the_same():
    seats = spread([Machine("a"), Machine("a"), Machine("b", 9000, "192.0.2.7", 7000)], [1, 2, 2], 7400)
    assert [{node: str(address) for node, address in seat.items()} for seat in seats] == [
        {0: "a:7400"},
        {1: "a:7401", 2: "a:7402"},
        {3: "b:9000", 4: "b:9001"},
    ]
    assert seats[2][4].bind_port == 7001
    with pytest.raises(InputError, match="port 9001 of b"):
        spread([Machine("b", 9000), Machine("b", 9001)], [2, 1], 7400)
