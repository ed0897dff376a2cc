"""How settings name a user's own code: `file.py:function`."""

from typing import NamedTuple


class Plugin(NamedTuple):
    file: str
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.function}" if self.function else self.file


def plugin_of(text: str) -> Plugin | None:
    """None unless `text` points into a Python file. One that lacks its function is later refused by name."""
    if text.lower().endswith(".py"):
        return Plugin(text, "")
    file, _, function = text.rpartition(":")
    return Plugin(file, function) if file.lower().endswith(".py") else None
