"""One peer's real worker and gate, on real files, in the test's own process and without a network."""

import numpy as np

from launcher.plan import request
from launcher.plan.planning import plan
from peer.data.records import Dataset, Samples
from peer.host.devices import Placement
from peer.host.inheritance import carried_on
from peer.host.preflight import preflight
from peer.host.shards import Shard
from peer.runtime.context import Context
from peer.runtime.store import Store
from peer.runtime.worker import Worker
from protocol.node import actions as a
from protocol.record import events as e
from protocol.record.folder import RunFolder
from protocol.record.ledger import Ledger


def blobs(count=400, width=8, classes=2, seed=0):
    """Rows of numbers whose classes lie well apart."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    inputs = random.normal(size=(count, width)) + 3 * np.eye(classes, width)[labels]
    return Samples(inputs.astype(np.float32), labels)


class LonePeer:
    """Member 0 of three. To make another in the same folder is to restart it after a crash."""

    def __init__(self, folder, train, test=None, classes=2, warnings=(), **settings):
        asked = {"nodes": 3, "topology": "ring", "rounds": 20, "device": "cpu", "model": "linear"}
        asked |= {"task": "images" if train.inputs.dtype == np.uint8 else "arrays"}
        asked |= {} if "data.folders" in settings else {"epsilon": 8}
        self.spec = plan(request.layer(asked | settings), apart=True).spec.model_copy(update={"id": "lone"})
        scaling = {} if self.spec.task == "images" else {"mean": 0, "std": 1}
        data = Dataset(train, train, tuple(map(str, range(classes))), scaling)
        schema = carried_on(self.spec, RunFolder(folder), [data])[0].schema
        shard = Shard(train, train.head(0) if test is None else test, schema, warnings=warnings)
        self.run = RunFolder(folder)
        self.folder = self.run.peer(0)
        self.folder.path.mkdir(parents=True, exist_ok=True)
        self.run.spec.write_text(self.spec.to_json())
        self.sizes, *_ = preflight(self.spec, self.run, shard, [])
        store = Store(self.folder)
        store.open()
        context = Context(self.spec, self.sizes, self.run, 0, shard, Placement())
        self._worker = Worker(context, store, None, None, report=lambda _: None)
        self.ready = self._worker._prepare()
        self.learner, self.do = self._worker._learner, self._worker._do
        if self.ready.own and self.spec.spreads_sets:
            self.do(a.AddSets((self.ready.own,)))

    def train(self, rounds, first=0):
        """What it sends in the last of them."""
        for round in range(first, first + rounds):
            self.trained = self.do(a.TrainSteps(round, self.ready.steps, neighbours=(1, 2)))
            self.do(a.Merge(round, ()))
        return np.frombuffer(self.trained.payload, np.float32)

    def conclude(self, state="finished"):
        self.do(a.Conclude(state, self.spec.train.rounds))

    @property
    def ledger(self):
        return Ledger.read(Ledger.path(self.folder))

    def events(self, kind):
        return [event for event in self.folder.read_events() if isinstance(event, kind)]

    def warnings(self, kind):
        return [event.text for event in self.events(e.Warned) if event.topic == kind]
