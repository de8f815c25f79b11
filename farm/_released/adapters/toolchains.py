"""The functions that told the kinds of toolchain apart, before those had one interface."""

from dataclasses import dataclass
from pathlib import Path

from farm.catalog import Build
from farm.compiler.cache.local import ObjectCache
from farm.compiler.task import CompileWheel
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.compilation import Compiled, OnProgress
from farm.toolchain.kinds import choice
from farm.toolchain.kinds.container import ContainerToolchain
from farm.toolchain.kinds.host import HostToolchain
from farm.toolchain.kinds.managed import ManagedToolchain
from farm.toolchain.provision import VerifyEnvironment


def toolchain_for(build: Build) -> BuildEnvironment:
    return (HostToolchain if build.host else ManagedToolchain)(build).build_environment


def _verify_environment_of(cls: type, build: Build) -> VerifyEnvironment:
    return choice.toolchain_for(build).verify_environment()


verify_environment_of = classmethod(_verify_environment_of)  # type: ignore[var-annotated]


def compile_in_container(
    engine: str,
    build: Build,
    work: Path,
    log: Path,
    *,
    objects: ObjectCache | None,
    jobs: int | None,
    watch: OnProgress,
) -> Compiled:
    toolchain = ContainerToolchain(build)
    toolchain.engine = engine
    return toolchain.compile(CompileWheel(build, work, objects, jobs), log, watch)


@dataclass(frozen=True)
class Order:
    build: Build
    work: Path
    site: Path
    packages: Path | None
    objects: ObjectCache | None
    jobs: int | None
