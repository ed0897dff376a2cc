"""One run, peer by peer: its charts and its table."""

import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from launcher.cli.summary_table import percent
from launcher.report.curves import leavers
from launcher.report.drawing import ALARM, HALF, WIDE, Chart, canvas, heatmap, name_ticks
from launcher.report.tables import Table
from launcher.report.timeline import story, timeline, topology
from launcher.runs.reading import Run
from protocol.record import events as e

GALLERY_ROWS, GALLERY_COLUMNS, GALLERY_SIDE = 12, 24, 48


def charts(run: Run) -> Iterator[Chart]:
    stories = {node: story(run, node) for node in run.histories}
    yield topology(run, stories)
    yield timeline(run, stories)
    peers = {node: run.histories[node] for node in run.learners}
    ready = {node: found for node, history in peers.items() if (found := history.last(e.Ready))}
    classes = next((event.classes for event in ready.values()), None)
    if not classes:
        return
    counts = {node: event.class_counts for node, event in ready.items()}
    caption = "Training samples of each class. Peers that are gone have red names."
    yield Chart("classes", "Who held what", caption, _by_peer(run, classes, counts, "Purples", "samples"))
    recall = {
        node: last.class_recall
        for node, past in peers.items()
        if (last := past.evaluation) and last.class_recall
    }
    if recall:
        figure = _by_peer(run, classes, recall, "YlGnBu", "recall, %")
        yield Chart("recall", "Who knows what", "Test recall at each peer's last evaluation.", figure)
    if run.spec.synthetic.source != "real":  # raw samples stay out of a page that may be passed on
        yield from _gallery(run, classes)


def _by_peer(run: Run, classes: list[str], rows: dict[int, list], colours: str, unit: str) -> Figure:
    values = np.array(list(rows.values()), dtype=float)
    figure = canvas(HALF, 4.4)
    axes = figure.subplots()
    heatmap(axes, values, max(1, values.max()) if unit == "samples" else 100, colours, unit)
    name_ticks(axes, "x", classes, most=20)
    name_ticks(axes, "y", [run.spec.name(node) for node in rows], most=24)
    axes.set(xlabel="class", ylabel="peer")
    nodes, gone = list(rows), set(leavers(run))
    for place, label in zip(axes.get_yticks(), axes.get_yticklabels(), strict=True):
        if nodes[int(place)] in gone:
            label.set(color=ALARM, weight="bold")
    return figure


def _gallery(run: Run, classes: list[str]) -> Iterator[Chart]:
    """A row for each class, with its images taken from its owners in turn."""
    offers, total = defaultdict(list), 0
    for node in run.learners:
        try:
            with np.load(run.folder.peer(node).synthetic) as file:
                images, labels = file["images"], file["labels"]
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # absent, or copied only in part
            continue
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[1] not in (1, 3):  # not pictures
            return
        total += len(labels)
        step = -(-max(images.shape[2:]) // GALLERY_SIDE)
        for label in np.unique(labels):
            offers[int(label)].append(images[labels == label][:GALLERY_COLUMNS, :, ::step, ::step].copy())
    shown = sorted(offers)[:GALLERY_ROWS]
    if not shown:
        return
    height, width = offers[shown[0]][0].shape[2:]
    mosaic = np.full((len(shown), height + 1, GALLERY_COLUMNS, width + 1, 3), 255, np.uint8)
    for row, label in enumerate(shown):
        in_turn = (
            image for turn in itertools.zip_longest(*offers[label]) for image in turn if image is not None
        )
        for column, image in enumerate(itertools.islice(in_turn, GALLERY_COLUMNS)):
            mosaic[row, :height, column, :width] = image.transpose(1, 2, 0)
    figure = canvas(WIDE, 0.2 + 0.43 * len(shown) * height / width)
    axes = figure.subplots()
    extent = (0, GALLERY_COLUMNS, len(shown) - 0.5, -0.5)
    picture = mosaic.reshape(len(shown) * (height + 1), -1, 3)
    axes.imshow(picture, extent=extent, aspect=height / width, interpolation="none")
    name_ticks(axes, "y", [classes[label] for label in shown])
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    caption = f"Some of the {total:,} synthetic images that peers made, by class."
    yield Chart("synthetic", "Synthetic images", caption, figure)


def peer_table(run: Run) -> Table:
    rows = []
    for peer in run.summary()["peers"]:
        history = run.histories[peer["id"]]
        row = [peer["name"], "no log" if history.phase == "waiting" else peer["state"], str(peer["round"])]
        row += ["-" if peer["samples"] is None else f"{peer['samples']:,}"]
        row += [percent(peer["accuracy"]), percent(peer["departed_accuracy"])]
        rows.append(row + [f"{history.bytes[way] / 1e6:,.1f}" for way in ("sent", "received")])
    headings = ["peer", "state", "rounds", "samples", "test %", "departed %", "sent MB", "received MB"]
    return Table("Peers", "Test accuracy is that of a peer's last evaluation.", headings, rows, 2)
