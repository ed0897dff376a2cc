"""A run's synthetic images, by class and by the peer that made them."""

import contextlib
import io
import zipfile
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from launcher.report import charts as c
from launcher.report.followed import FollowedRun

MAX_CLASSES, MAX_IMAGES, MAX_IN_A_ROW, MAX_SIDE = 200, 160, 16, 48


def gallery(run: FollowedRun, classes: list[str]) -> c.Gallery | None:
    if run.spec.synthetic.source == "real":  # raw samples stay out of a page that may be passed on
        return None
    files = []
    for node in run.learners:
        with contextlib.suppress(FileNotFoundError):
            path = run.folder.peer(node).synthetic
            files.append((run.spec.name(node), path, path.stat().st_mtime_ns))
    return _gallery(tuple(files), tuple(classes))


@lru_cache(maxsize=16)
def _gallery(files: tuple[tuple[str, Path, int], ...], classes: tuple[str, ...]) -> c.Gallery | None:
    """`files` has each owner, its set, and when that changed."""
    offers, total = defaultdict(list), 0
    for owner, path, _ in files:
        try:
            with np.load(path) as file:
                images, labels = file["images"], file["labels"]
        except OSError, ValueError, EOFError, zipfile.BadZipFile:  # copied only in part
            continue
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[1] not in (1, 3):  # not pictures
            return None
        total += len(labels)
        step = -(-max(images.shape[2:]) // MAX_SIDE)
        for label in np.unique(labels):
            offers[int(label)].append(
                (owner, images[labels == label][:MAX_IN_A_ROW, :, ::step, ::step].copy())
            )
    if not offers:
        return None
    shown = sorted(offers)[:MAX_CLASSES]
    room = min(max(2, MAX_IMAGES // len(shown)), MAX_IN_A_ROW)
    rows = []
    for label in shown:
        owners = offers[label][:room]
        each = min(room // len(owners), 6)
        strips = [_strip(owner, images[:each]) for owner, images in owners]
        rows.append((classes[label], strips, len(offers[label]) - len(owners)))
    caption = f"Some of the {total:,} synthetic images, by class. Under each is the peer that made it."
    caption += c.only_first(len(offers), MAX_CLASSES, "classes")
    caption += f" {len(classes) - len(offers):,} classes have none here." * (len(offers) < len(classes))
    return c.Gallery(name="synthetic", title="Synthetic images", caption=caption, rows=rows)


def _strip(owner: str, images: np.ndarray) -> c.Strip:
    pixels = np.concatenate(list(images), axis=2).transpose(1, 2, 0)
    png = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(png, "png")
    return c.Strip(owner, len(images), png.getvalue())
