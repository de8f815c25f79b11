"""What a further flash-attn wheel costs with this wheelfarm, and with another one to compare.

    python -m benchmarks.cache_hits OTHER_WHEELFARM FOLDER

A further wheel compiles the binding and finds the 72 kernel files in the object cache. The cost of a hit
depends on the headers that a file reads, and hardly on its kernels. So this builds a copy of flash-attn in
which each kernel file keeps its includes and loses its kernels. That fills a cache in minutes, not hours.

FOLDER keeps the two caches, so that a second run only measures.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tomlkit

from benchmarks.sampling import build_of, timed
from farm.combos import FALLBACK
from farm.compiler import source
from farm.system import process

ROUNDS = 3
_RECIPE_KEYS = (
    "version",
    "modules",
    "env",
    "build_requires",
    "torch_free",
    "shared_ptx",
    "lean",
    "trim",
    "cost",
)
# The gate wants GPU code in the wheel.
_EMPTY_KERNEL = "\nstatic __global__ void empty_kernel() {}\nstatic auto* volatile kept = empty_kernel;\n"


def write_recipe_without_kernels(folder: Path) -> None:
    build = build_of("flash-attn")
    folder.mkdir(parents=True)
    source.prepare(build, folder / "source")
    for file in (folder / "source/csrc/flash_attn/src").glob("*.cu"):
        text = re.sub(r"(?m)^    run_mha_.*;$", "", file.read_text())
        text = re.sub(r"(?m)^template (void .*);$", r"template<> \1 {}", text)
        file.write_text(text + _EMPTY_KERNEL)

    original = tomlkit.parse((build.recipe.folder / "recipe.toml").read_text()).unwrap()
    (release,) = [each for each in original["release"] if each["version"] == str(build.release.version)]
    kept = {key: release[key] for key in _RECIPE_KEYS}
    row = {"cuda": "13.0", "torch": "2.11", "python": "3.12", "arch": "sm90"}
    original["release"] = [kept | {"source": {"path": "source"}, "matrix": [row]}]
    (folder / "recipe.toml").write_text(tomlkit.dumps(original))


def build(wheelfarm: Sequence[str], recipe: Path, cache: Path) -> tuple[float, int]:
    """The CPU time and the cache hits of one build. The binding is changed first, so that it is a miss."""
    with (recipe / "source/csrc/flash_attn/flash_api.cpp").open("a") as binding:
        binding.write("\n")
    with tempfile.TemporaryDirectory() as store, timed() as timing:
        options = [*FALLBACK.options.split(), "--store", store, "--json"]
        command = ["env", f"WHEELFARM_OBJECTS={cache}", *wheelfarm, "build", str(recipe), *options]
        output = process.output_of(command, doing="build")
    return timing.cpu, json.loads(output.splitlines()[-1])["builds"][0]["effort"]["hits"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the wheelfarm program to compare with")
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    folder = given.folder.absolute()
    shutil.rmtree(folder / "recipe", ignore_errors=True)
    write_recipe_without_kernels(folder / "recipe")

    programs = {"other": [given.other], "this": [sys.executable, "-m", "farm"]}
    for name, program in programs.items():
        build(program, folder / "recipe", folder / name)
    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(ROUNDS):
        for name, program in programs.items():
            cpu, hits = build(program, folder / "recipe", folder / name)
            print(f"{name:5} {cpu:6.1f} s CPU, {hits} hits", flush=True)
            seconds[name].append(cpu)
    ratio = statistics.median(seconds["this"]) / statistics.median(seconds["other"])
    print(f"this wheelfarm takes {ratio:.2f} times the CPU time of the other")


if __name__ == "__main__":
    main()
