"""A hosts file: a list or table of machines, an MPI hostfile, or JSON such as decentralizepy's ip.json."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.inputs.files import blame, is_json, parse_json, read_text
from launcher.inputs.tables import Headings, Row, parse_table, plain, whole
from protocol.config.spec import Address, ip_of
from protocol.errors import InputError

MAX_MACHINES = 10_000
FIRST_PORT = 1024
DIALS_OUT = "dial-out"  # in place of the host of a machine that cannot be reached
HEADINGS: Headings = {
    "host": (
        *("hosts", "hostname", "hostnames", "address", "addresses", "addr", "ip", "ips", "ipaddress"),
        *("advertise", "advertised", "advertisedaddress", "public", "publicip", "publicaddress"),
    ),
    "port": ("firstport", "advertisedport", "publicport"),
    "bind": ("bound", "listen", "bindaddress", "boundaddress", "bindhost", "bindip"),
    "bind_port": ("boundport", "listenport"),
    "peers": ("slots", "count", "nodes", "procs", "processes"),
    "name": ("machine", "machines", "server", "servers", "site", "member", "label"),
}
_MEANING = {word: column for column, words in HEADINGS.items() for word in (plain(column), *words)}
_LABEL = r"(?!-)[a-z0-9_-]{1,63}"
_HOST_NAME = re.compile(rf"({_LABEL}\.)*(?!\d+\.?$){_LABEL}\.?")
_ENDPOINT = re.compile(r"(?:tcp://)?(?:[\w.-]+@)?(?:\[(.*)\](?::(.*))?|([^:]*):([^:]*)|(.*))", re.S)

Record = dict[str, str]


@dataclass(frozen=True)
class Machine:
    """Its peers take consecutive ports from `port`, and from `bind_port` where they listen on others."""

    host: str
    port: int | None = None
    bind: str | None = None
    bind_port: int | None = None
    peers: int | None = None
    name: str | None = None

    @property
    def dials_out(self) -> bool:
        return self.host == DIALS_OUT


def read_hosts(path: str | Path) -> list[Machine]:
    with blame(path):
        text = read_text(path)
        in_json = is_json(text) and not re.match(r"\s*\[[0-9a-fA-F]*:", text)  # [::1]:7000 is an address
        records = _from_json(parse_json(text)) if in_json else _from_table(text)
        if not 1 <= len(records) <= MAX_MACHINES:
            raise InputError(f"it names {len(records):,} machines; give 1 to {MAX_MACHINES:,}")
        machines = []
        for where, record in records:
            with blame(where):
                machines.append(_machine(record))
        if len({machine.peers is None for machine in machines}) > 1:
            raise InputError("give the number of peers for every machine, or for none")
        return machines


def _from_json(tree: Any) -> list[tuple[str, Record]]:
    if isinstance(tree, dict) and len(tree) == 1 and isinstance(inner := next(iter(tree.values())), list):
        tree = inner
    if isinstance(tree, list):
        tree = dict(enumerate(tree))
    numbered = all(whole(str(key).strip()) is not None for key in tree)
    records = []
    for key in sorted(tree, key=lambda key: whole(str(key).strip()) or 0) if numbered else tree:
        entry = tree[key] if isinstance(tree[key], dict) else {"host": tree[key]}
        with blame(where := f"machine {key!s:.80}"):
            given = [(name, value) for name, value in entry.items() if value is not None]
            if any(isinstance(value, list | dict | bool) for _, value in given):
                raise InputError("expected an address, or an object with host, port, bind, peers and name")
            record = _record([(name, str(value).strip()) for name, value in given])
        records.append((where, record if numbered else {"name": key, **record}))
    return records


def _from_table(text: str) -> list[tuple[str, Record]]:
    table = parse_table(text, 2 * MAX_MACHINES)
    headed = table.headed(HEADINGS, ["host"]) or table.headed(HEADINGS, ["name"])
    if headed and len(headed.header.cells) > 1:
        if "host" not in headed.columns:
            raise headed.header.fault("no column is headed host, address or ip")
        records = [(f"line {row.line}", headed.record(row)) for row in headed.rows]
        return [(where, record) for where, record in records if record]
    return [(f"line {row.line}", _words(row)) for row in (headed.rows if headed else table.rows)]


def _words(row: Row) -> Record:
    """A line without a header above it: the address, perhaps a port, and then words such as slots=4."""
    pairs = [("host", row.cells[0])]
    with blame(f"line {row.line}"):
        for cell in row.cells[1:]:
            key, equals, value = cell.partition("=")
            if not equals and whole(cell) is None:
                raise InputError(
                    f"cannot tell what {cell!r:.80} is; write one machine a line, put # before a title, "
                    "and name further columns in a header (host, port, bind, peers, name)"
                )
            if plain(key) != "maxslots":
                pairs.append((key, value) if equals else ("port", cell))
        return _record(pairs)


def _record(pairs: list[tuple[str, str]]) -> Record:
    record: Record = {}
    for key, value in pairs:
        column = _MEANING.get(plain(key))
        if column is None:
            raise InputError(f"unknown key {key!r:.80}; use {', '.join(HEADINGS)}")
        if column in record:
            raise InputError(f"the {column} is given twice")
        record[column] = value
    return record


def _machine(record: Record) -> Machine:
    if not record.get("host"):
        raise InputError("the host is missing")
    host, port = _endpoint(record["host"], record.get("port"))
    if host in ("0.0.0.0", "::"):
        raise InputError(f"{host} reaches nobody; give the address at which the others find this machine")
    bind, bind_port = _bound(record.get("bind", "*"), record.get("bind_port"))
    peers = whole(record["peers"]) if "peers" in record else None
    if "peers" in record and (peers is None or peers < 1):
        raise InputError(f"{record['peers']!r:.80} is not a number of peers; give 1 or more")
    return Machine(host, port, bind if "bind" in record else None, bind_port, peers, record.get("name"))


def listening_address(listen: str, bind: str | None) -> Address:
    """From `--listen` and `--bind`. The host may be 0.0.0.0, for whichever address the others see."""
    host, port = _endpoint(f"0.0.0.0{listen}" if re.fullmatch(r":\d+", listen) else listen, None)
    if port is None:
        raise InputError(f"{listen!r:.80} has no port; give HOST:PORT")
    interface, bind_port = _bound(bind, None) if bind else (None, None)
    own = host if (ip := ip_of(host)) and (ip.is_loopback or ip.is_unspecified) else None
    return Address(host=host, port=port, bind=interface or own, bind_port=bind_port)


def _bound(text: str, port_cell: str | None) -> tuple[str, int | None]:
    bind, port = _endpoint(text.replace("*", "0.0.0.0"), port_cell)
    if ip_of(bind) is None:
        raise InputError(f"bind {bind!r}: give one of the machine's own IP addresses, not a name")
    return bind, port


def _endpoint(text: str, port_cell: str | None) -> tuple[str, int | None]:
    match = _ENDPOINT.fullmatch(text.lower())
    assert match is not None
    host = (match[1] or match[3] or match[5] or "").strip()
    host = "127.0.0.1" if host == "localhost" else host
    if ip_of(host) is None and not (len(host) <= 253 and _HOST_NAME.fullmatch(host)):
        raise InputError(f"{text!r:.80} is neither an IP address nor a host name")
    ports = {_port(given.strip()) for given in (match[2], match[4], port_cell) if given is not None}
    if len(ports) > 1:
        raise InputError(f"{text} has another port beside it, {port_cell}")
    return str(ip_of(host) or host), next(iter(ports), None)


def _port(text: str) -> int:
    port = whole(text)
    if port is None or not FIRST_PORT <= port <= 65_535:
        hint = f"; for a number of peers, write peers={port}" if port and 0 < port < FIRST_PORT else ""
        raise InputError(f"{text!r:.80} is not a port from {FIRST_PORT} to 65535{hint}")
    return port
