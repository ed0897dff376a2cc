"""Write four small sites of Fashion-MNIST, and the exam on which private-fashion.toml scores them."""

from pathlib import Path

import click
import numpy as np

from peer.data import images
from peer.data.cache import cache_folder

SITES, CLASSES_EACH, PICTURES = 4, 2, 100


@click.command(help=__doc__)
@click.argument("source")
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", type=click.IntRange(0), default=0, help="Decides which pictures the sites get.")
@click.option("--validation", is_flag=True, help="Make the exam of training pictures that no site has.")
def main(source: str, out: Path, seed: int, validation: bool) -> None:
    data, random = images.load(source, cache=cache_folder()), np.random.default_rng(seed)
    classes = SITES * CLASSES_EACH
    rows = [random.permutation(np.flatnonzero(data.train.labels == label)) for label in range(classes)]
    held = np.stack([own[:PICTURES] for own in rows]).reshape(SITES, -1)
    parts = {f"site-{site}": data.train.take(chosen) for site, chosen in enumerate(held)}
    parts["exam"] = data.test.take(data.test.labels < classes)
    if validation:
        parts["exam"] = data.train.take(np.concatenate([own[-400:] for own in rows]))
    out.mkdir(parents=True, exist_ok=True)
    for name, samples in parts.items():
        np.savez(out / f"{name}.npz", images=samples.inputs, labels=samples.labels)


if __name__ == "__main__":
    main()
