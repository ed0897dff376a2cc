"""The host's steps in a bundle: a run that is spread over containers or machines."""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from peer.host.forking import ChildCall, hold
from peer.host.importing import uncollected
from protocol.config.plugin import ROLE_KEYS
from protocol.config.presets import Tree, nested, overlay
from protocol.config.spec import Address, RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle, sealed_id
from protocol.record.code import helpers_of
from protocol.record.entries import read_directory
from protocol.record.files import take_lock
from protocol.record.roster import with_names


def prepare(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    """It needs neither the members' GPUs nor their memory, so a login node will do."""
    with uncollected():
        from peer.host.dealing import blank_shard, deal
        from peer.host.preflight import preflight
        from peer.host.shards import open_shards

    if arguments.apart:
        shard = blank_shard(spec, bundle)
    else:
        ChildCall(lambda: deal(spec, bundle, range(spec.members), bundle.shards), "reading the data").result()
        shard = max(
            open_shards(bundle.shards, range(spec.members)).values(), key=lambda each: len(each.train)
        )
    preflight(spec.model_copy(update={"device": "cpu"}), bundle, shard, [])
    if spec.model.lora or (spec.model.features and arguments.apart):
        from peer.tasks.frozen import Frozen

        Frozen(spec, shard.schema).backbone.copy_to(bundle.encoder)
    return 0


def make_keys(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.net import keys

    keys.make_keys(bundle, spec, spec.chosen(arguments.peers))
    return 0


def recover(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.host import gates

    gates.check_all(bundle, spec)
    return 0


def run(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.host import gates, watch
    from peer.net import keys

    nodes = arguments.peers if bundle.invitation.exists() else spec.chosen(arguments.peers)
    keys.check(bundle, spec, nodes)
    if spec.open:
        directory = read_directory(bundle, spec, nodes[0])
        spec = with_names(spec, {node: directory.name(node) for node in directory.members})
    if not bundle.initial.is_file():
        raise InputError(f"{bundle.initial} is missing; copy the whole bundle")
    for node in nodes:
        watch.claim(bundle, spec, node)
        bundle.peer(node).stop.unlink(missing_ok=True)
    if arguments.sole:
        hold(take_lock(bundle.lock))
    nodes = [node for node in nodes if not bundle.closed(node).exists()]
    if not nodes:
        return 0
    if arguments.sole:  # `collect` may have left one, which is now out of date
        bundle.summary.unlink(missing_ok=True)

    with uncollected():
        from peer.host import hosting  # only now, so that the members are claimed while torch loads

    agreed_starts = gates.pass_gates(bundle, nodes)
    dealt = bundle.shards if bundle.shards.exists() or not spec.data.folders else None
    contexts = hosting.prepare(spec, bundle, nodes, dealt, range(spec.members) if arguments.contained else ())
    starts = hosting.recover(contexts) | agreed_starts
    code = [Path(plugin.file).expanduser() for plugin in spec.plugins.values()]
    code += [helper for file in code for helper in helpers_of(file).values()]
    agreed = [bundle.initial, *code, *sorted(bundle.inherited.glob("*.npz"))]
    sealed = spec.model_copy(
        update={"id": sealed_id(spec, contexts[nodes[0]].sizes, map(Path.read_bytes, agreed))}
    )
    here: dict[str, Any] = {"spec": sealed, "signals_stop_all": not arguments.sole}
    if arguments.listen:
        here["address"] = (address := json.loads(arguments.listen)) and Address.checked(address)
    contexts = {node: replace(context, **here) for node, context in contexts.items()}
    if arguments.contained:
        watch.exit_once_closed(bundle, nodes)
    return hosting.serve(contexts, starts, arguments.launched)


def conclude(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.host import watch

    hold(take_lock(bundle.lock))
    if arguments.wait:
        recover(bundle, spec, arguments)
    bundle.summary.unlink(missing_ok=True)
    if arguments.wait:
        watch.wait_for_hosts(bundle, spec)

    with uncollected():
        from peer.host import hosting

    everyone, contexts = list(range(spec.members)), {}
    if not spec.data.folders and all((bundle.shards / str(node)).exists() for node in everyone):
        here = spec if spec.device == "cpu" else spec.model_copy(update={"device": "auto"})
        contexts = hosting.prepare(here, bundle, everyone, bundle.shards, training=False)

    from peer.host import scoring

    status = scoring.conclude(spec, bundle, contexts)
    if status == 0:
        watch.close(bundle, spec)
    if arguments.wait:  # `docker compose up` itself says nothing of the outcome
        summary = json.loads(bundle.summary.read_text())
        score = f"test accuracy {summary['accuracy']['mean']:.2f}%" if summary["accuracy"] else None
        print("; ".join(filter(None, [summary["state"], score, summary["error"]])))
    return status


STEPS: dict[str, Callable[[Bundle, RunSpec, argparse.Namespace], int]] = {
    "prepare": prepare,
    "keys": make_keys,
    "recover": recover,
    "run": run,
    "conclude": conclude,
}


def _as_here(bundle: Bundle, local: Tree) -> RunSpec:
    """The run with the bundle's own copies of users' code, and then this machine's settings."""
    spec = bundle.read_spec()
    copies = [
        nested(ROLE_KEYS[role], str(plugin._replace(file=str(bundle.code(role)))))
        for role, plugin in spec.plugins.items()
    ]
    return RunSpec.checked(overlay(spec.model_dump(), *copies, bundle.encoder_settings(spec), local))


def step(arguments: argparse.Namespace) -> int:
    bundle = Bundle.at(arguments.folder.resolve())
    return STEPS[arguments.step](bundle, _as_here(bundle, arguments.local), arguments)
