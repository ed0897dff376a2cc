"""Starts a bundle on its machine, and says what its peers see of the network."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.cli.progress import on_interrupt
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
    return overlay(request.layer(settings), {"data": {"folders": folders}})


def join(bundle: Bundle, local: Tree, say: Callable[[str], None]) -> int:
    """Returns the exit status."""
    run, peers = Run(bundle.path), Manifest.of(bundle).peers
    tails = {node: Tail(bundle.peer(node).events) for node in peers}
    for tail in tails.values():
        tail.events()
    arguments = [bundle.home.resolve(), *peers_option(peers), "--sole", "--local", json.dumps(local)]
    host = children.Host(bundle.host_log, "run", *arguments)
    on_interrupt(host.interrupt)
    said: set[object] = set()
    status = None
    while status is None:
        status = host.look()
        for node, tail in tails.items():
            for event in tail.events():
                if line := _line(run.spec, node, event, said):
                    say(line)
    run.refresh()
    states = {run.histories[node].state(alive=False) for node in peers}
    if status == 2 or (status == 1 and "failed" not in states):
        raise host.failure()
    if status < 0:
        return 130 if host.stops else 1
    return status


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
