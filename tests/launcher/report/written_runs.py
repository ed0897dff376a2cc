"""Run folders whose logs a test writes itself, so that it knows every right value."""

import contextlib
import csv
import html
import os
import re
import threading
from unittest import mock

import numpy as np
from click.testing import CliRunner

from launcher.cli import main
from launcher.report import server
from launcher.report.contents import Contents
from launcher.report.finding import Finder
from launcher.report.page import Page
from protocol.config.spec import RunSpec
from protocol.record import events as e
from protocol.record.files import take_lock
from protocol.record.folder import RunFolder

HOSTILE = "<img src=x onerror=\"throw 1\"> <b>%{x}</b> &amp; 'q' </script>"
LONG_CLASSES = [
    f"Chronic disease of the lower airway, stage {at:02} of the revised scale, confirmed" for at in range(40)
]


class WrittenRun:
    """Peers on a ring. A round takes a second, in which each peer sends 1,000 bytes."""

    def __init__(self, path, nodes=3, rounds=20, classes=("cat", "dog"), **settings):
        edges = sorted({tuple(sorted((node, (node + 1) % nodes))) for node in range(nodes)})
        given = {"id": path.name[:20], "topology": "ring", "nodes": nodes, "edges": edges}
        self.spec = RunSpec.checked(given | {"train": {"rounds": rounds}} | settings)
        self.path, self.folder, self.classes = path, RunFolder(path), list(classes)
        path.mkdir(parents=True)
        self.folder.spec.write_text(self.spec.to_json())
        self._clocks, self._sent, self._locks = {}, {}, {}

    def log(self, node, *events):
        self.folder.peer(node).path.mkdir(parents=True, exist_ok=True)
        with open(self.folder.peer(node).events, "ab") as log:
            for event in events:
                event.time = event.time or self._clocks[node]
                log.write(e.encode(event))

    def start(self, node, round=0, resumed=False, alive=False):
        self._clocks.setdefault(node, 1e9)
        self._sent[node] = 0
        counts = [10 * (at % self.spec.nodes == node) for at in range(len(self.classes))]
        self.log(
            node,
            e.Start(round=round, launched=self._clocks[node], resumed=resumed, name=self.spec.name(node)),
            e.Ready(samples=sum(counts), class_counts=counts, classes=self.classes, shape=[1, 8, 8]),
            e.Training(round=round, neighbours=sorted(self.spec.neighbours[node])),
        )
        if alive:
            self._locks[node] = take_lock(self.folder.peer(node).pid)

    def train(self, node, rounds, accuracy=50.0, recall=None, idle=None):
        """It is scored after every fifth round. `accuracy` may be a function of the round."""
        events = []
        for round in rounds:
            self._clocks[node] += 1
            self._sent[node] += 1000
            about = {"time": self._clocks[node], "round": round}
            traffic = {"sent": self._sent[node], "received": self._sent[node]}
            merged = sorted(self.spec.neighbours[node])
            events.append(e.RoundClosed(**about, **traffic, loss=1.0, idle=idle, merged=merged, skipped={}))
            if round % 5 == 4:
                score = accuracy(round) if callable(accuracy) else accuracy
                scores = {"accuracy": score, "class_recall": recall or [score] * len(self.classes)}
                events.append(e.Evaluation(**about, **scores, final=False, samples=9, loss=1.0, seconds=0))
        self.log(node, *events)

    def end(self, node, state="finished", round=None):
        self.log(
            node, e.End(state=state, round=self.spec.train.rounds if round is None else round, reason=None)
        )
        self.kill(node)

    def kill(self, node):
        if node in self._locks:
            os.close(self._locks.pop(node))

    def finish(self, nodes=None, **scores):
        """A whole life of those peers, or of all."""
        for node in range(self.spec.nodes) if nodes is None else nodes:
            self.start(node)
            self.train(node, range(self.spec.train.rounds), **scores)
            self.end(node)
        return self

    def condense(self, node):
        """Two images of each class that it holds. Every pixel is 10 times its id."""
        labels = np.repeat(range(node, len(self.classes), self.spec.nodes), 2)
        images = np.full((len(labels), 1, 8, 8), 10 * node, np.uint8)
        np.savez(self.folder.peer(node).synthetic, images=images, labels=labels)


def report(*arguments, expect=0):
    """The command, in this process."""
    done = CliRunner().invoke(main, ["report", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == expect, done.output
    return done


@contextlib.contextmanager
def serving(*paths):
    """The URL of their live page. Its server looks at the folders whenever it is asked."""
    with mock.patch.object(server, "REST", 0), server.Server(server.Watched(paths, 6), 0) as served:
        threading.Thread(target=served.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield served.url
        finally:
            served.shutdown()


def page_of(*paths):
    page = Page(details=6, live=False)
    page.update(Contents(Finder(paths)))
    return page


def closeup_of(path):
    (closeup,) = page_of(path).illustrations.closeups.values()
    return closeup


def named(charts, name):
    (chart,) = (chart for chart in charts if chart.name == name)
    return chart


def column(table, heading):
    return [row[table.headings.index(heading)] for row in table.rows]


def tidy(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())
