import json
import shlex
from dataclasses import replace

import pytest

from farm import local
from farm.catalog import Selection, catalogue, expand, find_recipe
from farm.catalog.obstacles import nearest_working
from farm.combos import FALLBACK, Machine, parse_archs
from tests.support import TINY, copy_tiny, edit, wheelfarm, wheelfarm_json

UNREACHABLE = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "no-proxy-at-all://")
EXACT = "--cuda 13.0 --torch 2.11 --python 3.12 --arch sm90"


def plan(recipe, options="", status=0):
    return wheelfarm_json("plan", recipe, *shlex.split(options), status=status, env=UNREACHABLE)["builds"]


def test_a_plan_names_the_file_and_downloads_nothing(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    (build,) = wheelfarm_json("plan", "rotary-emb", *EXACT.split(), env=env)["builds"]
    assert (
        build["filename"]
        == "rotary_emb-2.7.4.post1+cu130sm90.torch2.11-cp312-cp312-manylinux_2_28_x86_64.whl"
    )
    assert build["status"] == "missing"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("recipe", "options", "cause", "advice"),
    [
        (TINY, "--cuda 13.0 --arch sm70", "older than sm75", "--cuda 12.6"),
        (TINY, "--cuda 12.4 --torch 2.6 --arch sm120", "needs CUDA 12.8", "--cuda 12.8 --torch 2.7"),
        (TINY, "--cuda 11.8 --torch 2.11", "no build for CUDA 11.8", "--cuda 13.0"),
        (TINY, "--cuda 11.8 --torch 2.0 --python 3.12", "no build for Python 3.12", "--python 3.11"),
        (TINY, "--torch 9.9", "not a release", "--torch"),
        (TINY, "--cuda 13.0 --arch gfx90a", "AMD", "--arch"),
        ("dropout-layer-norm", "--cuda 11.6 --torch 2.0 --python 3.10 --arch sm80", "hours", "--cuda 11.8"),
        ("flash-attn", EXACT.replace("sm90", "T4"), "Ampere", "--arch sm80"),
        ("flash-attn", f"{EXACT} --trim 80", "no hdim 80", "--trim 96"),
    ],
)
def test_a_refusal_gives_the_cause_and_the_nearest_that_works(recipe, options, cause, advice):
    (build,) = plan(recipe, options, status=2)
    assert build["status"] == "refused"
    assert cause in build["reason"]
    assert advice in build["reason"]


def test_build_refuses_before_any_download(tmp_path):
    refused = wheelfarm(
        "build",
        "rotary-emb",
        "--cuda",
        "13.0",
        "--arch",
        "V100",
        status=2,
        env={"XDG_CACHE_HOME": str(tmp_path)},
    )
    assert "older than sm75" in refused.stderr
    assert not list(tmp_path.iterdir())


def test_a_recipe_can_rule_out_a_gcc(tmp_path):
    recipe = copy_tiny(tmp_path)
    with (recipe / "recipe.toml").open("a") as file:
        file.write('[[release.incompatible]]\ngcc = ">=13"\nreason = "gcc 13 miscompiles it."\n')
    (build,) = plan(recipe, status=2)
    assert "gcc 13 miscompiles it." in build["reason"]


def test_two_builds_with_one_file_name_are_refused_even_if_only_one_is_chosen(tmp_path):
    recipe = copy_tiny(tmp_path)
    row = '[[release.matrix]]\ncuda = "13.0"\ntorch = "{}"\npython = "3.12"\narch = "sm80"\ntag = "short"\n'
    with (recipe / "recipe.toml").open("a") as file:
        file.write(row.format("2.11") + row.format("2.13"))
    (build,) = plan(recipe, "--torch 2.13", status=2)
    assert "share the file name tiny-1.0+cu130sm80-cp312" in build["reason"]


def test_an_old_torch_gets_the_old_platform_and_a_revision_is_the_build_tag(tmp_path):
    recipe = copy_tiny(tmp_path)
    edit(recipe / "recipe.toml", 'version = "1.0"', 'version = "1.0"\nrevision = 2')
    (build,) = plan(recipe, "--cuda cu118 --torch 2.0 --python 3.10 --arch 8.0")
    assert build["filename"] == "tiny-1.0+cu118sm80.torch2.0-2-cp310-cp310-manylinux_2_17_x86_64.whl"


def test_a_torch_outside_the_matrix_brings_its_own_cuda():
    (build,) = plan(TINY, "--torch 2.8")
    assert "+cu128sm90.torch2.8-cp312" in build["filename"]


def test_options_can_be_variables():
    (build,) = wheelfarm_json("plan", TINY, env={"WHEELFARM_ARCH": "A100", "WHEELFARM_TRIM": "3"})["builds"]
    assert "+cu130sm80.torch2.11.by3-" in build["filename"]


