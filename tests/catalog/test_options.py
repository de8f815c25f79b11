"""Versions and GPUs on the command line are read for all that they say, or refused with the way on."""

import pytest
from packaging.requirements import Requirement

from farm import local, planning
from farm.catalog import Host, Selection, find_recipe, load_recipe
from farm.cli import choosing
from farm.cli.options import Kind
from farm.combos import Machine, Minor, Runtime, parse_archs
from farm.errors import BadInput, Refused
from farm.install import building
from farm.install.request import InstallRequest, Variants
from tests.client.helpers import H100
from tests.support import copy_tiny, edit

FREE_THREADED = Machine(**H100 | {"python": "3.13.1", "free_threaded": True})
CAUSE = r"free-threaded Python 3\.13t.*Use a regular Python 3\.13"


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
        ({"python": "3.13t"}, CAUSE),
        ({"python": "cp313t"}, CAUSE),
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


@pytest.mark.parametrize(
    "choose",
    [
        lambda: local.for_machine(Selection(), FREE_THREADED),
        lambda: local.on_host(Selection(), Host(FREE_THREADED, 13)),
        lambda: building.choose(
            InstallRequest(Requirement("rotary-emb")), None, FREE_THREADED, Variants(), None
        ),
        lambda: planning.require_no_refusals(
            planning.plan(
                [find_recipe("rotary-emb")],
                Selection(python=(Minor(3, 13),), host=Host(FREE_THREADED, 13)),
                None,
            )
        ),
    ],
    ids=["up", "--toolchain host", "install --build", "plan"],
)
def test_a_free_threaded_python_is_planned_no_regular_wheel(choose):
    with pytest.raises(Refused, match=CAUSE):
        choose()


def test_a_free_threaded_python_can_still_build_for_another():
    chosen = local.for_machine(Selection(python=(Minor(3, 12),)), FREE_THREADED)
    assert chosen.python == (Minor(3, 12),)
