"""The processor and the free-threaded Pythons, from an option or a row to a wheel's name."""

from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from farm import local, planning
from farm.catalog import Host, Selection, expand, find_recipe, load_recipe
from farm.ci.jobs import jobs_for
from farm.cli import choosing
from farm.cli.options import Kind
from farm.combos import Machine
from farm.doctor.torches import suitable_torch
from farm.errors import BadInput
from farm.install import building
from farm.install.request import InstallRequest, Variants
from tests.client.helpers import H100
from tests.support import TINY, copy_tiny, edit

GH200 = Machine(**H100 | {"machine": "aarch64"})
ONE = {"cuda": "13.0", "torch": "2.11", "python": "3.12"}


def select(**options):
    names = ("cuda", "rocm", "torch", "python", "arch", "trim", "platform")
    words = {name: [options[name]] if name in options else None for name in names}
    return choosing.selection(**words, toolchain=Kind.managed, recipes=[])


def plan(recipe=TINY, **options):
    return planning.plan([find_recipe(str(recipe))], select(**options), None)


def processors(planned):
    return [item.build.wheel.machine for item in planned if item.status == "missing"]


def tiny_with(tmp_path, lines):
    recipe = copy_tiny(tmp_path)
    edit(recipe / "recipe.toml", 'arch = "sm90"', lines)
    return recipe


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"arch": "H100"}, ["x86_64"]),
        ({"arch": "sm90", "platform": " ARM64 "}, ["aarch64"]),
        ({"arch": "sm90", "platform": "AMD64,linux/arm64,x86-64"}, ["x86_64", "aarch64"]),
        ({"arch": "NVIDIA GH200 480GB"}, ["aarch64"]),
        ({"arch": "gb200+h100"}, ["aarch64"]),
        ({"arch": "GH200,sm100"}, ["aarch64", "aarch64"]),
        ({"arch": "GH200,H100", "platform": "aarch64"}, ["aarch64"]),
    ],
)
def test_one_combination_is_one_wheel_for_each_processor_asked_for(options, expected):
    assert processors(plan("rotary-emb", **ONE, **options)) == expected


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"arch": "GH200", "platform": "x86_64"}, "GH200 comes only with an Arm processor"),
        ({"arch": "GB10,H100"}, "H100 is mostly in an x86-64 machine"),
        ({"platform": "ppc64le"}, "Use x86_64 or aarch64"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause(options, told):
    with pytest.raises(BadInput, match=told):
        select(**options)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"platform": "aarch64", "torch": "2.4"}, "no CUDA build for aarch64 before torch 2.7"),
        ({"platform": "aarch64", "torch": "2.8.0+cu128"}, "on aarch64, only for 12.9"),
        ({"platform": "aarch64", "arch": "T4"}, "on aarch64 runs on no GPU older than sm80"),
        ({"torch": "2.13", "python": "3.13t"}, "no build for Python 3.13t, only for 3.10 to 3.14, 3.14t"),
        ({"torch": "2.6", "python": "3.13t"}, "no build for Python 3.13t, only for 3.9 to 3.13."),
    ],
)
def test_what_pytorch_does_not_publish_is_refused(options, told):
    (item,) = plan(**options)
    assert (item.status, told in item.reason) == ("refused", True)


def test_torch_for_arm_comes_from_pypi_only_from_2_11_on():
    (old,), (new,) = (plan(platform="aarch64", torch=torch) for torch in ("2.10.0+cu128", "2.11"))
    assert old.build.combination.torch_build.requirement == "torch==2.10.0+cu128"
    assert new.build.combination.torch_build.requirement == "torch===2.11.0"


