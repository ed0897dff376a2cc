"""The host's steps in a run folder on one machine."""

import argparse

from peer.host.forking import hold
from peer.host.importing import uncollected
from peer.net import keys
from protocol.config.spec import RunSpec
from protocol.record.files import take_lock
from protocol.record.folder import RunFolder


def start(run: RunFolder, arguments: argparse.Namespace) -> int:
    """Until the input and the stored files are accepted, run.json and the summary stay as they were."""
    spec = RunSpec.model_validate_json(arguments.spec.read_bytes()) if arguments.spec else run.read_spec()
    nodes = spec.chosen(arguments.peers)
    whole = len(nodes) == spec.members
    if whole:
        hold(take_lock(run.lock) if arguments.lock is None else arguments.lock)
    for node in nodes:
        run.peer(node).stop.unlink(missing_ok=True)

    with uncollected():
        from peer.host import hosting, scoring  # only now, so that the run is locked while torch loads

    contexts = hosting.prepare(spec, run, nodes, training=not arguments.score_only)
    if whole:
        keys.make_keys(run, spec, nodes)
    keys.check(run, spec, nodes)
    starts = hosting.recover(contexts)
    if arguments.spec:
        arguments.spec.replace(run.spec)
    if arguments.score_only:
        return scoring.conclude(spec, run, contexts)
    run.summary.unlink(missing_ok=True)
    status = hosting.serve(contexts, starts, arguments.launched)
    return scoring.conclude(spec, run, contexts) if whole else status


def check(run: RunFolder) -> int:
    with uncollected():
        from peer.host import hosting

    spec = run.read_spec()
    hosting.prepare(spec, run, spec.chosen(None))
    return 0
