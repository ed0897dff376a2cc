"""Synthetic sets and moments with differential privacy. docs/private-sets.md explains them."""

from condense.private.classes import samples_needed
from condense.private.pictures import packed_shape, private_pictures
from condense.private.queries import Budget
from condense.private.vectors import Moments, private_moments, private_vectors

__all__ = [
    "Budget",
    "Moments",
    "packed_shape",
    "private_moments",
    "private_pictures",
    "private_vectors",
    "samples_needed",
]
