"""Recipes: read and validated, then expanded into builds or refusals."""

from farm.catalog.build import Build, Host
from farm.catalog.expansion import Selection, clashes, expand
from farm.catalog.fields import matches
from farm.catalog.loading import catalogue, catalogue_names, find_recipe, load_recipe
from farm.catalog.model import Recipe, Release, Source

__all__ = [
    "Build",
    "Host",
    "Recipe",
    "Release",
    "Selection",
    "Source",
    "catalogue",
    "catalogue_names",
    "clashes",
    "expand",
    "find_recipe",
    "load_recipe",
    "matches",
]
