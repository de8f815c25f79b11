"""The recipes and stacks that a release shipped still load, and still mean the same wheels."""

import lzma

import pytest

from farm.catalog import expand, load_recipe
from farm.catalog.stacks import find_stack
from farm.fetch import archive


@pytest.fixture
def old_recipes(release, tmp_path):
    archive.unpack(release / "recipes.tar.xz", tmp_path / "recipes", "the released recipes")
    return tmp_path / "recipes"


def test_released_recipes_give_the_same_wheels_with_the_same_digests(release, old_recipes):
    """With another digest, `plan` would call every wheel in a user's store stale."""
    today = set()
    for file in old_recipes.glob("*/recipe.toml"):
        for build in expand(load_recipe(file.parent)):
            if not build.refusal:
                today.add(f"{build.recipe_digest[:12]} {build.filename}")
    released = lzma.decompress((release / "builds.txt.xz").read_bytes()).decode().splitlines()
    assert released
    assert sorted(set(released) - today)[:10] == []


def test_released_stacks_load_with_their_packages(old_recipes):
    files = list(old_recipes.glob("*/stack.toml"))
    assert files
    for file in files:
        stack = find_stack(str(file))
        packages = [package.partition("==")[0] for package in stack.packages]
        assert [recipe.name for recipe in stack.recipes] == packages
        assert all(expand(recipe) for recipe in stack.recipes)
