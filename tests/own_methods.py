"""Methods and tasks as users would write them."""

import random
from collections import Counter, defaultdict, deque

import numpy as np
import torch

from peer import api


class TopK(api.Method):
    """Sends only some weights, and keeps state of many kinds without a line of code to save it."""

    defaults = {"lr": 0.1, "exchange.catch_up": 2}

    class Settings(api.Settings):
        K: int = api.Field(default=200, ge=1)

    def __init__(self, peer):
        super().__init__(peer)
        self.known = self.model.weights.clone()
        self.optimizer = torch.optim.RMSprop(self.model.parameters, eps=1.0)
        self.recent = deque(maxlen=3)
        self.heard = Counter()
        self.gaps = defaultdict(list)
        self.draws = np.random.default_rng(peer.id)

    def share(self):
        noise = torch.rand(1).item() + random.random() + np.random.rand() + self.draws.random()
        index = (self.model.weights - self.known).abs().topk(self.settings.K).indices
        self.known[index] = self.model.weights[index]
        return {"flag": torch.tensor(True), "index": index.int(), "value": self.known[index] + noise * 1e-4}

    def mix(self, received):
        for other in received:
            index = other["index"].long()
            gap = other["value"] - self.model.weights[index]
            self.heard[other.peer] += 1
            self.gaps[other.peer] = [*self.gaps[other.peer][-2:], gap.mean()]
            self.recent.append(gap.std())
            self.model.weights[index] += other.weight * gap + 1e-3 * sum(self.recent) / self.heard[other.peer]
            self.model.weights[0] += 1e-3 * sum(self.gaps[other.peer])
        self.log(partners=len(received))


class Sines(api.Task):
    """A number from 6 readings, at four sites that each see one part of the range."""

    defaults = {"partition": "groups"}

    class Settings(api.Settings):
        noise: float = 0.05

    def load(self, source):
        draws = np.random.default_rng(0)
        inputs = draws.normal(size=(1600, 2, 3))
        labels = np.sin(inputs[:, 0, 0]) + 0.5 * inputs[:, 1, 1] + draws.normal(0, self.settings.noise, 1600)
        sites = np.array(["a", "b", "c", "d"])[np.digitize(inputs[:, 0, 0], [-0.7, 0, 0.7])]
        return api.Dataset(api.Samples(inputs, labels), groups=sites)

    def metrics(self, outputs, labels):
        return super().metrics(outputs, labels) | {"worst": (outputs.squeeze(1) - labels).abs().max()}
