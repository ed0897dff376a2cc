"""Starts a bundle on its machine, and says what its peers see of the network."""

import json
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from launcher.deploy import outbox
from launcher.deploy.choices import Choices
from launcher.deploy.hosts import Manifest
from launcher.deploy.stage import peers_option
from launcher.runs import children
from launcher.runs.logs import describe
from launcher.runs.reading import Run, Tail
from protocol.config.spec import Address, RunSpec
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.resume import is_over
from protocol.record.site import LocalLog

Say = Callable[[str], object]

_SHOWN = (e.Start, e.Training, e.Evaluation, e.Unreachable, e.Lost, e.Back, e.Alone, e.Crash, e.End, e.Member)
_SHOWN_ONCE = (e.Dropped, e.Refused, e.Warned)
_DETAILS = {
    e.Start: ("address", "device"),
    e.Evaluation: ("accuracy", "metrics"),
    e.End: ("state", "reason"),
    e.Member: ("name", "state", "address"),
}


def make_keys(bundle: Bundle) -> list[Path]:
    """The files to hand to the other members."""
    manifest = Manifest.of(bundle)
    if not manifest.private:
        raise InputError(
            f"{bundle.home} came with its keys; for your own, ask for `launcher hosts --private`"
        )
    children.call("keys", bundle.home.resolve(), *peers_option(manifest.peers))
    return [bundle.public_key(node) for node in manifest.peers]


class Ending(NamedTuple):
    status: int  # for the exit
    interrupted_here: bool  # by a signal, and not by a stop of the whole run


class _Interrupts:
    """A first Ctrl-C takes this machine out in good order, and a second kills its peers."""

    def __init__(self, host: children.Host) -> None:
        self._host = host
        in_main_thread = threading.current_thread() is threading.main_thread()
        self._before = dict.fromkeys((signal.SIGINT, signal.SIGTERM) if in_main_thread else ())

    def __enter__(self) -> None:
        self._before = {number: signal.signal(number, self._take) for number in self._before}

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _take(self, *_: object) -> None:
        self._host.interrupt()
        if self._host.stops == 1:
            print(
                "\ntaking out only this machine; `launcher stop` would stop them all. "
                "Press Ctrl-C again to end it at once",
                file=sys.stderr,
            )


def printable(text: str) -> str:
    """Another member's words, without any that could control the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else "?" for char in text)


def knock(bundle: Bundle, address: Address | None, *options: str) -> tuple[list[str], Any]:
    """Whom this machine can reach, and its address as the others find it. It spends a bundle's invitation."""
    place = [
        *peers_option(Manifest.of(bundle).peers),
        "--listen",
        address.model_dump_json() if address else "null",
    ]
    try:
        found = children.ask("knock", bundle.home.resolve(), *place, *options)
    except (InputError, ChildProcessError) as error:
        raise type(error)(printable(str(error))) from None
    return list(map(printable, found["lines"])), found["address"]


def _host_arguments(bundle: Bundle, run: Run, given: Choices, say: Say) -> list[object]:
    choices, peers = given.over(Choices.kept(bundle)), Manifest.of(bundle).peers
    arguments = [bundle.home.resolve(), *peers_option(peers), "--sole"]
    arguments += ["--local", json.dumps(choices.settings(bundle))]
    if run.spec.open and not run.running and not _all_over(run, peers):
        is_founder = not run.spec.is_invited(peers[0])
        is_planned = is_founder and peers[0] not in run.spec.dial_out
        lines, address = knock(bundle, choices.address(run.spec.addresses[peers[0]] if is_planned else None))
        for line in lines:
            say(line)
        arguments += ["--listen", json.dumps(address)] * bool(choices.listen)
        if is_founder and run.spec.quorum > 1 and not any(run.histories[node].round for node in peers):
            say(f"the first round begins once {run.spec.quorum} members are there")
    if not run.running:
        choices.keep(bundle)
    return arguments


def join(bundle: Bundle, given: Choices, say: Say) -> Ending:
    """Run the peers until they end. What is not `given` is as the last time."""
    peers = Manifest.of(bundle).peers
    for node in peers:
        bundle.peer(node).path.mkdir(parents=True, exist_ok=True)
    run = Run(bundle.path)
    if all(run.histories[node].phase == "removed" for node in peers):
        raise InputError(_shut_out(run, peers[0]))
    tails = [(n, Tail(path)) for n in peers for path in (LocalLog(bundle, n).path, bundle.peer(n).events)]
    for _, tail in tails:
        tail.events()
    host = children.Host(bundle.host_log, "run", *_host_arguments(bundle, run, given, say))
    said: set[object] = set()
    status, running = None, True
    with _Interrupts(host):
        while running:
            if status is not None:  # the host was killed, and its peers go on
                time.sleep(children.LOOK_EVERY)
            status = host.look()
            news = [(node, event) for node, tail in tails for event in tail.events()]
            run.refresh()
            running = status is None or (status < 0 and not run.alive.isdisjoint(peers))
            for line in filter(None, (_line(run.spec, node, event, said) for node, event in news)):
                say(line)
    filled = outbox.fill(bundle, peers)
    ending = Ending(_outcome(bundle, run, host, status or 0, say), bool(host.stops))
    say(f"for whoever collects: {filled}")
    return ending


def _outcome(bundle: Bundle, run: Run, host: children.Host, status: int, say: Say) -> int:
    peers = Manifest.of(bundle).peers
    states = {run.histories[node].state(alive=False) for node in peers}
    if status == 2 or (status == 1 and "failed" not in states):
        raise host.failure()
    if status in (1, 130):
        return status
    if states & {"interrupted", "suspended"} or (host.stops and not _all_over(run, peers)):
        return 130
    if "failed" in states:
        return 1
    if states == {"removed"}:
        raise ChildProcessError(_shut_out(run, peers[0]))
    return _report_killed(bundle, run, peers, say)


def _shut_out(run: Run, node: int) -> str:
    end = run.histories[node].last(e.End)
    cause = printable(str(end and end.reason))
    return f"{run.spec.name(node)} is no longer a member: {cause}; to come back, it needs a new invitation"


def _all_over(run: Run, peers: Sequence[int]) -> bool:
    return all(is_over(run.spec, node, run.histories[node]) for node in peers)


def _report_killed(bundle: Bundle, run: Run, peers: Sequence[int], say: Say) -> int:
    """Returns the exit status. As on one machine, a run that finished without a peer has not failed."""
    killed = [node for node in peers if not _all_over(run, [node]) and not bundle.closed(node).exists()]
    text = f"peer {', '.join(map(run.spec.name, killed))} was killed before the last round"
    if killed and not any(run.histories[node].phase == "finished" for node in peers):
        raise ChildProcessError(
            f"{text}; to come back, run the same `launcher join` command again while the others go on"
        )
    if killed:
        say(f"warning: {text}")
    return 0


def _line(spec: RunSpec, node: int, event: e.Event, said: set[object]) -> str | None:
    if isinstance(event, _SHOWN_ONCE):
        cause = tuple(value for key, value in e.as_dict(event).items() if key not in ("time", "round"))
        if cause in said:
            return None
        said.add(cause)
        if isinstance(event, e.Dropped) and "another run" in event.reason:
            return (
                f"warning: peer {spec.name(event.sender)} has another "
                "run.json, model or initial.safetensors than this machine; they will not train together"
            )
    elif not isinstance(event, _SHOWN):
        return None
    return describe(spec, node, event, _DETAILS.get(type(event), ()))
