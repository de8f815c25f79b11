"""Two recipes make transformer-engine: from NVIDIA's parts on PyPI, and from git, which was never built."""

import shlex
from collections import Counter

import pytest
from packaging.requirements import Requirement

from farm.catalog import Selection, expand, find_recipe
from farm.catalog.loading import CATALOGUE
from farm.combos import Machine, Minor, Runtime, parse_archs
from farm.doctor import knowledge
from farm.install import building
from farm.install.advice import Advisor
from farm.install.request import InstallRequest, Variants, read_requests
from farm.up import preferred_recipes

GIT, PARTS = "transformer-engine", "transformer-engine-torch"


def machine(torch, cuda, python="3.11.9", processor="x86_64"):
    facts = {"torch": torch, "torch_cuda": cuda, "python": python, "machine": processor}
    return Machine.model_validate(facts | {"gpus": ["sm90"], "glibc": "2.35"})


def chosen(request, machine):
    build = building.likely_build(request, machine, Variants())
    return build.recipe.name, str(build.release.version)


@pytest.mark.parametrize(
    ("wanted", "on", "expected"),
    [
        (GIT, machine("2.1.2+cu121", "12.1"), (PARTS, "1.10.0")),
        (GIT, machine("2.11.0+cu130", "13.0"), (PARTS, "2.12.0")),
        (GIT, machine("2.16.0+cu132", "13.2"), (PARTS, "2.21.0")),
        # The git recipe has a newer release for these two.
        (f"{GIT}<2.10", machine("2.6.0+cu126", "12.6"), (PARTS, "1.10.0")),
        (GIT, machine("2.5.0a0+e000cf0ad9.nv24.10", "12.6"), (PARTS, "1.10.0")),
        # The parts do not serve these.
        (GIT, machine("2.1.2+cu118", "11.8"), (GIT, "1.6.0")),
        (f"{GIT}==2.9.0", machine("2.11.0+cu130", "13.0"), (GIT, "2.9.0")),
        (GIT, machine("2.11.0+cu130", "13.0", processor="aarch64"), (GIT, "2.9.0")),
    ],
)
def test_install_builds_the_parts_wherever_they_serve(wanted, on, expected):
    assert chosen(InstallRequest(Requirement(wanted)), on) == expected


def test_doctors_remedy_for_a_placeholder_builds_the_parts():
    on = machine("2.1.2+cu121", "12.1")
    command = shlex.split(Advisor(on).install(GIT, knowledge.packages()[GIT].install))
    assert command[:2] + command[3:] == ["wheelfarm", "install", "--build"]
    (request,) = read_requests([command[2]], None)
    assert chosen(request, on) == (PARTS, "1.10.0")


@pytest.mark.parametrize(
    ("name", "cuda", "expected"),
    [
        ("Transformer_Engine", "12.1", PARTS),
        (GIT, "11.8", GIT),
        (f"{GIT}==1.10.0", "12.1", GIT),
        (str(CATALOGUE / GIT), "12.1", GIT),
    ],
)
def test_up_takes_a_bare_name_for_the_package_and_any_other_for_the_recipe(name, cuda, expected):
    selection = Selection((Runtime.cuda(cuda),), (Minor(2, 1),), (Minor(3, 10),), (parse_archs("sm90"),))
    messages = []
    (recipe,) = preferred_recipes([name], [find_recipe(name)], selection, messages.append)
    assert (recipe.name, len(messages)) == (expected, int(expected == PARTS))


def test_no_companion_has_the_file_name_of_a_wheel_from_git():
    builds = [build for name in (GIT, PARTS) for build in expand(find_recipe(name))]
    assert max(Counter(name for build in builds for name in build.filenames).values()) == 1


def test_a_patch_that_both_recipes_have_is_the_same_in_both():
    shared = [
        patch for patch in (CATALOGUE / PARTS).glob("*.patch") if (CATALOGUE / GIT / patch.name).exists()
    ]
    assert shared
    for patch in shared:
        assert patch.read_text() == (CATALOGUE / GIT / patch.name).read_text()
