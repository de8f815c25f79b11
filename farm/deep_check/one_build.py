"""The check that every build makes before it compiles.

By then its patches have been applied and its build requirements installed, so the wheel's own are left.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from farm.compiler.backend import ask_for_metadata
from farm.compiler.dry_run import dry_run
from farm.deep_check import declared
from farm.deep_check.requirements import HOW_TO_MEND, outside_requirements, overruled_torch
from farm.errors import SourceError
from farm.toolchain.kinds.interface import Toolchain
from farm.toolchain.uv_errors import Unsatisfiable


def check_before_compile(
    toolchain: Toolchain, source: Path, companions: Sequence[Path], on_step: Callable[[str], None]
) -> None:
    upstream = _upstreams_requirements(toolchain, source, on_step)
    # It is no failure: the wheel pins the row's torch in place of that line, and may well work.
    if warning := overruled_torch(toolchain.build, upstream):
        on_step(warning)
    if outside := outside_requirements(toolchain.build, upstream, companions):
        on_step("installing what the wheel requires")
        install(toolchain, outside)


def install(toolchain: Toolchain, requirements: Sequence[str]) -> None:
    """Make the gate's environment now. It is kept, so a build pays for it no more than once."""
    build = toolchain.build
    try:
        toolchain.verify_environment().environment(build.combination, requirements, build.release.links_torch)
    except Unsatisfiable as error:
        raise SourceError(f"The wheel's requirements cannot be installed.\n{error}\n{HOW_TO_MEND}") from None


def _upstreams_requirements(toolchain: Toolchain, source: Path, on_step: Callable[[str], None]) -> list[str]:
    build = toolchain.build
    project = source / build.release.source.subdir
    # Most scripts import torch, which takes seconds, so they are asked only if reading does not tell.
    if (lines := declared.written_out(project)) is not None:
        return lines
    if build.container is None:  # a container's Python and compilers exist only while it compiles
        on_step("asking the build script what the wheel requires")
        with dry_run(build, source, toolchain.build_environment, toolchain.sandbox()) as run:
            # A script that fails here most likely fails in the build too, whose log then tells why.
            if metadata := ask_for_metadata(build, run.workspace, run.log):
                return declared.in_metadata(metadata)
    return declared.last_published(project)
