"""Data sets by name, path or function, as uint8 arrays. Nothing here imports torch unless it must."""

from peer.data.images.inputs import read_inputs
from peer.data.images.loading import load, load_each
from peer.data.images.preprocessing import RELEASED, describe
from peer.data.records import Dataset, Samples

__all__ = ["RELEASED", "Dataset", "Samples", "describe", "load", "load_each", "read_inputs"]
