"""Reads texts, with a class or a number for each. `peer.tasks.frozen` puts them through an encoder."""

from collections.abc import Sequence

from peer.api import Dataset, InputError
from peer.tasks.tables import Tables


class Text(Tables):
    def load(self, source: str) -> Dataset:
        return _of_texts(super().load(source))

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        return list(map(_of_texts, super().load_each(sources, whole)))

    def blank(self) -> Dataset:
        return _of_texts(super().blank())


def _of_texts(data: Dataset) -> Dataset:
    if data.preprocessing["format"] != "text":
        raise InputError("the task text needs --text COLUMN, or class folders of .txt files")
    return data
