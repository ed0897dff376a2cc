"""How settings name a user's own code: `file.py:name`, of a function or a class."""

from pathlib import PurePath
from typing import NamedTuple

# The setting that names each piece of a user's code that peers run.
ROLE_KEYS = {"model": "model.name", "method": "method", "task": "task", "codec": "exchange.codec"}


class Plugin(NamedTuple):
    file: str
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.function}" if self.function else self.file

    @property
    def label(self) -> str:
        return str(self._replace(file=PurePath(self.file).name))


def plugin_of(text: str) -> Plugin | None:
    """None unless `text` points into a Python file. One that lacks its function is later refused by name."""
    if text.lower().endswith(".py"):
        return Plugin(text, "")
    file, _, function = text.rpartition(":")
    return Plugin(file, function) if file.lower().endswith(".py") else None
