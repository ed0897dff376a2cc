"""Starts a bundle on its machine, and says what its peers see of the network."""

import json
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.deploy.hosts import Manifest
from launcher.deploy.stage import peers_option
from launcher.plan import request
from launcher.runs import children
from launcher.runs.logs import describe
from launcher.runs.reading import Run, Tail
from protocol.config.plugin import ROLE_KEYS
from protocol.config.presets import Tree, overlay
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.bundle import Bundle
from protocol.record.files import is_locked
from protocol.record.resume import is_over
from protocol.record.site import LocalLog

SECOND_THOUGHTS = 3.0  # seconds between a Ctrl-C and the stop of every machine
_SHOWN = (e.Start, e.Training, e.Evaluation, e.Unreachable, e.Lost, e.Back, e.Alone, e.Crash, e.End)
_SHOWN_ONCE = (e.Dropped, e.Refused, e.Warned)
_DETAILS = {e.Start: ("address", "device"), e.Evaluation: ("accuracy", "metrics"), e.End: ("state", "reason")}


def make_keys(bundle: Bundle) -> list[Path]:
    """The files to hand to the other members."""
    manifest = Manifest.of(bundle)
    if not manifest.private:
        raise InputError(
            f"{bundle.home} came with its keys; for your own, ask for `launcher hosts --private`"
        )
    children.call("keys", bundle.home.resolve(), *peers_option(manifest.peers))
    return [bundle.public_key(node) for node in manifest.peers]


def local_settings(
    bundle: Bundle, data: Sequence[str], test: str | None, device: str | None, **code: str | None
) -> Tree:
    """Beside a member's own data, only code and paths that the member names are used.

    `code` has the files that the member gave for the model, the method and the task.
    """
    manifest, spec = Manifest.of(bundle), bundle.read_spec()
    owners = [node for node in manifest.peers if node != spec.hub]
    if manifest.private and not all(bundle.secret_key(node).exists() for node in manifest.peers):
        raise InputError(f"make your keys first: launcher keys {bundle.home}")
    if data or manifest.private:
        if not spec.data.folders or bundle.shards.exists():
            raise InputError(f"--data: {bundle.home} came with its data")
        for role in spec.plugins:
            if not code.get(role):
                raise InputError(
                    f"the {role} is Python code: read {bundle.code(role)}, then name it with --{role}"
                )
        if spec.data.test and not test:
            raise InputError(f"name your copy of the common test set, {spec.data.test!r}, with --test")
        if len(data) != len(owners):
            names = ", ".join(map(spec.name, owners))
            raise InputError(f"give --data FOLDER once for each peer of this machine: {names}")
    settings: Tree = {"device": device} if device else {}
    if test:
        settings["data.test"] = test
    for role, file in code.items():
        plugin = spec.plugins.get(role)
        if file and not plugin:
            built_in = request.value_at(spec.model_dump(), ROLE_KEYS[role])
            raise InputError(f"--{role}: this run's {role} is {built_in}, which needs no file")
        if file and plugin:
            settings[ROLE_KEYS[role]] = str(plugin._replace(file=file.removesuffix(f":{plugin.function}")))
    mine = dict(zip(owners, data, strict=False))
    folders = [mine.get(node, folder) for node, folder in enumerate(spec.data.folders)]
    planners = {"source": "", "summaries": []} if manifest.private else {}  # its files are not read here
    return overlay(request.layer(settings), {"data": {"folders": folders, **planners}})


class _Interrupts:
    """A stop reaches all machines at once, so a Ctrl-C first waits for a second, which ends only this one."""

    def __init__(self, host: children.Host) -> None:
        self._host = host
        self._stop_at: float | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._take)

    def _take(self, number: int, _: object) -> None:
        if self._stop_at is not None:
            self._host.kill()
        elif number == signal.SIGTERM:
            self._stop_at = time.monotonic()
        else:
            self._stop_at = time.monotonic() + SECOND_THOUGHTS
            print(
                f"\nstopping every machine in {SECOND_THOUGHTS:g} s; "
                "press Ctrl-C again before then to take out only this one",
                file=sys.stderr,
            )

    def stop_if_due(self) -> None:
        if self._stop_at is not None and time.monotonic() >= self._stop_at and not self._host.stops:
            self._host.interrupt()
            print("stopping at a common round; press Ctrl-C again to stop at once", file=sys.stderr)


def join(bundle: Bundle, local: Tree, say: Callable[[str], None]) -> int:
    """Returns the exit status."""
    run, peers = Run(bundle.path), Manifest.of(bundle).peers
    tails = [(n, Tail(path)) for n in peers for path in (LocalLog(bundle, n).path, bundle.peer(n).events)]
    for _, tail in tails:
        tail.events()
    arguments = [bundle.home.resolve(), *peers_option(peers), "--sole", "--local", json.dumps(local)]
    host = children.Host(bundle.host_log, "run", *arguments)
    interrupts = _Interrupts(host)
    said: set[object] = set()
    status, running = None, True
    while running:
        interrupts.stop_if_due()
        if status is not None:  # the host was killed, and its peers go on
            time.sleep(children.LOOK_EVERY)
        status = host.look()
        running = status is None or (status < 0 and any(is_locked(bundle.peer(node).pid) for node in peers))
        for node, tail in tails:
            for event in tail.events():
                if line := _line(run.spec, node, event, said):
                    say(line)
    run.refresh()
    states = {run.histories[node].state(alive=False) for node in peers}
    if status == 2 or (status == 1 and "failed" not in states):
        raise host.failure()
    if status in (1, 130):
        return status
    if "interrupted" in states or (host.stops and not _all_over(run, peers)):
        return 130
    if "failed" in states:
        return 1
    return _report_killed(bundle, run, peers, say)


def _all_over(run: Run, peers: Sequence[int]) -> bool:
    return all(is_over(run.spec, node, run.histories[node]) for node in peers)


def _report_killed(bundle: Bundle, run: Run, peers: Sequence[int], say: Callable[[str], None]) -> int:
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
                f"warning: peer {spec.name(event.sender)} at {spec.addresses[event.sender]} has another "
                "run.json, model or initial.safetensors than this machine; they will not train together"
            )
    elif not isinstance(event, _SHOWN):
        return None
    return describe(spec, node, event, _DETAILS.get(type(event), ()))
