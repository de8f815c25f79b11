"""Releases of torch that the facts do not know yet, as rows for them."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pypi_simple import DistributionPackage, NoMetadataError, NoSuchProjectError, PyPISimple

from farm.ci.news import News
from farm.combos import CUDAS, Minor, Runtime
from farm.combos.data import DATA, FACTS
from farm.fetch import download, network

_CUDA_PIN = r"(?m)^Requires-Dist: (?:cuda-toolkit(?:\[.*\])?|nvidia-cuda-runtime(?:-cu\d+)?) ?\(?==(\d+\.\d+)"


def new_torches() -> Iterator[News]:
    known = DATA["torch"]["release"]
    newest = max(known, key=Minor.of)
    files = defaultdict[Version, list[DistributionPackage]](list)
    for file in download.listing("torch"):
        if re.search(r"-(cp\d+)-\1-.*linux.*_x86_64\.whl$", file.filename) and not file.is_yanked:
            version = parse_wheel_filename(file.filename)[1]
            if not (version.is_prerelease or version.local) and Minor.of(str(version)) > Minor.of(newest):
                files[version].append(file)
    # We compile against the first of a minor, so that the wheel serves the later ones.
    firsts = {Minor.of(str(version)): version for version in sorted(files, reverse=True)}
    for minor, version in sorted(firsts.items()):
        yield _news(minor, version, files[version], known[newest])


def _news(minor: Minor, version: Version, files: list[DistributionPackage], last: dict[str, Any]) -> News:
    title, default = f"torch {version}", _default_cuda(files[0])
    if default not in CUDAS:
        return News(
            title, [f"Not added: its CUDA is {default or 'not in its metadata'}. Add that to [cuda] first."]
        )
    others, notes = _other_cudas(version)
    notes += [
        f"Its CUDA {cuda} build is left out: add that to [cuda]." for cuda in sorted(others - CUDAS.keys())
    ]
    pythons = sorted(Minor(3, int(file.filename.split("-")[-2].removeprefix("cp3"))) for file in files)
    row: dict[str, object] = {
        "version": str(version),
        "python": [str(pythons[0]), str(pythons[-1])],
        "default": str(default),
        "cuda": [str(cuda) for cuda in sorted({default, *others} & CUDAS.keys())],
        **{key: last[key] for key in ("gcc", "cxx_std") if key in last},
    }
    line = f'"{minor}" = {{ {", ".join(f"{key} = {json.dumps(value)}" for key, value in row.items())} }}\n'

    def add(text: str) -> str:
        return re.sub(r"(?m)^\[torch\.release\]\n(?:.+\n)*", lambda table: table[0] + line, text, count=1)

    return News(title, [*notes, "gcc and cxx_std are those of the release before: check them."], FACTS, add)


def _default_cuda(file: DistributionPackage) -> Minor | None:
    try:
        metadata = PyPISimple(session=network.session()).get_package_metadata(file, verify=False, timeout=60)
    except (NoMetadataError, OSError):
        return None
    return Minor.of(found[1]) if (found := re.search(_CUDA_PIN, metadata)) else None


def _other_cudas(version: Version) -> tuple[set[Minor], list[str]]:
    index = os.environ.get("WHEELFARM_TORCH_INDEX") or DATA["torch"]["index"]
    try:
        files = PyPISimple(index, session=network.session()).get_project_page("torch", 60).packages
    except (NoSuchProjectError, OSError, ValueError):
        return set(), ["PyTorch's index did not answer, so only the default CUDA is listed."]
    pattern = re.compile(rf"torch-{re.escape(str(version))}\+(cu\d+)-.*linux.*_x86_64\.whl")
    return {Runtime.cuda(found[1]).version for file in files if (found := pattern.match(file.filename))}, []
