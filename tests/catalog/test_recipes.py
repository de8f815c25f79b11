import pytest

from farm.catalog import expand, find_recipe, load_recipe
from farm.errors import BadInput
from tests.support import copy_tiny, edit, wheelfarm, wheelfarm_json


@pytest.fixture
def recipe(tmp_path):
    return copy_tiny(tmp_path) / "recipe.toml"


def names(recipe):
    return [build.filename for build in expand(load_recipe(recipe))]


def test_the_catalogue_is_valid():
    assert "dropout-layer-norm: valid" in wheelfarm("check").stdout


def test_an_unquoted_3_10_is_not_python_3_1(recipe):
    edit(recipe, 'python = "3.12"', "python = [3.10, 3.12]")
    edit(recipe, 'torch = "2.11"', "torch = 2.10")
    assert [name.split("-", 1)[1][:35] for name in names(recipe)] == [
        "1.0+cu130sm90.torch2.10-cp310-cp310",
        "1.0+cu130sm90.torch2.10-cp312-cp312",
    ]


def test_a_recipe_as_windows_saves_it_and_people_type_it_is_the_same_recipe(recipe):
    clean = expand(load_recipe(recipe))[0]
    edit(recipe, 'cuda = "13.0"', 'CUDA   =   "CU130"')
    edit(recipe, '"sm90"', '[" H100 "]')
    edit(recipe, "torch_free", "torch-free")
    edit(recipe, 'name = "tiny"', 'Name = "Tiny"')
    recipe.write_bytes(b"\xef\xbb\xbf" + recipe.read_bytes().replace(b"\n", b"\r\n"))
    typed = expand(load_recipe(recipe))[0]
    assert (typed.filename, typed.recipe_digest) == (clean.filename, clean.recipe_digest)


def test_a_list_gives_a_wheel_for_each_architecture_and_a_plus_one_for_both(recipe):
    edit(recipe, '"sm90"', '["sm80", "9.0+8.0"]')
    assert [name.split("+")[1].split(".")[0] for name in names(recipe)] == ["cu130sm80", "cu130sm80sm90"]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("modules =", "moduls =", r"release\[1\]: unknown key 'moduls'. Did you mean 'modules'\?"),
        ('modules = ["tiny"]', "", r"release\[1\].modules: missing"),
        ('modules = ["tiny"]', "modules = []", r"release\[1\].modules: the list is empty"),
        ('modules = ["tiny"]', 'modules = ["a; import os"]', "not a module's name"),
        ('"sm90"', '"pentium"', r"release\[1\].matrix\[1\].arch\[1\]: 'pentium' is not a GPU.*sm80"),
        ('cuda = "13.0"', "cuda = 13", "Give major and minor"),
        ('cuda = "13.0"', "", "give either cuda or rocm"),
        ('path = "source"', 'pypi = "tiny"', "a pypi source needs its sha256"),
        ('path = "source"', 'git = "x", commit = "abc123"', "not a full commit"),
        ('path = "source"', 'path = "source", subdir = "../.."', "leaves its folder"),
        ('path = "source"', 'path = "elsewhere"', "elsewhere is not a folder"),
        ('version = "1.0"', "version = 1.0.0", "not valid TOML.*line 6.*quotes"),
        ('version = "1.0"', 'version = "1.0+cu130"', "tag is added by wheelfarm"),
        (
            "torch_free =",
            'patches = ["gone.patch"]\ntorch_free =',
            "gone.patch is not in the recipe's folder",
        ),
        ('torch = "2.11"', 'torch = ["2.11", "2.13"]\ntag = "short"', "share one file name"),
        ('summary = "', "summary = " + "[" * 5000 + '"', "nested too deeply"),
        ('summary = "', 'summary = "' + "x" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: value[:24],
)
def test_an_error_names_the_file_the_key_and_the_fix(recipe, old, new, expected):
    edit(recipe, old, new)
    with pytest.raises(BadInput, match=expected) as error:
        load_recipe(recipe)
    assert str(recipe) in str(error.value)


def test_a_mistyped_name_suggests_the_recipe():
    assert find_recipe("Rotary_Emb").name == "rotary-emb"
    with pytest.raises(BadInput, match="Did you mean flash-attn"):
        find_recipe("flashattn")


def test_check_refuses_a_matrix_with_an_impossible_row(recipe):
    edit(recipe, '"sm90"', '["sm90", "sm70"]')
    (problem,) = wheelfarm_json("check", recipe.parent, status=2)["problems"]
    assert str(recipe) in problem
    assert "older than sm75" in problem
