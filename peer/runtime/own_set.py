"""A peer's own synthetic set: condensed once, and cached by shard, settings and seed."""

import contextlib
import hashlib
import time
from pathlib import Path

import numpy as np

import condense
from peer.data.cache import writable_cache
from peer.data.records import Samples
from peer.learning.learner import seed_libraries
from peer.methods.method import Method
from peer.runtime.context import Context
from peer.runtime.formats import DamagedFileError, as_set, reading, write_npz
from peer.runtime.store import Store
from peer.tasks.task import Condensed
from protocol.record import events as e
from protocol.wire.messages import SyntheticSet


def own_set(context: Context, method: Method, store: Store) -> SyntheticSet:
    """What this peer shares. With `synthetic.use` off, that is its class counts alone."""
    spec, shard = context.spec, context.shard.train
    samples = Samples(np.zeros((0, *context.sizes.sets.most), context.sizes.sets.dtype), shard.labels[:0])
    if spec.synthetic.use != "off":
        store.log(e.Condensing())
        began, path = time.monotonic(), _cache_path(context, method)
        cached = _read(path)
        made = cached or _condense(context, method, path)
        samples = made.samples
        store.log(
            e.Condensed(
                images=len(samples),
                bytes=samples.inputs.nbytes,
                withheld=made.withheld,
                nearest=made.nearest,
                classes=np.flatnonzero(method.task.counts(samples.labels)).tolist(),
                cached=bool(cached),
                seconds=round(time.monotonic() - began, 3),
            )
        )
    return as_set(
        context.me,
        spec.set_due(context.me),
        method.task.counts(shard.labels).tolist(),
        samples,
        context.sizes,
    )


def _seed(context: Context) -> int:
    return context.spec.seed * 2**16 + context.me


def _cache_path(context: Context, method: Method) -> Path | None:
    """Only built-in tasks' sets are cached: other code may condense in any way, and be edited at any time."""
    if "task" in context.spec.plugins or type(method).condense is not Method.condense:
        return None
    recipe = context.spec.synthetic.model_dump(include={"recipe", "iterations", "size_rule", "source"})
    terms = (condense.VERSION, context.spec.task, context.shard.digest, recipe, _seed(context))
    key = hashlib.sha256(repr((*terms, context.placement.device)).encode())
    folder = writable_cache("sets")
    return folder and folder / f"{key.hexdigest()[:32]}.npz"


def _read(path: Path | None) -> Condensed | None:
    if path is None or not path.exists():
        return None
    with contextlib.suppress(DamagedFileError), reading(path), np.load(path) as file:
        nearest = next(iter(file["nearest"].tolist()), None)
        return Condensed(Samples(file["packed"], file["labels"]), int(file["withheld"]), nearest)
    return None


def _condense(context: Context, method: Method, path: Path | None) -> Condensed:
    seed_libraries(_seed(context))
    made = method.condense(context.shard.train, _seed(context))
    if path:
        nearest = [] if made.nearest is None else [made.nearest]
        samples = made.samples
        write_npz(path, packed=samples.inputs, labels=samples.labels, withheld=made.withheld, nearest=nearest)
    return made
