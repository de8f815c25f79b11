"""Gives Python files their bytecode. It is run by a native Python, with the standard library alone.

Bytecode is the same for every processor, and an emulated Python takes ten times as long to compile it.
Each file is compiled once, into a pool that all environments link to.
No code of the files is run.

Arguments: the pool, then the folder.
"""

from __future__ import annotations

import hashlib
import importlib.util
import os
import py_compile
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_NEVER_IMPORTED = {"__pycache__", "test", "tests", "idlelib", "turtledemo"}


def sources(top: str) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if name not in _NEVER_IMPORTED]
        files = [Path(folder, name) for name in names if name.endswith(".py")]
        yield from (file for file in files if not file.is_symlink())


def provide(source: Path, pool: Path) -> None:
    pooled = pool / hashlib.sha256(importlib.util.MAGIC_NUMBER + source.read_bytes()).hexdigest()
    if not pooled.exists():
        # By hash, since the same file has another time in another environment.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        py_compile.compile(str(source), str(pooled), doraise=True, invalidation_mode=mode)
    target = Path(importlib.util.cache_from_source(str(source)))
    target.parent.mkdir(exist_ok=True)
    target.unlink(missing_ok=True)  # conda's own is out of date
    os.link(pooled, target)


def main(pool: str, folder: str) -> None:
    for source in sources(folder):
        # A file may be a template that is no Python. One without bytecode only takes longer to import.
        with suppress(OSError, py_compile.PyCompileError):
            provide(source, Path(pool))


if __name__ == "__main__":
    main(*sys.argv[1:])
