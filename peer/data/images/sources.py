"""Find out what a source is, and hand it to its reader."""

import gzip
import struct
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from peer.data.images import cifar, folders, function, idx, named, npz, parquet
from peer.data.images.form import Form
from peer.data.images.stored import cached
from peer.data.layout import list_files
from peer.data.records import Dataset
from peer.plugins import blamed_on, call_function
from protocol.config.names import DATASETS
from protocol.config.plugin import plugin_of
from protocol.errors import InputError

Reader = Callable[[Path, Sequence[Path], Form], Dataset]

FORMATS: dict[str, tuple[Callable[[Path], bool], Reader]] = {
    "IDX files": (idx.is_idx, idx.read),
    "CIFAR-10 batches": (cifar.is_batch, cifar.read),
    "parquet files": (parquet.is_parquet, parquet.read),
    "NPZ files": (npz.is_npz, npz.read),
    "pictures": (folders.is_picture, folders.read),
}
_DAMAGED = (EOFError, struct.error, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile)


def read(source: str, cache: Path, form: Form) -> Dataset:
    """All of a source, as it is split. Every error names the source."""
    try:
        if plugin_of(source):
            with blamed_on(source):
                return function.read(call_function(source), form)
        name = _name(source)
        if name == "digits":
            return cached(cache, f"digits {form}", [], lambda: named.digits(form))
        path = named.downloaded(name, cache) if name else Path(source).expanduser().resolve()
        root, files, reader = _recognize(path, Path(source).expanduser().absolute())
        data = cached(cache, f"{path} {form}", files, lambda: reader(root, files, form))
        if name and not len(data.test):
            raise InputError(f"the copy in {path} has no test split; delete it to download it again")
        return data
    except _DAMAGED as error:
        raise InputError(f"{source}: a file is damaged or cut short ({error})") from error
    except (OSError, ValueError, TypeError, MemoryError) as error:
        raise InputError(str(error) if str(error).startswith(source) else f"{source}: {error}") from error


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
        if len(homes) > 1 and found.keys() <= {"parquet files", "NPZ files"}:
            found = {"pictures": pictures}
    if len(found) > 1:
        raise InputError(f"the folder holds {' and '.join(found)}; pass the folder or file of one data set")
    ((kind, own),) = found.items()
    return path, own, FORMATS[kind][1]
