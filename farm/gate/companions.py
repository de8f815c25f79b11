"""Upstream's own wheels that must carry our tag, because upstream compares its parts' versions."""

import shutil
from pathlib import Path

from farm.catalog import Build
from farm.compiler.source import apply_patch
from farm.fetch import download
from farm.gate import contents
from farm.gate.finish import retag


def retag_companions(build: Build, folder: Path) -> list[Path]:
    """Write them into `folder`. Their binaries stay as upstream built them."""
    wheels = []
    for name, companion in build.companions.items():
        tree = folder / "companion"
        contents.unpack(download.from_index(companion.pypi, companion.sha256), tree)
        for patch in companion.patches:
            apply_patch(build.recipe.folder / patch, tree, within=build.recipe.folder)
        wheels.append(retag(tree, name, build, folder))
        shutil.rmtree(tree)
    return wheels
