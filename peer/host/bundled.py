"""The host of a run that is spread over containers or machines: `python -P -m peer.host.bundled STEP FOLDER`.

prepare   once, where the run is planned: deal the shards, and write the initial model
keys      make the key pairs of some members
run       on each machine or in each container: run its members, from where they were
conclude  where the logs have come together: score the run, and write summary.json
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from peer.host import local as host
from peer.host.entry import main
from peer.host.forking import ChildCall
from protocol.config.plugin import plugin_of
from protocol.config.presets import Tree, overlay
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle, sealed_id


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m peer.host.bundled", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("folder", type=Path, help="written by launcher compose, slurm or hosts")
    parser.add_argument("--peers", type=host.ids, help="the members, as in 0,3,4 (default: all)")
    parser.add_argument("--local", type=json.loads, default={}, help="this machine's own settings, as JSON")
    parser.add_argument("--apart", action="store_true", help="prepare: the members read their own folders")
    parser.add_argument("--contained", action="store_true", help="run: one of a machine's containers")
    parser.add_argument("--sole", action="store_true", help="run: no other host uses this folder")
    parser.add_argument("--wait", action="store_true", help="conclude: first wait for every member's host")
    parser.add_argument("--launched", type=float, default=time.time(), help=argparse.SUPPRESS)
    return parser.parse_args()


def prepare(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    """It needs neither the members' GPUs nor their memory, so a login node will do."""
    from peer.host.shards import blank_shard, deal, open_shards

    if arguments.apart:
        shard = blank_shard(spec)
    else:
        ChildCall(lambda: deal(spec, bundle, range(spec.members), bundle.shards), "reading the data").result()
        shard = open_shards(bundle.shards, [0])[0]

    from peer.host.preflight import preflight

    preflight(spec.model_copy(update={"device": "cpu"}), bundle, shard, [])
    return 0


def make_keys(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.net import keys

    keys.make_keys(bundle, host.members(spec, arguments.peers))
    return 0


def run(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.host import watch
    from peer.net import keys

    nodes = host.members(spec, arguments.peers)
    keys.check(bundle, spec.members, nodes)
    if not bundle.initial.is_file():
        raise InputError(f"{bundle.initial} is missing; copy the whole bundle")
    for node in nodes:
        if watch.is_claimed(bundle, node):
            raise InputError(f"peer {spec.name(node)} is already running from {bundle.home}")
        bundle.peer(node).path.mkdir(parents=True, exist_ok=True)
        bundle.peer(node).stop.unlink(missing_ok=True)
        host.hold(bundle.claim(node))
    if arguments.sole:
        host.hold(bundle.lock)
    nodes = [node for node in nodes if not bundle.closed(node).exists()]
    if not nodes:
        return 0
    dealt = bundle.shards if bundle.shards.exists() or not spec.data.folders else None
    contexts = host.prepare(spec, bundle, nodes, dealt, range(spec.members) if arguments.contained else ())
    plugin = plugin_of(spec.model.name)
    agreed = [bundle.initial, *([Path(plugin.file).expanduser()] if plugin else [])]
    sealed = spec.model_copy(
        update={"id": sealed_id(spec, contexts[nodes[0]].sizes, map(Path.read_bytes, agreed))}
    )
    contexts = {node: replace(context, spec=sealed) for node, context in contexts.items()}
    if arguments.contained:
        watch.exit_once_closed(bundle, nodes)
    return host.serve(contexts, arguments.launched)


def conclude(bundle: Bundle, spec: RunSpec, arguments: argparse.Namespace) -> int:
    from peer.host import watch

    host.hold(bundle.lock)
    bundle.summary.unlink(missing_ok=True)
    if arguments.wait:
        watch.wait_for_hosts(bundle, spec)
    everyone, contexts = list(range(spec.members)), {}
    if not spec.data.folders and all((bundle.shards / str(node)).exists() for node in everyone):
        here = spec if spec.device == "cpu" else spec.model_copy(update={"device": "auto"})
        contexts = host.prepare(here, bundle, everyone, bundle.shards, training=False)

    from peer.host import scoring as conclusion

    status = conclusion.conclude(spec, bundle, contexts)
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
    "run": run,
    "conclude": conclude,
}


def _as_here(bundle: Bundle, local: Tree) -> RunSpec:
    spec = bundle.read_spec()
    plugin = plugin_of(spec.model.name)
    copied = {"model": {"name": str(plugin._replace(file=str(bundle.model_code)))}} if plugin else {}
    return RunSpec.checked(overlay(spec.model_dump(), copied, local))


def _step() -> int:
    arguments = parse_arguments()
    bundle = Bundle.at(arguments.folder.resolve())
    return STEPS[arguments.step](bundle, _as_here(bundle, arguments.local), arguments)


if __name__ == "__main__":
    main(_step)
