"""The host's steps in a run folder on one machine."""

import argparse

from peer.host.forking import hold
from peer.net import keys
from protocol.record.folder import RunFolder


def start(run: RunFolder, arguments: argparse.Namespace) -> int:
    spec = run.read_spec()
    nodes = spec.chosen(arguments.peers)
    whole = len(nodes) == spec.members
    if whole:
        hold(run.lock)
    for node in nodes:
        run.peer(node).stop.unlink(missing_ok=True)

    from peer.host import hosting, scoring  # only now, so that the run is locked while torch loads

    contexts = hosting.prepare(spec, run, nodes)
    if whole:
        keys.make_keys(run, nodes)
    keys.check(run, spec.members, nodes)
    run.summary.unlink(missing_ok=True)
    status = hosting.serve(contexts, arguments.launched, arguments.resume)
    return scoring.conclude(spec, run, contexts) if whole else status


def check(run: RunFolder) -> int:
    from peer.host import hosting

    spec = run.read_spec()
    hosting.prepare(spec, run, spec.chosen(None))
    return 0
