"""After the run: score the survivors on the departed members' data, and write the summary.

This is the experimenter's measure, taken by processes of its own. No peer ever sees those samples.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import safetensors.torch

from peer.data.records import Samples
from peer.host.devices import Placement, cores
from peer.host.forking import ChildCall
from peer.learning.evaluation import evaluate
from peer.runtime.context import Context
from peer.runtime.store import Store
from protocol.config.spec import RunSpec
from protocol.record.files import wait_until_unlocked, write_atomically
from protocol.record.folder import RunFolder
from protocol.record.history import GONE
from protocol.record.summary import EXIT_STATUS, summarize


def conclude(spec: RunSpec, run: RunFolder, contexts: Mapping[int, Context]) -> int:
    """`contexts` are those of all members, or none where their data is not here. Returns the exit status."""
    stores = {node: Store(run.peer(node)) for node in range(spec.members)}
    for store in stores.values():  # wait for any peer that someone else restarted
        wait_until_unlocked(store.folder.pid)
    histories = {node: store.history() for node, store in stores.items()}
    summary = summarize(spec, histories)
    survivors = [peer["id"] for peer in summary["peers"] if peer["state"] == "finished"]
    leavers = [peer["id"] for peer in summary["peers"] if peer["state"] in GONE]
    samples = sum(len(contexts[node].shard.train.labels) for node in leavers if contexts)
    if survivors and samples and not spec.data.folders and summary["state"] != "interrupted":
        began = time.monotonic()
        accuracies = _score(contexts, survivors, leavers)
        seconds = round(time.monotonic() - began, 3)
        scored = min(samples, spec.evaluation.samples or samples)
        for node, accuracy in accuracies.items():
            stores[node].open()
            stores[node].log("departed", accuracy=accuracy, leavers=leavers, samples=scored, seconds=seconds)
            histories[node] = stores[node].history()
        summary = summarize(spec, histories)
    write_atomically(run.summary, json.dumps(summary, indent=2).encode() + b"\n")
    return EXIT_STATUS[summary["state"]]


def _score(
    contexts: Mapping[int, Context], survivors: Sequence[int], leavers: Sequence[int]
) -> dict[int, float]:
    first = contexts[survivors[0]]
    shards = [contexts[node].shard.train for node in leavers]
    images = np.concatenate([shard.inputs for shard in shards])
    labels = np.concatenate([shard.labels for shard in shards])
    if first.spec.evaluation.samples:
        chosen = np.random.default_rng(0).permutation(len(labels))[: first.spec.evaluation.samples]
        images, labels = images[chosen], labels[chosen]
    scorers = 1 if first.placement.slice else min(cores(), len(survivors))
    scorer = Context(
        first.spec, first.sizes, first.run, first.me, first.shard, Placement(first.placement.slice)
    )
    parts = zip(np.array_split(images, scorers), np.array_split(labels, scorers), strict=True)
    calls: list[Callable[[], list[float]]] = [
        partial(_count_right, scorer, survivors, Samples(*part)) for part in parts if len(part[1])
    ]
    errands = [ChildCall(call, "scoring on the departed members' data") for call in calls]
    right = np.sum([errand.result() for errand in errands], axis=0).round()
    return dict(zip(survivors, (100 * right / len(labels)).tolist(), strict=True))


def _count_right(context: Context, survivors: Sequence[int], split: Samples) -> list[float]:
    model = context.load_model(str(context.run.initial))
    counts = []
    for node in survivors:
        model.module.load_state_dict(safetensors.torch.load_file(context.run.peer(node).model))
        scores = evaluate(model, split, len(context.sizes.classes), None)
        counts.append(scores["accuracy"] / 100 * len(split.labels))
    return counts
