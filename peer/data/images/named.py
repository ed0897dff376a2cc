"""The data sets that have a name."""

import socket
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from peer.data.images.assemble import Found, assemble
from peer.data.images.stored import locked
from peer.data.labels import hold_out
from peer.data.records import Dataset, Samples
from protocol.errors import InputError

# torchvision's class, and the folder that it makes
DOWNLOADS = {
    "mnist": ("MNIST", "MNIST"),
    "fashion-mnist": ("FashionMNIST", "FashionMNIST"),
    "cifar10": ("CIFAR10", "cifar-10-batches-py"),
}
_SILENCE_SECONDS = 30


def digits() -> Found:
    """scikit-learn's 1,797 handwritten digits, which come with it."""
    from sklearn.datasets import load_digits

    data = load_digits()
    whole = Samples(np.rint(data.images * 255 / 16).astype(np.uint8), data.target)
    split = hold_out(Dataset(whole, whole.take(np.arange(0))))
    return assemble([(part.inputs, part.labels) for part in (split.train, split.test)])


def downloaded(name: str, cache: Path) -> Path:
    """The data set's folder in `cache`. It appears only once the download is whole."""
    kind, folder = DOWNLOADS[name]
    target = cache / folder
    try:
        if not _is_filled(target):
            with locked(cache / f"{name}.lock"):
                if not _is_filled(target):
                    _download(kind, target)
    except (OSError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"cannot download it into {cache} ({cause}); if you have a copy, pass its path: --dataset FOLDER"
        ) from error
    return target


def _is_filled(folder: Path) -> bool:
    return any(path.is_file() for path in folder.rglob("*"))


def _download(kind: str, target: Path) -> None:
    import torchvision.datasets

    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # torchvision sets none, and would wait for ever
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            with redirect_stdout(sys.stderr):
                getattr(torchvision.datasets, kind)(scratch, download=True)
            # A failed download by torchvision itself leaves empty folders.
            for empty in sorted(target.rglob("*"), reverse=True):
                empty.rmdir()
            Path(scratch, target.name).rename(target)
    finally:
        socket.setdefaulttimeout(before)
