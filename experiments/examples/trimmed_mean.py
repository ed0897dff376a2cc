"""A method of one's own: the coordinate-wise trimmed mean (Yin, Chen, Ramchandran and Bartlett, 2018).

launcher start --method experiments/examples/trimmed_mean.py:TrimmedMean --set method.trim=1
"""

from collections.abc import Sequence

import torch

from peer import api


class TrimmedMean(api.Method):
    defaults = {"train.lr": 0.02}

    class Settings(api.Settings):
        trim: int = api.Field(default=1, ge=0)  # values dropped at each end, for each weight

    def mix(self, received: Sequence[api.Received]) -> None:
        models = torch.stack([self.model.values, *(other["model"] for other in received)])
        trim = min(self.settings.trim, (len(models) - 1) // 2)  # under churn, fewer models come
        kept = models.sort(dim=0).values[trim : len(models) - trim]
        self.model.values.copy_(kept.mean(dim=0))
        self.log(disagreement=(models - self.model.values).norm(dim=1).mean())
