"""The object cache for a build, where this machine lets compilers be traced."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from farm.compiler.cache import location, trace
from farm.compiler.cache.local import ObjectCache
from farm.compiler.cache.shared import SharedCache
from farm.errors import FarmError
from farm.fetch import tools
from farm.fetch.bubblewrap import find_sandbox
from farm.system import process, sandbox


def object_cache(
    on_host: bool,
    warn: Callable[[str], None],
    shared: SharedCache | None = None,
    *,
    untrusted: bool = False,
) -> ObjectCache | None:
    location.max_bytes()  # a mistyped size is to fail before the compile, not after
    strace = _working_strace(on_host, find_sandbox(on_host=on_host))
    if isinstance(strace, str):
        warn(f"no object cache, since {strace}")
        return None
    return ObjectCache(strace, None if untrusted else shared, untrusted)


@cache
def _working_strace(on_host: bool, confinement: sandbox.Sandbox) -> Path | str:
    """The program, or why there is none."""
    problem = "strace is not on PATH, and conda-forge is out of reach"
    for strace in _candidates(on_host):
        if not (problem := why_tracing_fails(strace, confinement)):
            return strace
    return problem


def why_tracing_fails(strace: Path, confinement: sandbox.Sandbox) -> str:
    """Empty if it works."""
    tracer = trace.tracer(strace, Path(os.devnull))
    trial = confinement.run(["true"], Path("/"), env=process.clean_environment(), tracer=tracer, timeout=60)
    return f"strace cannot trace a compiler here ({trial.tail(1)})" if trial.status != 0 else ""


def _candidates(on_host: bool) -> Iterator[Path]:
    if not on_host:
        yield tools.strace()
        return
    # A machine that builds with its own toolchain may be offline.
    if own := shutil.which("strace"):
        yield Path(own)
    with suppress(FarmError):
        yield tools.strace(host=True)
