"""Condense every shard, train LeNet on the shared images alone, and compare with random real images.

python experiments/synthetic_only.py DATA OWNERS.npy
"""

import time
from dataclasses import replace

import click
import numpy as np
import torch
import torch.nn.functional as F

from condense import RECIPES, condense
from peer.data import images as datasets
from peer.data.cache import cache_folder
from peer.learning import models

BATCH, PEAK_RATE, WARM_UP = 32, 2e-3, 50


def signed(images: torch.Tensor) -> torch.Tensor:
    return (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)


def jitter(images: torch.Tensor) -> torch.Tensor:
    """Scale by up to 20% and shift. Colour pictures also flip, and shift by 4 pixels in place of 2."""
    count, channels, height, width = images.shape
    colour = channels > 1
    scale = 1 + 0.2 * (2 * torch.rand(count, 2) - 1)
    if colour:
        scale[:, 0] *= 2 * torch.randint(2, (count,)) - 1
    shift = (
        ((2 * torch.rand(count, 2) - 1) * (4 if colour else 2)).round() * 2 / torch.tensor([width, height])
    )
    affine = torch.cat([scale.diag_embed(), shift[..., None]], dim=2)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def accuracy_after_training(shared: datasets.Samples, data: datasets.Dataset, steps: int, seed: int) -> float:
    """Train a new LeNet on class-balanced batches of `shared`, and score it on the test set."""
    torch.manual_seed(seed)
    model = models.build("lenet", data.shape, len(data.classes))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    images, labels = torch.tensor(shared.inputs), torch.tensor(shared.labels)
    batches = torch.multinomial(1 / labels.bincount()[labels], steps * BATCH, replacement=True)
    for step, rows in enumerate(batches.split(BATCH)):
        optimizer.param_groups[0]["lr"] = PEAK_RATE * min((step + 1) / WARM_UP, 1 - step / steps)
        optimizer.zero_grad()
        F.cross_entropy(model(signed(jitter(images[rows].float()))), labels[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        guesses = [model(signed(part)).argmax(1) for part in torch.tensor(data.test.inputs).split(100)]
    return float((torch.cat(guesses).numpy() == data.test.labels).mean())


@click.command(help=__doc__)
@click.argument("source", metavar="DATA")
@click.argument("owners_file", metavar="OWNERS.npy", type=click.Path(exists=True, dir_okay=False))
@click.option("--recipe", "name", type=click.Choice(list(RECIPES)), default="fast", show_default=True)
@click.option("--steps", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def main(source: str, owners_file: str, name: str, steps: int, seed: int) -> None:
    torch.set_num_threads(1)
    data, owners = datasets.load(source, cache=cache_folder()), np.load(owners_file)
    if owners.shape != data.train.labels.shape:
        raise click.UsageError(f"{owners_file} must name an owner for each of {len(data.train)} samples")
    recipe = RECIPES[name]
    trials = {"synthetic": recipe, "real, full size": replace(recipe, source="real", tiles=1)}
    if recipe.tiles_for(data.shape) > 1:
        trials["real, shrunken"] = replace(recipe, source="real")
    print(f"{'set':16} images withheld nearest CPU seconds accuracy")
    for title, trial in trials.items():
        began = time.process_time()
        sets = [
            condense(data.train.inputs[owners == i], data.train.labels[owners == i], trial, seed=seed + i)
            for i in np.unique(owners).tolist()
        ]
        seconds = time.process_time() - began
        shared = datasets.Samples(
            np.concatenate([s.images for s in sets]), np.concatenate([s.labels for s in sets])
        )
        if not len(shared):
            raise click.UsageError("no owner has enough samples of any class to share an image")
        withheld, nearest = (
            sum(s.withheld for s in sets),
            min(s.nearest for s in sets if s.nearest is not None),
        )
        accuracy = accuracy_after_training(shared, data, steps, seed)
        print(
            f"{title:16} {len(shared):6} {withheld:8} {nearest:7.1f} {seconds:11.1f} {accuracy:8.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