def test_the_estimate_pays_for_shared_kernels_once():
    options = "--cuda 13.0 --torch 2.11,2.13 --python 3.10,3.12 --arch sm90"
    first, *further = (build["cpu_hours"] for build in plan("flash-attn", options))
    assert len(further) == 3
    assert first["cached"] == first["cold"] > 3
    assert all(hours["cold"] == first["cold"] > 100 * hours["cached"] > 0 for hours in further)


def machine(**facts):
    return Machine(python="3.11.7", machine="x86_64", glibc="2.35", **facts)


@pytest.mark.parametrize(
    ("facts", "options"),
    [
        ({}, FALLBACK.options),
        ({"torch": "2.13.0+cpu"}, FALLBACK.options),
        ({"gpus": ["sm70"]}, "--cuda 12.6 --torch 2.11 --python 3.12 --arch sm70"),
        (
            {
                "torch": "2.7.1+cu128",
                "torch_cuda": "12.8",
                "cxx11_abi": True,
                "gpus": ["sm90", "sm80", "sm90"],
            },
            "--cuda 12.8 --torch 2.7 --python 3.11 --arch sm80+sm90",
        ),
    ],
)
def test_up_builds_for_what_the_machine_has(facts, options):
    selection = local.for_machine(Selection(), machine(**facts))
    (build,) = local.newest(expand(local.quickest(selection), selection))
    assert build.combination.options == options


@pytest.mark.parametrize(
    ("torch", "cuda", "own"),
    [("2.11.0+cu130", "13.0", False), ("2.11.0a0+eb65b36", "13.0", True), ("2.0.1+cu117", "11.7", True)],
)
def test_a_torch_that_no_managed_toolchain_serves_needs_the_machines_own(torch, cuda, own):
    assert local.needs_own_toolchain(machine(torch=torch, torch_cuda=cuda, gpus=["sm80"])) is own


def test_the_quickest_recipe_is_the_one_that_up_takes():
    assert len(catalogue()) > 1
    assert local.quickest(local.for_machine(Selection(), machine())).name == "xentropy-cuda-lib"


def test_a_short_tag_stays_behind_when_another_torch_must_serve(tmp_path):
    recipe = copy_tiny(tmp_path)
    edit(recipe / "recipe.toml", 'cuda = "13.0"', 'cuda = "11.8"\ntag = "short"')
    edit(recipe / "recipe.toml", '"2.11"', '"2.0"')
    edit(recipe / "recipe.toml", '"3.12"', '"3.10"')
    assert "+cu118sm90-cp310" in plan(recipe)[0]["filename"]
    assert "+cu118sm90.torch2.2-cp312" in plan(recipe, "--python 3.12")[0]["filename"]


def test_a_cuda_that_is_not_managed_is_refused_before_any_download(tmp_path):
    options = ["--cuda", "11.7", "--torch", "2.0", "--arch", "sm80", "--store", tmp_path / "store"]
    done = wheelfarm("build", TINY, *options, status=2, env=UNREACHABLE | {"XDG_CACHE_HOME": str(tmp_path)})
    assert "no managed toolchain for CUDA 11.7. Use --toolchain host" in done.stderr
    assert not list(tmp_path.glob("wheelfarm/toolchains/*"))


def test_options_mean_the_same_as_variables(tmp_path):
    done = wheelfarm("plan", "no-such", status=2, env={"WHEELFARM_JSON": "1"})
    assert "no-such" in json.loads(done.stdout)["error"]
    (facts := tmp_path / "machine.json").write_text(machine(torch="2.13.0+cpu").model_dump_json())
    as_variable = wheelfarm("doctor", status=1, env={"WHEELFARM_FACTS": str(facts)})
    assert as_variable.stdout == wheelfarm("doctor", "--facts", facts, status=1).stdout


def test_a_vendored_clones_history_is_no_build_input(tmp_path):
    recipe = copy_tiny(tmp_path)
    before = expand(find_recipe(str(recipe)))[0].source_digest
    (history := recipe / "source/vendored/.git").mkdir(parents=True)
    (history / "FETCH_HEAD").write_text("later")
    assert expand(find_recipe(str(recipe)))[0].source_digest == before


def test_the_search_for_the_closest_combination_is_remembered_for_each_set_of_rules():
    def on_volta(recipe):
        build = expand(recipe)[0]
        return build.moved_to(replace(build.combination, archs=parse_archs("sm70")))

    first = on_volta(find_recipe("flash-attn")).nearest()
    searches = nearest_working.cache_info().misses
    again = on_volta(find_recipe("flash-attn"))
    assert again.nearest().combination == first.combination
    assert nearest_working.cache_info().misses == searches
    without_rules = replace(again, release=again.release.model_copy(update={"incompatible": ()}))
    assert without_rules.nearest().combination.archs == parse_archs("sm70") != first.combination.archs
