"""A recipe's C++ files from an empty cache, with torch's headers precompiled and without.

    python -m benchmarks.headers [RECIPE]

The default is TransformerEngine's binding. It also compares the libraries that the two builds make.
"""

import hashlib
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch
from zipfile import ZipFile

from benchmarks.sampling import Timing, build_of, timed
from farm.catalog import Build
from farm.compiler import cxx_file, source
from farm.compiler.cache.local import ObjectCache
from farm.compiler.task import CompileWheel
from farm.fetch import tools
from farm.system.folders import work_folder
from farm.toolchain.kinds.choice import toolchain_for


def cold_build(build: Build) -> tuple[Timing, list[str]]:
    """What it took, and the hashes of its libraries."""
    toolchain = toolchain_for(build)
    toolchain.prepare()
    with tempfile.TemporaryDirectory() as scratch, work_folder() as work:
        os.environ["WHEELFARM_OBJECTS"] = f"{scratch}/objects"
        (work / "build").mkdir()
        source.prepare(build, work / "build/src")
        task, log = (
            CompileWheel(build, work / "build", ObjectCache(tools.strace()), None),
            Path(scratch, "log"),
        )
        with timed() as timing:
            compiled = toolchain.compile(task, log, lambda progress: None)
        users = log.read_text().count("# with precompiled headers")
        print(f"{timing}  {users} of {compiled.effort.misses} files used precompiled headers", flush=True)
        with ZipFile(compiled.wheel) as wheel:
            libraries = [name for name in wheel.namelist() if name.endswith(".so")]
            return timing, [hashlib.sha256(wheel.read(name)).hexdigest() for name in libraries]


def main(recipe: str) -> None:
    build = build_of(recipe)
    print(build.label)
    precompiled, libraries = cold_build(build)
    with patch.object(cxx_file, "LEAST_FILES", sys.maxsize):
        plain, plain_libraries = cold_build(build)
    print(f"{plain.cpu / precompiled.cpu:.2f}x less CPU")
    print("The libraries are the same." if libraries == plain_libraries else "The libraries differ.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "transformer-engine-torch")
