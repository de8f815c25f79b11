"""Versions and GPUs on the command line are read for all that they say, or refused with the way on."""

import copy
from dataclasses import replace

import pytest

from farm import local
from farm.catalog import Build, Host, Selection, find_recipe, load_recipe
from farm.cli import choosing
from farm.cli.options import Kind
from farm.combos import FALLBACK, Machine, Minor, Runtime, WheelName, parse_archs, parse_python
from farm.errors import BadInput
from farm.hashing import digest
from tests.client.helpers import H100
from tests.support import copy_tiny, edit

FREE_THREADED = Machine(**H100 | {"python": "3.13.1", "free_threaded": True})


def select(**options):
    words = {name: [options[name]] if name in options else None for name in ("cuda", "rocm", "torch")}
    words |= {name: [options[name]] if name in options else None for name in ("python", "arch", "trim")}
    return choosing.selection(**words, toolchain=Kind.managed, recipes=[])


@pytest.mark.parametrize(
    ("options", "runtime", "torch"),
    [
        ({"torch": "2.11.0+cu130"}, "cu130", "2.11"),
        ({"torch": " torch==2.11.0+CU128 "}, "cu128", "2.11"),
        ({"torch": "2.11.0+cu130", "cuda": "13.0"}, "cu130", "2.11"),
        ({"torch": "2.5.1+rocm6.2.4"}, "rocm6.2", "2.5"),
    ],
)
def test_torchs_own_version_gives_the_runtime_too(options, runtime, torch):
    assert select(**options) == Selection((Runtime.parse(runtime),), (Minor.of(torch),))


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"torch": "2.11.0+cu130", "cuda": "12.8"}, "is for CUDA 13.0, not for CUDA 12.8. Leave --cuda out"),
        ({"torch": "2.11.0+cu130", "rocm": "6.4"}, "Leave --rocm out"),
        ({"torch": "2.11.0+cu130,2.8.0+cu128"}, "once for each"),
        ({"torch": "2.11.0+cpu"}, "CPU build"),
        ({"torch": "2.11.0a0+eb65b36"}, "--toolchain host"),
    ],
)
def test_what_cannot_be_built_as_written_is_refused(options, told):
    with pytest.raises(BadInput, match=told):
        select(**options)


@pytest.mark.parametrize("written", ["sm90a", "9.0a", "SM_90A", "sm80+sm90a", "sm90asm100"])
def test_a_suffix_on_an_architecture_is_explained(written, capsys):
    assert parse_archs("sm90")[0] in select(arch=written).archs[0]
    assert "is read as sm90, and the wheel is tagged sm90" in capsys.readouterr().err


@pytest.mark.parametrize("written", ["sm90", "gfx90a", "MI300A", "RTX 6000 Ada"])
def test_other_architectures_need_no_explaining(written, capsys):
    select(arch=written)
    assert capsys.readouterr().err == ""


def test_a_recipe_with_a_suffix_still_loads(tmp_path):
    folder = copy_tiny(tmp_path)
    edit(folder / "recipe.toml", '"sm90"', '"sm90a"')
    assert parse_archs("sm90") in load_recipe(folder).release[0].matrix[0].arch


@pytest.mark.parametrize("written", ["3.14t", "cp314t", "Python 3.14T", "3.14.2t"])
def test_a_free_threaded_python_is_another_python(written):
    (python,) = select(python=written).python
    regular = Minor(3, 14)
    assert (str(python), python.free_threaded, python.regular) == ("3.14t", True, regular)
    assert regular < python < Minor(3, 15)
    assert digest(python) != digest(regular) == digest([3, 14])
    assert repr(copy.deepcopy(python)) == "FreeThreadedPython(3, 14)"


def test_a_wheels_name_has_the_processor_and_the_free_threaded_abi():
    recipe = find_recipe("rotary-emb")
    combination = replace(FALLBACK, python=parse_python("3.14t"), platform="aarch64")
    build = Build(recipe, recipe.release[0], combination)
    assert build.filename.endswith("-cp314-cp314t-manylinux_2_28_aarch64.whl")
    assert WheelName.parse(build.filename) == build.wheel
    assert build.label.endswith(" cp314t cu130sm90.torch2.11 aarch64")


def test_a_free_threaded_python_is_planned_no_regular_wheel():
    assert local.for_machine(Selection(), FREE_THREADED).python == (parse_python("3.13t"),)
    assert local.on_host(Selection(), Host(FREE_THREADED, 13)).python == (parse_python("3.13t"),)


def test_a_free_threaded_python_can_still_build_for_another():
    chosen = local.for_machine(Selection(python=(Minor(3, 12),)), FREE_THREADED)
    assert chosen.python == (Minor(3, 12),)