def test_a_build_that_came_with_a_patch_release_asks_for_that():
    (item,) = plan(torch="2.12", cuda="12.9")
    assert item.build.combination.torch_build.requirement == "torch==2.12.1+cu129"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('arch = "sm90"\nPlatform = "x86_64, Arm64"', ["x86_64", "aarch64"]),
        ('ARCH = ["gh200", ["GB200", "sm90"]]', ["aarch64", "aarch64"]),
    ],
)
def test_a_row_names_or_implies_its_processor(tmp_path, lines, expected):
    assert processors(plan(tiny_with(tmp_path, lines))) == expected


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ('arch = "GH200"\nplatform = "amd64"', "comes only with an Arm processor"),
        ('arch = "sm90"\nplatform = 64', "not a processor"),
        ('arch = "sm90"\nplatform = []', "the list is empty"),
    ],
)
def test_a_row_with_a_wrong_processor_is_refused(tmp_path, lines, told):
    with pytest.raises(BadInput, match=told):
        load_recipe(tiny_with(tmp_path, lines))


@pytest.mark.parametrize(
    ("condition", "options"),
    [('platform = "arm64"', {"platform": "aarch64"}), ("free_threaded = true", {"python": "3.14t"})],
)
def test_a_release_can_rule_out_a_processor_or_free_threading(tmp_path, condition, options):
    recipe = tiny_with(
        tmp_path, f'arch = "sm90"\n[[release.incompatible]]\n{condition}\nreason = "Not there."'
    )
    assert [item.status for item in plan(recipe, python="3.14")] == ["missing"]
    assert "Not there." in plan(recipe, **options)[0].reason


def test_a_range_of_pythons_leaves_the_free_threaded_ones_out(tmp_path):
    recipe = copy_tiny(tmp_path)
    edit(recipe / "recipe.toml", 'python = "3.12"', 'python = ">=3.13"')
    assert [item.build.wheel.abi for item in plan(recipe)] == ["cp313", "cp314"]


def test_the_catalogue_has_the_new_rows_and_claims_no_proof_for_arm():
    builds = {build.label.split(maxsplit=2)[2]: build for build in expand(find_recipe("rotary-emb"))}
    assert {"cp315t cu132sm120.torch2.16", "cp315 cu132sm90.torch2.15", "cp314 cu129sm80.torch2.13"} <= set(
        builds
    )
    assert builds["cp312 cu130sm90.torch2.11"].is_proven
    assert not builds["cp312 cu130sm90.torch2.11 aarch64"].is_proven


def test_ci_shares_no_kernels_between_processors():
    planned = plan("dropout-layer-norm", **ONE, arch="sm90", platform="x86_64,aarch64")
    jobs = jobs_for([item.build for item in planned], sharded=True)["build"]
    assert [len(job.wheels) for job in jobs] == [1, 1]


def test_an_arm_machine_builds_for_itself_but_submits_for_x86_64(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert processors(plan()) == ["aarch64"]
    assert choosing.selection(*[None] * 6, Kind.managed, [], builds_here=False).platform == ()


def test_install_builds_on_arm_with_the_managed_toolchain():
    build = building.choose(InstallRequest(Requirement("rotary-emb")), None, GH200, Variants(), None)
    assert (build.host, build.combination.platform, build.wheel.machine) == (None, "aarch64", "aarch64")


def test_a_host_toolchain_builds_only_for_its_own_processor():
    selection = local.on_host(Selection(), Host(GH200, 13))
    assert processors(planning.plan([find_recipe("rotary-emb")], selection, None)) == ["aarch64"]
    with pytest.raises(BadInput, match="builds for aarch64, not for x86_64"):
        local.on_host(replace(selection, platform=("x86_64",)), Host(GH200, 13))


def test_doctor_suggests_only_a_torch_that_exists_for_the_machine():
    on_arm = suitable_torch(Machine(**H100 | {"machine": "aarch64", "torch": "2.8.0", "torch_cuda": None}))
    assert on_arm.requirement == "torch==2.8.0+cu129"
    free_threaded = suitable_torch(Machine(**H100 | {"python": "3.13t", "torch": "2.14.0+cu130"}))
    assert str(free_threaded.torch) == "2.12"
