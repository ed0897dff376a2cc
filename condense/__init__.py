"""Dataset condensation: a few synthetic images that stand for many real ones and copy none of them."""

from condense.pipeline import VERSION, Condensed, condense
from condense.recipe import RECIPES, Recipe
from condense.resize import unpack
from condense.vectors import condense_vectors

__all__ = ["RECIPES", "VERSION", "Condensed", "Recipe", "condense", "condense_vectors", "unpack"]
