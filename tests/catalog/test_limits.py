"""Recipes and stacks that are too large, too deep or absurd get a message that names the cause."""

import os

import pytest

from farm import inputs
from farm.catalog import Selection, expand, expansion, load_recipe
from farm.catalog.stacks import find_stack
from farm.ci.jobs import CiJob, jobs_for
from farm.combos import Minor, Tag, WheelName
from farm.errors import BadInput, Refused
from tests.support import copy_tiny, edit, wheelfarm


@pytest.fixture
def recipe(tmp_path):
    return copy_tiny(tmp_path) / "recipe.toml"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda file: file.symlink_to("/dev/zero"), "larger than 256 KiB"),
        (os.mkfifo, "a pipe or a device"),
        (lambda file: file.mkdir(), "Is a directory"),
        (lambda file: file.write_text("name = 'a'", encoding="utf-16"), "not UTF-8 text"),
        (lambda file: file.write_text("a = " + "[" * 100_000), "nested too deeply"),
        (lambda file: file.write_text("a = " + "[" * 40 + "]" * 40), "nested too deeply"),
        (lambda file: file.write_text("a." * 100_000 + "a = 1"), "nested too deeply"),
        (lambda file: file.write_text("[" + "'a' . \"b\"." * 20_000 + "a]"), "nested too deeply"),
        (lambda file: file.write_text("a = " + "9" * 5000), "number that is too large"),
        (lambda file: file.write_text("a = 0x" + "f" * 5000), "number that is too large"),
        (lambda file: file.write_text(r'a = "\u0000"'), "is not text"),
    ],
)
@pytest.mark.parametrize(("name", "load"), [("recipe.toml", load_recipe), ("stack.toml", find_stack)])
def test_a_file_that_cannot_be_a_recipe_or_a_stack_is_refused(tmp_path, monkeypatch, name, load, make, cause):
    monkeypatch.setattr(inputs, "MAX_WAIT_SECONDS", 0.05)
    make(tmp_path / name)
    with pytest.raises(BadInput, match=f"{name}.*{cause}"):
        load(str(tmp_path) if load is find_stack else tmp_path)


@pytest.mark.parametrize("value", ["inf", "-inf", "nan", "1e400", "1e300", "10000000000000000", "-1", "true"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seconds = 3", "seconds = {}"),
        ("count = 3", "count = {}"),
        ("memory_mb = 400", "memory_mb = {}"),
        ("sizes = [2, 3]", "sizes = [{}]"),
        ("modules =", "revision = {}\nmodules ="),
        ("modules =", "torch_free_std = {}\nmodules ="),
        ("arch =", "trim = {}\narch ="),
    ],
)
def test_an_absurd_number_is_refused_by_its_key(recipe, old, new, value):
    edit(recipe, old, new.format(value))
    with pytest.raises(BadInput, match=rf"\.{new.split()[0]}\b"):
        load_recipe(recipe)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('torch = "2.11"', f'torch = ">=2.{"9" * 5000}"', "limit is 200"),
        ('name = "tiny"', f'name = "{"a" * 300}"', "limit is 200"),
        ("modules =", f'patches = "{"a" * 300}"\nmodules =', "longer than a file's name"),
        ("modules =", f'requires = "a; {"(" * 3000}"\nmodules =', "nested"),
    ],
    ids=["range", "name", "path", "marker"],
)
def test_absurd_text_is_refused(recipe, old, new, cause):
    edit(recipe, old, new)
    with pytest.raises(BadInput, match=cause):
        load_recipe(recipe)


@pytest.mark.parametrize("option", [("--least-disk", "nan"), ("--least-disk", "inf"), ("--jobs", "9" * 30)])
def test_an_absurd_option_is_refused(option):
    assert option[0] in wheelfarm("worker", *option, "--temporal", "127.0.0.1:1", status=2).stderr


VERSIONS = [f"{major}.{minor}" for major in range(20, 80) for minor in range(100)]


def test_a_matrix_that_multiplies_out_of_bounds_is_refused(recipe):
    edit(recipe, '"2.11"', str(VERSIONS))
    edit(recipe, '"3.12"', str(VERSIONS))
    with pytest.raises(BadInput, match="limit of"):
        expand(load_recipe(recipe))


def test_a_range_beside_long_lists_tries_only_known_versions(recipe):
    edit(recipe, '"13.0"', str([*VERSIONS, "13.0"]))
    edit(recipe, '"2.11"', str([*VERSIONS, "2.11"]))
    edit(recipe, '"3.12"', '">=3.14"')
    assert [build.label for build in expand(load_recipe(recipe))] == ["tiny 1.0 cp314 cu130sm90.torch2.11"]


def test_endless_options_and_endless_refusals_are_ended(recipe, monkeypatch):
    monkeypatch.setattr(expansion, "MAX_SECONDS", 0.5)
    many = tuple(map(Minor.of, VERSIONS))
    with pytest.raises(BadInput, match="more combinations than can be tried"):
        expand(load_recipe(recipe), Selection(torch=many, python=many))
    edit(recipe, '"2.11"', str(VERSIONS[:1000]))
    edit(recipe, '"sm90"', '"sm31"')
    with pytest.raises(Refused, match=r"(?s)No GPU .* sm31.*1000 combinations cannot be built"):
        expand(load_recipe(recipe))


def test_a_stacks_packages_count_towards_its_builds(tmp_path):
    row = {"cuda": "'13.0'", "torch": VERSIONS, "python": "'3.12'", "arch": "'sm90'"}
    packages = [f"{name}==1" for name in "abcd"]
    matrix = "\n".join(f"{key} = {value}" for key, value in row.items())
    (tmp_path / "stack.toml").write_text(f"name='s'\nsummary=''\npackages={packages}\n[[matrix]]\n{matrix}")
    with pytest.raises(BadInput, match="more builds than the limit"):
        find_stack(str(tmp_path))


def test_costs_that_ask_for_millions_of_jobs_are_refused(recipe):
    edit(recipe, "count = 3, seconds = 3", "count = 1000000, seconds = 1000000")
    with pytest.raises(Refused, match="a workflow may have 256"):
        jobs_for(expand(load_recipe(recipe)), sharded=True)
    with pytest.raises(BadInput, match="256"):
        CiJob.parse('{"name": "a", "wheels": ["a"], "shard": 0, "shards": 1000000000}')


def test_a_tag_is_parsed_back_whatever_letter_an_architecture_ends_in():
    assert str(Tag.parse("rocm6.4gfx90cgfx942")) == "rocm6.4gfx90cgfx942"


def test_a_wheels_name_with_thousands_of_digits_is_refused():
    with pytest.raises(BadInput, match="longer than"):
        WheelName.parse(f"a-{'9' * 5000}+cu130sm90-cp312-cp312-manylinux_2_28_x86_64.whl")


def test_a_syntax_error_shows_a_character_that_cannot_be_seen(recipe):
    edit(recipe, "license = ", "license =\xa0")
    with pytest.raises(BadInput, match=r"The line is 'license =\\xa0"):
        load_recipe(recipe)
