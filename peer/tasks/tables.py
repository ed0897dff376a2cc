"""Classes or a number from the rows of a table. `peer.data.tables` turns rows into standardized floats."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from peer.api import Dataset, Task
from peer.tasks.private import Scale


class Tables(Task):
    def load(self, source: str) -> Dataset:
        from peer.data import tables

        return tables.load(
            self.run.data.model_copy(update={"source": source}), self.preprocessing, self.run.privacy
        )

    def load_all(self, source: str) -> Dataset:
        return self.load(source)

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        from peer.data import tables

        return tables.load_each(self.run.data, sources, self.preprocessing, self.run.privacy)

    def blank(self) -> Dataset:
        from peer.data import tables

        if self.run.data.source and not (self.run.data.summaries or self.preprocessing):
            return super().blank()  # from an example table
        return tables.blank(self.run.data, self.preprocessing, self.run.privacy)

    def input_scale(self) -> Scale | None:
        return Scale(0, 1)

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        from peer.data import tables

        return tables.read_inputs(paths, self.schema.preprocessing, warn)
