"""`NAME.sweep.json`: the cells of a sweep file, as it was last run into a folder."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from launcher.inputs.files import blame, parse_json, read_text
from launcher.sweep.facets import Facets
from protocol.config.strict import Strict
from protocol.record.files import write_atomically

SUFFIX = ".sweep.json"


class Entry(Strict):
    folder: str = Field(pattern=r"^[^/]+$")
    setup: str  # equal for cells that differ only in their seed
    label: str | None
    stands_for: str | None  # the data set that the file names, where `--set` gave a local copy of it
    facets: Facets


class Manifest(Strict):
    version: Literal[1] = 1
    cells: tuple[Entry, ...]

    @classmethod
    def read(cls, path: Path) -> Manifest:
        with blame(path):
            return cls.checked(parse_json(read_text(path)))

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json() + "\n")
