"""A canary audit in one run (Steinke, Nasr and Jagielski, 2023), of what a member gives away.

    python -m experiments.audit --method relay --epsilon 1

A coin decides for each canary whether member 0 holds it. From the files of member 1, the audit guesses the
coins. Too many right guesses prove that ε is above some bound, which must stay under the run's own ε.
"""

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file
from scipy import stats

from launcher import api

CANARIES, WIDTH = 600, 1024  # in so many dimensions, random canaries overlap little
FILLERS = 1000  # known samples beside them, without which a member would find nothing worth sending
GUESSED = 0.25  # the share of canaries that is guessed to be held, and the share that is guessed not to be
DOUBT = 0.05  # the chance that the bound is too high


class Canaries(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    held: np.ndarray

    @classmethod
    def drawn(cls, seed: int = 0) -> Canaries:
        random = np.random.default_rng(seed)
        inputs = random.normal(size=(CANARIES, WIDTH)).astype(np.float32)
        inputs -= inputs.mean(axis=1, keepdims=True)  # so that they are at right angles to the fillers
        return cls(inputs, random.integers(2, size=CANARIES), random.random(CANARIES) < 0.5)

    def shard(self) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and labels of the member that is audited."""
        labels = np.arange(FILLERS) % 2
        fillers = np.repeat(2 * labels[:, None] - 1, WIDTH, axis=1).astype(np.float32)
        return np.concatenate([fillers, self.inputs[self.held]]), np.append(labels, self.labels[self.held])

    def lower_bound(self, by_class: np.ndarray, delta: float = 1e-5) -> float:
        """On ε. `by_class` has a row for each class, which leans towards the canaries that taught it."""
        scores = (self.inputs @ (by_class[1] - by_class[0])) * (2 * self.labels - 1)
        ranked, each = self.held[np.argsort(scores)], round(GUESSED * len(scores))
        right = int(ranked[-each:].sum() + (~ranked[:each]).sum())
        # Under ε, right guesses are no likelier than with a coin of e^ε to 1, but for this much owed to δ.
        chance = stats.beta.ppf(DOUBT - 2 * len(scores) * delta, max(1, right), 2 * each - right + 1)
        return max(0, math.log(chance / (1 - chance)))


def audit(folder: Path, **flags: Any) -> tuple[float, dict[str, float] | None]:
    """The lower bound from a real run with `flags`, and the privacy that its summary states."""
    canaries, others = Canaries.drawn(), Canaries.drawn(seed=1)
    sources = [str(folder / f"{member}.npz") for member in range(2)]
    inputs, labels = canaries.shard()
    np.savez(sources[0], x=inputs, y=labels)
    np.savez(sources[1], x=others.inputs[:20], y=others.labels[:20])
    np.savez(folder / "test.npz", x=others.inputs[-20:], y=others.labels[-20:])
    settings = {"data.folders": sources, "data.test": folder / "test.npz", "network.silence": 120}
    fixed: dict[str, Any] = {
        "task": "arrays",
        "model": "linear",
        "topology": "full",
        "rounds": 20,
        "eval_every": 0,
    }
    result = api.start(out=folder / "run", settings=settings | {"network.startup": 300}, **fixed | flags)
    return canaries.lower_bound(_seen_by_member_1(result.path)), result.summary["privacy"]


def _seen_by_member_1(run: Path) -> np.ndarray:
    """The class means of member 0's set or, without sets, how the model has moved."""
    if (path := run / "peers/1/sets/0.npz").exists():
        with np.load(path) as file:
            parts = np.split(file["packed"], file["shown"][:1])
        return np.stack([part.sum(0) / max(1, len(part)) for part in parts])
    first, last = load_file(run / "initial.safetensors"), load_file(run / "peers/1/model.safetensors")
    return next(last[name] - first[name] for name in last if last[name].ndim == 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--method", default="relay")
    parser.add_argument("--epsilon", default="1")
    with tempfile.TemporaryDirectory() as folder:
        bound, stated = audit(Path(folder), **vars(parser.parse_args()))
    print(f"ε is at least {bound:.2f}, with {1 - DOUBT:.0%} confidence; the run states {stated}")


if __name__ == "__main__":
    main()
