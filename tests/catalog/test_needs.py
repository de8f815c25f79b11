"""`needs` and `preferred`: which builds a recipe stands for, and which wheels must be beside its own."""

from dataclasses import replace

import pytest

from farm.catalog import Selection, catalogue, expand, find_recipe, load_recipe
from farm.catalog.needs import needed_builds, needed_files
from farm.combos import FALLBACK, Minor, Runtime
from farm.errors import BadInput
from tests.support import edit, renamed_plain

H100 = Selection((FALLBACK.runtime,), (FALLBACK.torch,), (FALLBACK.python,), (FALLBACK.archs,))


def versions(recipe, selection):
    return {str(build.release.version) for build in expand(find_recipe(recipe), selection)}


def test_one_combination_means_the_preferred_release():
    assert versions("flash-attn", H100) == {"2.8.3"}
    assert versions("flash-attn==2.7.4.post1", H100) == {"2.7.4.post1"}
    assert versions("flash-attn", Selection()) == {"2.7.4.post1", "2.8.3", "2.8.3.post2"}


def test_another_release_serves_where_the_preferred_one_cannot():
    assert versions("mamba-ssm", H100) == {"2.3.2.post1"}
    older = replace(H100, runtime=(Runtime.cuda("12.8"),), torch=(Minor(2, 8),))
    assert versions("mamba-ssm", older) == {"2.3.1"}


def test_every_needed_wheel_of_the_catalogue_can_be_built():
    needing = [recipe for recipe in catalogue() if any(release.needs for release in recipe.release)]
    assert needing
    for recipe in needing:
        # One Python stands for all, since each look-up reads the needed recipe anew.
        for build in expand(recipe, Selection(python=(FALLBACK.python,))):
            assert [needed.refusal for needed in needed_builds(build)] == [None]


def test_the_newest_revision_for_the_same_combination_is_taken(tmp_path):
    (build,) = expand(find_recipe("torch-sparse"), H100)
    (needed,) = needed_builds(build)
    (tmp_path / str(replace(needed.wheel, python=Minor(3, 10)))).touch()
    with pytest.raises(BadInput, match=r"works only with torch_scatter-2\.1\.2\+cu130sm90\.torch2\.11-cp312"):
        needed_files(build.wheel, build.release, tmp_path)
    revised = tmp_path / str(replace(needed.wheel, revision=2))
    for file in (tmp_path / needed.filename, revised):
        file.touch()
    assert needed_files(build.wheel, build.release, tmp_path) == [revised]


@pytest.mark.parametrize(
    ("need", "message"),
    [
        ("torch-scatter", "needs its release"),
        ("../torch-scatter==2.1.2", "name is invalid"),
        ("scipy==1.0", "not in the catalogue"),
        ("Torch_Scatter == 9", "has no release '9'"),
        ("torch-sparse==0.6.18", "needs or companions of its own"),
    ],
)
def test_a_need_that_cannot_be_met_is_named(tmp_path, need, message):
    folder = renamed_plain(tmp_path)
    edit(folder / "recipe.toml", "links_torch", f'needs = "{need}"\nlinks_torch')
    with pytest.raises(BadInput, match=message):
        needed_builds(expand(load_recipe(folder))[0])
