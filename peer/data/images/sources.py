"""Find out what a source is, and hand it to its reader."""

import gzip
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from peer.data.images import cifar, folders, function, idx, named, npz, parquet
from peer.data.images.assemble import Found, Reading
from peer.data.images.label_tables import is_table
from peer.data.images.pictures import is_picture
from peer.data.images.preprocessing import Preprocessing
from peer.data.images.stored import Entry, cached
from peer.data.images.survey import Survey, survey
from peer.data.layout import list_files
from peer.data.records import Dataset, Samples, check_amount
from peer.plugins import blamed_on, call_function
from protocol.config.names import DATASETS
from protocol.config.plugin import plugin_of
from protocol.errors import InputError

Reader = Callable[[Path, Sequence[Path], Reading], Found]

FORMATS: dict[str, tuple[Callable[[Path], bool], Reader]] = {
    "IDX files": (idx.is_idx, idx.read),
    "CIFAR-10 batches": (cifar.is_batch, cifar.read),
    "parquet files": (parquet.is_parquet, parquet.read),
    "NPZ files": (npz.is_npz, npz.read),
    "pictures": (is_picture, folders.read),
}
_DAMAGED = (EOFError, struct.error, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile)
_SPLITS = ("train", "test")


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading into an InputError that names the source."""
    try:
        yield
    except _DAMAGED as error:
        raise InputError(f"{source}: a file is damaged or cut short ({error})") from error
    except (OSError, ValueError, TypeError, MemoryError) as error:
        raise InputError(str(error) if str(error).startswith(source) else f"{source}: {error}") from error


class Source:
    """A source is first surveyed, so that a run can decide on its preprocessing, and then decoded.

    Both results are cached. The files are read at most once for the two.
    """

    def __init__(self, name: str, cache: Path, reading: Reading) -> None:
        self.name, self._cache, self._reading = name, cache, reading
        self._path: Path | None = None
        self._files: list[Path] = []
        self.reader: Reader | None = None
        with naming(name):
            known = None if plugin_of(name) else _name(name)
            if not plugin_of(name) and known != "digits":
                self._path = named.downloaded(known, cache) if known else Path(name).expanduser().resolve()
                self._root, self._files, self.reader = _recognize(
                    self._path, Path(name).expanduser().absolute()
                )
                self._reading = replace(reading, one_file=not self._path.is_dir())
            self.survey = Survey.from_json(self._kept("survey", lambda: (asdict(survey(self._found)), {}))[0])
            if known and len(self.survey.splits) < 2:
                raise InputError(
                    f"the copy in {self._path} has no test split; delete it to download it again"
                )

    def decode(self, preprocessing: Preprocessing) -> Dataset:
        """All of the source, as it is split."""
        with naming(self.name):
            steps = preprocessing.able_to_read(self.survey.splits)
            _, arrays = self._kept(f"{steps.shape} {steps.span} {steps.levels}", lambda: self._decoded(steps))
        vars(self).pop("_found", None)  # as large as the source
        train, test = (Samples(arrays[f"{s}-images"], np.array(arrays[f"{s}-labels"])) for s in _SPLITS)
        notes = [*self.survey.warnings, *steps.warnings(self.survey.splits)]
        if self._reading.label and self.reader not in (folders.read, parquet.read):
            notes.append(("label_unused", "--label has no effect, as there is no table"))
        warnings = tuple((kind, f"{self.name}: {text}") for kind, text in notes)
        return Dataset(train, test, self.survey.classes, steps.to_json(), warnings)

    @cached_property
    def _found(self) -> Found:
        if self.reader:
            return self.reader(self._root, self._files, self._reading)
        if not plugin_of(self.name):
            return named.digits()
        with blamed_on(self.name):
            return function.read(call_function(self.name), self._reading)

    def _decoded(self, steps: Preprocessing) -> Entry:
        found = self._found
        check_amount(sum(map(len, found.labels)), steps.shape)
        images = [steps.apply(split) for split in found.images]
        arrays: dict[str, np.ndarray] = {}
        for kind, splits in (("images", images), ("labels", found.labels)):
            arrays |= {f"train-{kind}": splits[0], f"test-{kind}": splits[1] if splits[1:] else splits[0][:0]}
        return None, arrays

    def _kept(self, what: str, compute: Callable[[], Entry]) -> Entry:
        if plugin_of(self.name):
            return compute()
        # Only the folder reader looks at the expected classes, so others share one copy among runs.
        reading = self._reading if self.reader is folders.read else self._reading.label
        return cached(self._cache, str(self._path or "digits"), self._files, f"{what} {reading}", compute)


def _name(source: str) -> str | None:
    """The exact name wins over a folder that is called so; a folder wins over another spelling."""
    if not source.strip():
        raise InputError("no data set is named")
    if source in DATASETS:
        return source
    if Path(source).expanduser().exists():
        return None
    for name in DATASETS:
        if source.lower().replace("-", "").replace("_", "") == name.replace("-", ""):
            return name
    raise InputError(f"there is no such file or folder, and no data set of that name ({', '.join(DATASETS)})")


def _recognize(path: Path, as_named: Path) -> tuple[Path, list[Path], Reader]:
    if not path.is_dir():
        # By the name the user gave: in Hugging Face's cache a file is a link to one without a suffix.
        for matches, reader in (FORMATS["parquet files"], FORMATS["NPZ files"]):
            if matches(as_named):
                return as_named.parent, [as_named], reader
        raise InputError("a single file must be .npz or .parquet; unpack an archive, and pass the folder")
    files = list_files(path)
    found = {kind: own for kind, (matches, _) in FORMATS.items() if (own := list(filter(matches, files)))}
    if not found:
        raise InputError(f"the folder holds none of: {', '.join(FORMATS)}")
    if len(found) > 1 and (pictures := found.pop("pictures", None)):
        # Class folders beside a stray table, or a table beside the figures of its description?
        homes = {picture.parent for picture in pictures} - {path}
        if (len(homes) > 1 and found.keys() <= {"parquet files", "NPZ files"}) or (
            found.keys() == {"parquet files"} and not any(map(parquet.holds_pictures, found["parquet files"]))
        ):
            found = {"pictures": pictures}
    if len(found) > 1:
        raise InputError(f"the folder holds {' and '.join(found)}; pass the folder or file of one data set")
    ((kind, own),) = found.items()
    if kind == "pictures":
        own += [file for file in files if is_table(file) and os.access(file, os.R_OK)]
    return path, own, FORMATS[kind][1]
