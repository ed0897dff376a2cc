"""A peer's own synthetic set: condensed once, and cached by shard, settings and seed."""

import dataclasses
import hashlib
import time

import numpy as np

import condense
from peer.data.cache import cache_folder
from peer.data.records import Samples
from peer.runtime.context import Context
from peer.runtime.store import Store, write_npz
from protocol.wire.messages import SyntheticSet


def own_set(context: Context, store: Store, shard_digest: str) -> SyntheticSet:
    """What this peer shares. With `synthetic.use` off, that is its class counts alone."""
    spec, shard, classes = context.spec, context.shard.train, len(context.sizes.classes)
    packed, labels = shard.inputs[:0], shard.labels[:0]
    if spec.synthetic.use != "off":
        packed, labels = _condensed(context, store, shard_digest)
    order = np.argsort(labels, kind="stable")
    counts, shown = (tuple(np.bincount(of, minlength=classes).tolist()) for of in (shard.labels, labels))
    since = spec.set_due(context.me)
    return SyntheticSet(context.me, since, counts, shown, packed.shape[1:], packed[order].tobytes())


def as_images(shared: SyntheticSet, shape: tuple[int, int, int]) -> Samples:
    """A set as receivers train on it."""
    packed = np.frombuffer(shared.payload, np.uint8).reshape(sum(shared.shown), *shared.shape).copy()
    return Samples(condense.unpack(packed, shape[1:]), np.repeat(np.arange(len(shared.shown)), shared.shown))


def _condensed(context: Context, store: Store, shard_digest: str) -> tuple[np.ndarray, np.ndarray]:
    settings, shard, device = context.spec.synthetic, context.shard.train, context.placement.device
    recipe = dataclasses.replace(
        condense.RECIPES[settings.recipe], size_rule=settings.size_rule, source=settings.source
    )
    if settings.iterations is not None:
        recipe = dataclasses.replace(recipe, iterations=settings.iterations)
    seed = context.spec.seed * 2**16 + context.me
    key = hashlib.sha256(repr((condense.VERSION, shard_digest, recipe, seed, device)).encode())
    path = cache_folder() / "sets" / f"{key.hexdigest()[:32]}.npz"
    store.log("condensing")
    began, cached = time.monotonic(), path.exists()
    if not cached:
        made = condense.condense(shard.inputs, shard.labels, recipe, seed=seed, device=device)
        nearest = [] if made.nearest is None else [made.nearest]
        write_npz(path, packed=made.packed, labels=made.labels, withheld=made.withheld, nearest=nearest)
    with np.load(path) as file:
        packed, labels = file["packed"], file["labels"]
        store.log(
            "condensed",
            images=len(labels),
            bytes=packed.nbytes,
            withheld=int(file["withheld"]),
            nearest=next(iter(file["nearest"].tolist()), None),
            cached=cached,
            seconds=round(time.monotonic() - began, 3),
        )
    return packed, labels
