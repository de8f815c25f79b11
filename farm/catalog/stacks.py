"""Stacks: named sets of releases that work together. docs/stacks.md describes each key."""

from itertools import islice
from pathlib import Path

from packaging.utils import canonicalize_name
from pydantic import Field, PrivateAttr

from farm.catalog import fields
from farm.catalog.expansion import MAX_BUILDS
from farm.catalog.fields import Many, Table
from farm.catalog.loading import CATALOGUE, STACK_FILE, catalogue_names, find_recipe, load_table, stack_names
from farm.catalog.matrix import Row
from farm.catalog.model import Assertion, Recipe
from farm.errors import BadInput


class Stack(Table):
    name: fields.Name
    summary: str
    packages: Many[str] = Field(min_length=1, max_length=50)
    check_requires: Many[fields.Dependency] = ()
    assertion: Many[Assertion] = ()
    matrix: Many[Row] = Field(min_length=1)

    _folder: Path = PrivateAttr()
    _recipes: tuple[Recipe, ...] = PrivateAttr()

    @property
    def recipes(self) -> tuple[Recipe, ...]:
        """Each with one release, whose matrix is the stack's."""
        return self._recipes

    @property
    def file(self) -> Path:
        return self._folder / STACK_FILE

    @property
    def gpu_checks(self) -> list[Path]:
        return sorted(self._folder.glob("test_*.py"))


def stacks() -> list[Stack]:
    return [_load(CATALOGUE / name / STACK_FILE) for name in stack_names()]


def find_stack(wanted: str) -> Stack | None:
    """A name in the catalogue, or the path of a stack's folder or file."""
    name = canonicalize_name(wanted.strip())
    if name in stack_names():
        return _load(CATALOGUE / name / STACK_FILE)
    if name in catalogue_names():
        return None  # A catalogue name wins over a folder of that name.
    path = Path(wanted.strip())
    file = path if path.name == STACK_FILE else path / STACK_FILE
    return _load(file) if file.exists() else None


def recipes_named(wanted: str) -> tuple[Recipe, ...]:
    """A stack's recipes, or a single one."""
    if stack := find_stack(wanted):
        return stack.recipes
    return (find_recipe(wanted),)


def _load(file: Path) -> Stack:
    stack = load_table(Stack, file)
    stack._folder = file.parent.resolve()
    combinations = (combination for row in stack.matrix for combination in row.combinations())
    # Counting stops at the limit, since a small file can hold billions of combinations.
    count = len(list(islice(combinations, MAX_BUILDS + 1)))
    if count * len(stack.packages) > MAX_BUILDS:
        raise BadInput(
            f"{file}: its packages and its matrix give more builds than the limit of {MAX_BUILDS}."
        )
    try:
        stack._recipes = tuple(_member(stack, package) for package in stack.packages)
    except BadInput as error:
        raise BadInput(f"{file}: packages: {error}") from None
    names = [recipe.name for recipe in stack.recipes]
    for name in names:
        if names.count(name) > 1:
            raise BadInput(f"{file}: packages: {name} is given twice. Keep one.")
    return stack


def _member(stack: Stack, package: str) -> Recipe:
    if "==" not in package:
        raise BadInput(f"{package!r} needs its release, as in flash-attn==2.8.3.")
    # A path starts at the stack's folder, and not at the user's.
    recipe = find_recipe(str(stack._folder / package) if "/" in package else package)
    releases = tuple(release.model_copy(update={"matrix": stack.matrix}) for release in recipe.release)
    return recipe.model_copy(update={"release": releases})
