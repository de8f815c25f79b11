"""The toolchain that a build asks for, and the environment that its wheel is tried in."""

import ctypes.util
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from farm.catalog import Build, Release
from farm.combos import Combination
from farm.fetch import conda, tools
from farm.toolchain import host, managed
from farm.toolchain.base import BuildEnvironment
from farm.toolchain.environments import PythonEnvironment

_DRIVER = "libcuda.so.1"


def toolchain_for(build: Build) -> BuildEnvironment:
    release, c = build.release, build.combination
    if build.host:
        toolchain = host.toolchain(build.host.python, c.runtime.kind, release.links_torch)
        host.require_compiler(toolchain.compilers, c.runtime)
        host.require(toolchain.environment, c, ["setuptools", *release.build_requires], release.links_torch)
    else:
        toolchain = managed.toolchain(c, release.build_requires, build.stand_in)
    return replace(toolchain, packages=packages_for(release, c))


def packages_for(release: Release, combination: Combination) -> Path | None:
    runtime = combination.runtime
    pin = [f"cuda-version={runtime.version}"] if runtime.kind == "cuda" else []
    return conda.prefix([*release.toolchain_packages, *pin]) if release.toolchain_packages else None


@dataclass(frozen=True)
class VerifyEnvironment:
    """Where a wheel is tried: in a host's Python, or else in a managed environment."""

    host: PythonEnvironment | None = None
    stand_in: bool = False

    @classmethod
    def of(cls, build: Build) -> "VerifyEnvironment":
        return cls(host.environment(build.host.python) if build.host else None, build.stand_in)

    def environment(
        self, combination: Combination, requirements: Iterable[str], links_torch: bool
    ) -> PythonEnvironment:
        """What a user has: torch and the wheel's requirements, and no compiler."""
        if not self.host:
            return managed.environment(combination, requirements, self.stand_in)
        host.require(self.host, combination, requirements, links_torch)
        return self.host


def with_system_libraries(
    environment: PythonEnvironment, release: Release, c: Combination, folder: Path
) -> PythonEnvironment:
    """Provide what the recipe expects of a system: the driver as CUDA's stub, the rest from its packages."""
    driver = [name for name in release.system_libraries if fnmatch(_DRIVER, name)]
    path = [environment.variables.get("LD_LIBRARY_PATH")]
    if driver and not ctypes.util.find_library("cuda"):
        folder.mkdir()
        shutil.copy(tools.driver_stub(), folder / _DRIVER)
        path.append(str(folder))
    if len(driver) < len(release.system_libraries) and (packages := packages_for(release, c)):
        path.append(str(packages / "lib"))
    added = {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, path))} if any(path) else {}
    return replace(environment, variables=environment.variables | added)
