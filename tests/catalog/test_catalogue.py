"""The catalogue's answers to the five failures of docs/catalogue.md, as far as a plan can show them."""

import re
import shlex
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from farm.catalog import expand, find_recipe
from farm.combos import Arch
from tests.support import ROOT, wheelfarm_json

A100 = "--cuda 11.8 --torch 2.0 --python 3.10 --arch sm80"
USERBUFFERS = "--cuda 12.1 --torch 2.1 --python 3.10 --arch sm90"


def plan(recipe, options, status=0):
    (row,) = wheelfarm_json("plan", recipe, *shlex.split(options), status=status)["builds"]
    return row


def planned(recipe, options):
    """The build in the recipe's own matrix that the options choose."""
    filename = plan(recipe, options)["filename"]
    (build,) = [build for build in expand(find_recipe(recipe)) if build.filename == filename]
    return build


def test_t5_gets_an_apex_whose_gate_demands_scaled_softmax():
    build = planned("apex", A100)
    assert build.wheel.pin == "apex==23.5+cu118sm80"
    assert "scaled_softmax_cuda" in build.release.modules
    assert "--cuda_ext" in build.release.build_options


def test_transformer_engine_for_an_a100_brings_cudnn_and_compiles_for_one_gpu():
    build = planned("transformer-engine", A100)
    assert build.wheel.full_version == "1.6.0+cu118sm80"
    assert "cudnn=8.9" in build.release.toolchain_packages
    assert list(build.combination.archs) == [Arch.parse("sm80")]


def test_transformer_engine_refuses_a_cuda_without_fp8():
    reason = plan("transformer-engine", A100.replace("11.8", "11.7"), status=2)["reason"]
    assert "cuda_fp8.h" in reason
    assert "--cuda 11.8" in reason


@pytest.mark.parametrize("name", ["transformer-engine", "transformer-engine-torch"])
def test_the_userbuffers_assertion_tells_the_class_from_its_placeholders(monkeypatch, name):
    (assertion,) = [each for each in planned(name, USERBUFFERS).release.assertion if "Ubuf" in each.reason]

    def run_with(overlap):
        binding = SimpleNamespace(UbufP2PCommOverlap=overlap)
        monkeypatch.setitem(sys.modules, "transformer_engine_torch", binding)
        exec(assertion.code, {})

    class WithoutConstructor:
        split_overlap_ag_p2p = print

    class Real(WithoutConstructor):
        def __init__(self):
            """__init__(self, arg0: torch.Tensor, arg1: int) -> None, as pybind11 writes it"""

    run_with(Real)
    for placeholder in (lambda: None, type("UbufP2PCommOverlap", (), {}), WithoutConstructor):
        with pytest.raises(AssertionError):
            run_with(placeholder)


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ("--rocm 4.0.1 --torch 1.10.1 --python 3.8 --arch gfx803", "21.6+rocm4.0gfx803.torch1.10"),
        ("--rocm 5.4 --torch 2.0 --python 3.10 --arch gfx90a", "1.0.0+rocm5.4gfx90a.torch2.0"),
        ("--rocm 6.2 --torch 2.5 --python 3.12 --arch gfx942", "1.5.0+rocm6.2gfx942.torch2.5"),
        ("--rocm 7.1 --torch 2.10 --python 3.12 --arch gfx950", "1.10.0+rocm7.1gfx950.torch2.10"),
    ],
)
def test_each_rocm_torch_gets_the_apex_of_its_time(options, version):
    assert planned("apex", options).wheel.full_version == version


def test_a_rocm_torch_without_an_apex_is_not_given_that_of_another():
    reason = plan("apex", "--rocm 4.5 --torch 1.11 --python 3.8 --arch gfx906", status=2)["reason"]
    assert "--torch 1.10" in reason


@pytest.mark.parametrize("name", ["dropout-layer-norm", "fused-dense-lib", "rotary-emb", "xentropy-cuda-lib"])
def test_each_flash_attn_extension_has_a_short_row_for_cuda_11_8(name):
    assert planned(name, A100).wheel.pin.endswith("+cu118sm80")


def test_layer_norm_refuses_the_nvcc_that_takes_hours():
    reason = plan("dropout-layer-norm", A100.replace("11.8", "11.6"), status=2)["reason"]
    assert "hours" in reason
    assert "--cuda 11.8" in reason


@pytest.mark.parametrize("name", ["apex", "transformer-engine"])
def test_no_combination_belongs_to_two_releases(name):
    counts = Counter(build.combination for build in expand(find_recipe(name)))
    assert set(counts.values()) == {1}


def test_the_pins_that_the_docs_install_are_in_the_catalogue():
    pins = re.findall(r'"([\w-]+)==(\S+)"', (ROOT / "docs" / "catalogue.md").read_text())
    assert pins
    for name, version in pins:
        assert version in {build.wheel.full_version for build in expand(find_recipe(name))}
