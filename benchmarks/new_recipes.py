"""For how many packages `new` and then `build` work, with no edit between.

    python -m benchmarks.new_recipes
    python -m benchmarks.new_recipes --no-build megablocks natten

It takes each package's newest sdist, and compiles for hours unless --no-build is given.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from farm.system import process

PACKAGES = (
    *("causal-conv1d", "torch-scatter", "torch-sparse", "gsplat"),
    *("nv-grouped-gemm", "megablocks", "mmcv", "deepspeed"),
)


def first_failure(package: str, folder: Path, *, compiles: bool) -> str | None:
    recipe = folder / package
    commands: list[process.Command] = [["new", package, "--folder", recipe], ["check", recipe, "--deep"]]
    if compiles:
        commands.append(["build", recipe, "--store", folder / "store"])
    for command in commands:
        finished = process.run([sys.executable, "-m", "farm", *command])
        if finished.status != 0:
            return f"`{command[0]}` fails:\n{finished.tail()}"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=PACKAGES)
    parser.add_argument("--no-build", action="store_true", help="stop after `check --deep`")
    parser.add_argument("--folder", type=Path, help="a new folder in which to keep the recipes and wheels")
    arguments = parser.parse_args()
    success = "passed `check --deep`, and not built" if arguments.no_build else "built"
    passed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for package in arguments.packages:
            failure = first_failure(
                package, arguments.folder or Path(scratch), compiles=not arguments.no_build
            )
            print(f"{package}: {failure or success}", flush=True)
            passed += not failure
    print(f"{passed} of {len(arguments.packages)} {success}.")


if __name__ == "__main__":
    main()
