"""What a site tells others about its training rows: counts, means, variances and common names.

A mean or a name is given only if at least `data.min_count` rows stand behind it. Under a privacy budget,
`noised.py` fills the same records.
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field

from protocol.config.strict import Strict
from protocol.privacy.accounting import Release


class Moments(Strict):
    count: int = Field(ge=1)
    mean: float
    variance: float = Field(ge=0)

    @classmethod
    def of(cls, values: np.ndarray, min_count: int) -> Self | None:
        values = values[~np.isnan(values)]
        if len(values) < min_count:
            return None
        # If all values but one or two are alike, the mean and variance can be solved for those.
        if 0 < np.count_nonzero(values != np.median(values)) < min(3, min_count):
            return None
        return cls(count=len(values), mean=float(values.mean()), variance=float(values.var()))

    @classmethod
    def merged(cls, sites: Sequence[Self | None]) -> Self | None:
        """The moments that the sites' pooled values have."""
        known = [site for site in sites if site]
        if not known:
            return None
        count = sum(site.count for site in known)
        mean = sum(site.count * site.mean for site in known) / count
        spread = sum(site.count * (site.variance + (site.mean - mean) ** 2) for site in known)
        return cls(count=count, mean=mean, variance=spread / count)

    @property
    def std(self) -> float:
        """The standard deviation, or 0 if it is only rounding error."""
        return std if (std := self.variance**0.5) > 1e-12 * abs(self.mean) else 0.0


class ColumnSummary(Strict):
    name: str
    # The last five say why the site gives no figures.
    kind: Literal["number", "date", "category", "empty", "identifier", "unclear date", "ignored", "too few"]
    filled: int = Field(default=0, ge=0)  # rows with a value
    moments: Moments | None = None
    categories: dict[str, int] = Field(default_factory=dict)  # the rows of each common one


class LabelSummary(Strict):
    name: str
    values: Literal["names", "whole numbers", "numbers"]
    distinct: int = Field(ge=0)
    moments: Moments | None = None
    classes: tuple[str, ...] = ()
    rare_classes: tuple[str, ...] = Field(default=(), exclude=True)  # never written to a file


class SiteSummary(Strict):
    site: str
    rows: int = Field(ge=0)
    label: LabelSummary
    text: str | None = None
    columns: tuple[ColumnSummary, ...] = ()


class SummaryFile(Strict):
    version: Literal[1, 2] = 2
    releases: tuple[Release, ...] | None = None  # what its noise has cost the site. None: it is exact
    sites: tuple[SiteSummary, ...] = Field(min_length=1)
