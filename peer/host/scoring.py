"""After the run: score the survivors on the departed members' data, and write the summary.

This is the experimenter's measure, taken by processes of its own. No peer ever sees those samples.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from peer.data.records import Samples
from peer.host.devices import Placement, cores
from peer.host.forking import ChildCall
from peer.learning.evaluation import evaluate
from peer.runtime.context import Context
from peer.runtime.formats import read_tensors
from peer.runtime.store import Store
from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.files import wait_until_unlocked, write_atomically
from protocol.record.folder import RunFolder
from protocol.record.history import GONE
from protocol.record.roster import logged_here, read_roster
from protocol.record.summary import EXIT_STATUS, summarize


def conclude(spec: RunSpec, run: RunFolder, contexts: Mapping[int, Context]) -> int:
    """`contexts` are those of all members, or none where their data is not here. Returns the exit status."""
    stores = {node: Store(run.peer(node)) for node in logged_here(run, spec)}
    for store in stores.values():  # wait for any peer that someone else restarted
        wait_until_unlocked(store.folder.pid)
    spec, histories = read_roster(run, spec)
    summary = summarize(spec, histories)
    survivors = [peer["id"] for peer in summary["peers"] if peer["state"] == "finished"]
    leavers = [peer["id"] for peer in summary["peers"] if peer["state"] in GONE]
    shards = [contexts[node].shard.train for node in leavers if node in contexts]
    may_look = not spec.data.folders and spec.privacy.epsilon is None  # no budget covers such a score
    if survivors and any(shards) and may_look and summary["state"] != "interrupted":
        began, samples = time.monotonic(), Samples.joined(shards)
        if spec.evaluation.samples:
            samples = samples.take(
                np.random.default_rng(0).permutation(len(samples))[: spec.evaluation.samples]
            )
        scores = _score(contexts.get(survivors[0], contexts[0]), survivors, samples)
        seconds = round(time.monotonic() - began, 3)
        for node, metrics in scores.items():
            accuracy = metrics.get("accuracy")
            event = e.Departed(
                accuracy=accuracy, metrics=metrics, leavers=leavers, samples=len(samples), seconds=seconds
            )
            stores[node].open()
            stores[node].log(event)
            histories[node].add(event)
        summary = summarize(spec, histories)
    write_atomically(run.summary, json.dumps(summary, indent=2) + "\n")
    return EXIT_STATUS[summary["state"]]


def _score(context: Context, survivors: Sequence[int], samples: Samples) -> dict[int, e.Scores]:
    scorers = 1 if context.placement.slice else min(cores(), len(survivors))
    context = replace(context, placement=Placement(context.placement.slice, threads=cores() // scorers))
    calls = [
        ChildCall(
            partial(_score_each, context, survivors[turn::scorers], samples),
            "scoring on the departed members' data",
        )
        for turn in range(scorers)
    ]
    return {node: scores for call in calls for node, scores in call.result().items()}


def _score_each(context: Context, nodes: Sequence[int], samples: Samples) -> dict[int, e.Scores]:
    task, model = context.load_model()
    scores = {}
    for node in nodes:
        model.load_state_dict(read_tensors(context.run.peer(node).model)[0])
        scores[node] = evaluate(model, task, samples)
        scores[node].pop("class_recall", None)
    return scores
