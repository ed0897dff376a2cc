"""A peer's own synthetic set: condensed once, and cached by shard, settings and seed."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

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


class Made(NamedTuple):
    set: Condensed
    cached: bool


def no_samples(context: Context) -> Samples:
    """A set of none."""
    form = context.sizes.sets
    return Samples(np.zeros((0, *form.most), form.dtype), context.shard.train.labels[:0])


def own_set(context: Context, store: Store, counts: np.ndarray, make: Callable[[], Made]) -> SyntheticSet:
    """What this peer shares. With `synthetic.use` off, that is its class counts alone."""
    spec, samples = context.spec, no_samples(context)
    if spec.synthetic.use != "off":
        store.log(e.Condensing())
        began = time.monotonic()
        made, cached = make()
        samples = made.samples
        strata = samples.labels if context.sizes.classes else np.zeros(len(samples), int)
        store.log(
            e.Condensed(
                images=len(samples),
                bytes=samples.inputs.nbytes,
                withheld=made.withheld,
                nearest=made.nearest,
                classes=np.unique(strata).tolist(),
                cached=cached,
                seconds=round(time.monotonic() - began, 3),
            )
        )
    return as_set(context.me, spec.set_due(context.me), counts.tolist(), samples, context.sizes)


def condensed(context: Context, method: Method) -> Made:
    """The set of a peer without a privacy budget."""
    path = _cache_path(context, method)
    if cached := read_condensed(path):
        return Made(cached, cached=True)
    seed_libraries(seed_of(context))
    made = method.condense(context.shard.train, seed_of(context))
    if path:
        write_condensed(path, made)
    return Made(made, cached=False)


def seed_of(context: Context) -> int:
    return context.spec.seed * 2**16 + context.me


def _cache_path(context: Context, method: Method) -> Path | None:
    """Only built-in tasks' sets are cached: other code may condense in any way, and be edited at any time."""
    if "task" in context.spec.plugins or type(method).condense is not Method.condense:
        return None
    recipe = context.spec.synthetic.model_dump(include={"recipe", "iterations", "size_rule", "source"})
    terms = (condense.VERSION, context.spec.task, context.shard.digest, recipe, seed_of(context))
    key = hashlib.sha256(repr((*terms, context.placement.device)).encode())
    folder = writable_cache("sets")
    return folder and folder / f"{key.hexdigest()[:32]}.npz"


def read_condensed(path: Path | None) -> Condensed | None:
    if path is None or not path.exists():
        return None
    with contextlib.suppress(DamagedFileError), reading(path), np.load(path) as file:
        nearest = next(iter(file["nearest"].tolist()), None)
        return Condensed(Samples(file["packed"], file["labels"]), int(file["withheld"]), nearest)
    return None


def write_condensed(path: Path, made: Condensed) -> None:
    nearest, samples = [] if made.nearest is None else [made.nearest], made.samples
    write_npz(path, packed=samples.inputs, labels=samples.labels, withheld=made.withheld, nearest=nearest)
