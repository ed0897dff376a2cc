"""Arrays on disk: NPZ and safetensors files that carry the format's version, and synthetic sets."""

import contextlib
import errno
import io
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from peer.data.records import Samples
from protocol.config.sizes import Schema
from protocol.config.spec import FORMAT
from protocol.errors import InputError
from protocol.record.events import Ready
from protocol.record.files import write_atomically
from protocol.record.folder import RunFolder
from protocol.record.history import History
from protocol.record.migration import PREPROCESSING_1, check_version
from protocol.wire.messages import SyntheticSet
from protocol.wire.payload import join

Arrays = dict[str, np.ndarray]


class DamagedFileError(OSError):
    """A stored file is not as it was written."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """A parser may raise anything on damaged bytes; zipfile even seeks to before the file's start."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno != errno.EINVAL):
            raise
        raise DamagedFileError(f"{path} is damaged") from None


def write_npz(path: Path, **arrays: Any) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, version=FORMAT, **arrays)
    write_atomically(path, buffer.getvalue())


def write_tensors(path: Path, arrays: Arrays, **metadata: str) -> None:
    metadata["version"] = str(FORMAT)
    write_atomically(path, safetensors.numpy.save(arrays, metadata | {"crc32": _crc32(arrays, metadata)}))


def read_tensors(path: Path) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata."""
    with reading(path), safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if "crc32" in metadata and metadata.pop("crc32") != _crc32(arrays, metadata):
            raise ValueError("wrong checksum")
        check_version(path, int(metadata["version"]))
        return arrays, metadata


def _crc32(arrays: Arrays, metadata: dict[str, str]) -> str:
    """Unlike NPZ, safetensors has no checksum of its own. Format 1 stored none."""
    checksum = zlib.crc32(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].ravel().data, zlib.crc32(name.encode(), checksum))
    return str(checksum)


def read_metadata(path: Path) -> dict[str, str]:
    with reading(path), safetensors.safe_open(path, "np") as file:
        return dict(file.metadata())


def stored_schema(run: RunFolder) -> Schema | None:
    """What a run decided about its samples, once and for all. Format 1 did not store that."""
    text = run.initial.exists() and read_metadata(run.initial).get("schema")
    with reading(run.initial):
        return Schema.model_validate_json(text) if text else None


def run_schema(run: RunFolder, node: int) -> Schema:
    """The schema of a run in which `node` has trained. For format 1, it is what that peer logged."""
    if schema := stored_schema(run):
        return schema
    if not run.initial.exists() and run.read_spec().version > 1:
        raise InputError(f"{run.initial} is missing; it holds the run's preprocessing")
    if (ready := History(run.peer(node).read_events()).last(Ready)) is None:
        raise InputError(f"{run.peer(node).events} is missing or cut short; it holds the run's classes")
    return Schema(shape=tuple(ready.shape), classes=tuple(ready.classes), preprocessing=PREPROCESSING_1)


def as_set(origin: int, since: int, counts: Sequence[int], samples: Samples, schema: Schema) -> SyntheticSet:
    """Samples as they travel: sorted by class, or else followed by their labels."""
    if schema.classes:
        arrays = [samples.inputs[np.argsort(samples.labels, kind="stable")]]
        per_class = np.bincount(samples.labels, minlength=schema.strata).tolist()
    else:
        arrays, per_class = [samples.inputs, samples.labels], [len(samples)]
    counted = tuple(map(int, counts))
    return SyntheticSet(
        origin, since, counted, tuple(per_class), samples.inputs.shape[1:], bytes(join(arrays))
    )


def write_set(path: Path, held: SyntheticSet, hops: int, samples: Samples, schema: Schema) -> None:
    """`samples` are what `held` carries."""
    labels = {} if schema.classes else {"labels": samples.labels}
    facts = {"shown": held.per_class, "counts": held.counts, "since": held.since, "hops": hops}
    seal = np.frombuffer(held.seal, np.uint8)
    write_npz(path, packed=samples.inputs, edition=held.edition, seal=seal, **labels, **facts)


def read_set(path: Path) -> tuple[SyntheticSet, Samples, int]:
    """The set in `ORIGIN.npz`, the samples that it carries, and how many hops it has come."""
    with reading(path), np.load(path) as file:
        check_version(path, int(file["version"]))
        packed, per_class = file["packed"], tuple(file["shown"].tolist())
        carried = [packed, file["labels"]] if "labels" in file else [packed]
        labels = carried[1] if "labels" in file else np.repeat(np.arange(len(per_class)), per_class)
        counts, payload = tuple(file["counts"].tolist()), bytes(join(carried))
        held = SyntheticSet(int(path.stem), int(file["since"]), counts, per_class, packed.shape[1:], payload)
        if "edition" in file or "seal" in file:  # since format 3; one without the other is damage
            held = replace(held, edition=int(file["edition"]), seal=file["seal"].tobytes())
        return held, Samples(packed, labels), int(file["hops"])


def copy_set(source: Path, path: Path, hops: int) -> None:
    with np.load(source) as file:
        write_npz(path, **{name: file[name] for name in file if name not in ("version", "hops")}, hops=hops)


def set_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.npz"), key=lambda path: int(path.stem))
