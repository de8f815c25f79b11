"""Upstream's own wheels that must carry our tag, because upstream compares its parts' versions."""

import shutil
from pathlib import Path

from farm.catalog import Build
from farm.combos import WheelName
from farm.combos.tag import manylinux_of
from farm.compiler.source import apply_patch
from farm.errors import Refused
from farm.fetch import download
from farm.gate import contents
from farm.gate.finish import retag


def retag_companions(build: Build, folder: Path) -> list[Path]:
    """Write them into `folder`. Their binaries stay as upstream built them."""
    wheels = []
    for name, companion in build.companions.items():
        tree = folder / "companion"
        contents.unpack(download.from_index(companion.pypi, companion.sha256), tree)
        _require_processor(tree, name)
        _require_glibc(tree, name, build)
        for patch in companion.patches:
            apply_patch(build.recipe.folder / patch, tree, within=build.recipe.folder)
        wheels.append(retag(tree, name, build, folder))
        shutil.rmtree(tree)
    return wheels


def _require_processor(tree: Path, name: WheelName) -> None:
    """A recipe names one file of upstream's. The gate would refuse it too, but only after the compile."""
    for binary in contents.binaries(tree):
        if binary.processor not in (None, name.machine):
            raise Refused(
                f"The recipe's companion {name.name} is upstream's wheel for {binary.processor}, "
                f"so it cannot go with a wheel for {name.machine}."
            )


def _require_glibc(tree: Path, name: WheelName, build: Build) -> None:
    """Our tag must not promise an older system than upstream's did."""
    tags = contents.read_headers(contents.dist_info(tree) / "WHEEL").get_all("Tag", [])
    platforms = filter(None, (manylinux_of(tag.rpartition("-")[2]) for tag in tags))
    needed = min((glibc for glibc, _ in platforms), default=name.glibc)
    if needed > name.glibc:
        remedy = "Build on a newer system." if build.host else f'Give the companion glibc = "{needed}".'
        raise Refused(
            f"The recipe's companion {name.name} is upstream's wheel for glibc {needed}, "
            f"so it cannot be tagged {name.platform}. {remedy}"
        )
