"""A user's task, for `uses`."""

import numpy as np

from peer import api


class Rows(api.Task):
    def load(self, source: str) -> api.Dataset:
        rows = np.load(source)
        return api.Dataset(api.Samples(rows[:, 1:], rows[:, 0]))
