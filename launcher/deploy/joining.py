"""Starts a bundle on its machine, and says what its peers see of the network."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.cli.progress import on_interrupt
from launcher.deploy.hosts import Manifest
from launcher.deploy.stage import HOST, peers_option
from launcher.plan import request
from launcher.runs import children
from launcher.runs.logs import describe
from launcher.runs.reading import Run, Tail
from protocol.config.plugin import plugin_of
from protocol.config.presets import Tree, overlay
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.history import Event, parse

_SHOWN = ("start", "training", "evaluation", "unreachable", "lost", "back", "alone", "crash", "end")
_SHOWN_ONCE = ("dropped", "refused")
_DETAILS = {"start": ("address", "device"), "evaluation": ("accuracy",), "end": ("state", "reason")}


def make_keys(bundle: Bundle) -> list[Path]:
    """The files to hand to the other members."""
    manifest = Manifest.of(bundle)
    if not manifest.private:
        raise InputError(
            f"{bundle.home} came with its keys; for your own, ask for `launcher hosts --private`"
        )
    children.call(HOST, "keys", bundle.home.resolve(), *peers_option(manifest.peers))
    return [bundle.public_key(node) for node in manifest.peers]


def local_settings(
    bundle: Bundle, data: Sequence[str], test: str | None, model: str | None, device: str | None
) -> Tree:
    """Beside a member's own data, only code and paths that the member names are used."""
    manifest, spec = Manifest.of(bundle), bundle.read_spec()
    owners, plugin = [node for node in manifest.peers if node != spec.hub], plugin_of(spec.model.name)
    if manifest.private and not all(bundle.secret_key(node).exists() for node in manifest.peers):
        raise InputError(f"make your keys first: launcher keys {bundle.home}")
    if data or manifest.private:
        if not spec.data.folders or bundle.shards.exists():
            raise InputError(f"--data: {bundle.home} came with its data")
        if plugin and not model:
            raise InputError(f"the model is Python code: read {bundle.model_code}, then name it with --model")
        if spec.data.test and not test:
            raise InputError(f"name your copy of the common test set, {spec.data.test!r}, with --test")
        if len(data) != len(owners):
            names = ", ".join(map(spec.name, owners))
            raise InputError(f"give --data FOLDER once for each peer of this machine: {names}")
    settings: Tree = {"device": device} if device else {}
    if test:
        settings["data.test"] = test
    if model:
        if not plugin:
            raise InputError(f"--model: this run's model is {spec.model.name}, which needs no file")
        settings["model.name"] = str(plugin._replace(file=model.removesuffix(f":{plugin.function}")))
    mine = dict(zip(owners, data, strict=False))
    folders = [mine.get(node, folder) for node, folder in enumerate(spec.data.folders)]
    return overlay(request.layer(settings), {"data": {"folders": folders}})


def join(bundle: Bundle, local: Tree, say: Callable[[str], None]) -> int:
    """Returns the exit status."""
    run, peers = Run(bundle.path), Manifest.of(bundle).peers
    tails = {node: Tail(bundle.peer(node).events) for node in peers}
    for tail in tails.values():
        tail.lines()
    arguments = ["run", bundle.home.resolve(), *peers_option(peers), "--sole", "--local", json.dumps(local)]
    host = children.Host(bundle.host_log, HOST, *arguments)
    on_interrupt(host.interrupt)
    said: set[object] = set()
    status = None
    while status is None:
        status = host.look()
        for node, tail in tails.items():
            for event in parse(tail.lines(), every_round=False):
                if line := _line(run.spec, {"peer": node, **event}, said):
                    say(line)
    run.refresh()
    states = {run.histories[node].state(alive=False) for node in peers}
    if status == 2 or (status == 1 and "failed" not in states):
        raise host.failure()
    if status < 0:
        return 130 if host.stops else 1
    return status


def _line(spec: RunSpec, event: Event, said: set[object]) -> str | None:
    kind = event["event"]
    if kind in _SHOWN_ONCE:
        cause = (event.get("sender"), event.get("address"), event["reason"])
        if cause in said:
            return None
        said.add(cause)
        if "another run" in event["reason"]:
            sender = event["sender"]
            return (
                f"warning: peer {spec.name(sender)} at {spec.addresses[sender]} has another run.json, "
                "model or initial.safetensors than this machine; they will not train together"
            )
    elif kind not in _SHOWN:
        return None
    if kind in _DETAILS:
        kept = ("time", "event", "peer", "round", *_DETAILS[kind])
        event = {key: value for key, value in event.items() if key in kept}
    return describe(spec, event)
