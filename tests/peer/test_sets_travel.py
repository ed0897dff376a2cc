"""Pictures from the file, through condensation and the wire, to another peer's batches."""

import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st
from networks import make_spec
from sample_pictures import PictureFolder, picture_folders

from condense import unpack
from peer.data.records import Samples
from peer.runtime.formats import as_set
from peer.tasks.registry import make_task
from protocol.config.sizes import MODEL, ArrayForm, Sizes
from protocol.wire.encoding import Encoding
from protocol.wire.payload import set_arrays
from protocol.wire.seals import thinned


def varied(samples, count):
    """Enough distinct pictures of each class for a set, each with blotches of its own."""
    rows = np.concatenate([np.flatnonzero(samples.labels == label)[:1].repeat(count) for label in (0, 1)])
    channels, *size = samples.inputs.shape[1:]
    coarse = np.random.default_rng(0).integers(0, 128, (len(rows), channels, 8, 8), np.uint8)
    coarse[1::count] = coarse[::count] + 16  # a close pair, or the audit would take any mean for a near copy
    noise = unpack(coarse, tuple(size)).clip(max=128)
    return Samples(samples.inputs[rows] // 2 + noise, samples.labels[rows])


@settings(max_examples=12)
@given(picture_folders(), st.floats(0.4, 1.2))
@example(PictureFolder(((150, 150, "RGB", "jpg"),) * 2, 255), 1)
@example(PictureFolder(((227, 299, "I;16", "png"),) * 2, 4095), 0.5)
@example(PictureFolder(((33, 299, "RGBA", "png"),) * 2, 255), 1)
def test_a_set_of_any_pictures_arrives(folder, share):
    spec = make_spec(nx.path_graph(2), "relay", synthetic={"iterations": 1})
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "data")
        folder.write(root / "train")
        data = make_task(spec).load_all(str(folder.write(root / "test").parent))
    task, shard = make_task(spec, data.schema), varied(data.train, 30)
    shared = {MODEL: ArrayForm("float32", (1,))}
    sizes = Sizes(**dict(data.schema), values=1, shared=shared, sets=task.set_format())
    made = as_set(0, 0, task.counts(shard.labels), task.condense(shard, 0, "cpu").samples, sizes)
    sent, encoding = thinned(made, int(share * made.size), sizes), Encoding(spec, sizes)

    frames = encoding.encode(0, sent)
    arrived = encoding.decode(0, frames)
    assert max(map(len, frames)) <= encoding.max_frame
    assert arrived == sent and encoding.fault(arrived) is None
    packed, labels = set_arrays(arrived, sizes)
    pictures = task.unpack(packed)
    assert arrived.counts == (30, 30) and pictures.shape[1:] == data.schema.shape
    dark, light = (pictures[labels == label][..., 0].mean() for label in (0, 1))
    assert light > dark + 64
