"""What a recipe adds to a toolchain, and the environment that a wheel is verified in."""

import ctypes.util
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from farm.catalog import Release
from farm.combos import Combination, Tag
from farm.fetch import conda, tools
from farm.system import processors
from farm.toolchain import downloaded, host, managed
from farm.toolchain.environments import PythonEnvironment

DRIVER_LIBRARY = "libcuda.so.1"


def packages_for(release: Release, combination: Combination) -> Path | None:
    """The prefix of the recipe's `toolchain_packages`, such as cuDNN."""
    if not release.toolchain_packages:
        return None
    runtime = combination.runtime
    # Without the pin, conda would take each package's build for the newest CUDA.
    pin = [downloaded.cuda_pin(runtime.version)] if runtime.kind == "cuda" else []
    return conda.prefix([*release.toolchain_packages, *pin], processor=processors.named(combination.platform))


@dataclass(frozen=True)
class VerifyEnvironment:
    """Where the gate imports a wheel: in a host's Python, or else in a managed environment."""

    host: PythonEnvironment | None = None
    stand_in: bool = False
    """Whether PyPI's build of torch may stand in for one from PyTorch's index."""

    def environment(
        self, combination: Combination, requirements: Iterable[str], links_torch: bool
    ) -> PythonEnvironment:
        """What a user has: torch and the wheel's requirements, and no compiler."""
        if not self.host:
            requirements = list(requirements)
            # An emulated torch is slow to provide. A requirement might bring another one, if it is left out.
            with_torch = links_torch or bool(requirements) or processors.is_native(combination.platform)
            return managed.environment(combination, requirements, self.stand_in, with_torch=with_torch)
        host.require(self.host, combination, requirements, links_torch)
        return self.host

    def brings_libstdcxx_for(self, tag: Tag) -> bool:
        """Whether the tag is for the host's conda torch alone, and that loads conda's own libstdc++."""
        if not self.host:
            return False
        facts = self.host.facts
        machine = facts.machine
        if machine.torch_packager != "conda" or not (tag.variant or "").endswith(machine.variant):
            return False
        own_folder = facts.base_prefix.resolve() / "lib"
        return any(file.parent == own_folder and file.match("libstdc++.so*") for file in facts.libraries)


def needs_driver(release: Release) -> bool:
    return any(fnmatch(DRIVER_LIBRARY, pattern) for pattern in release.system_libraries)


def with_system_libraries(
    environment: PythonEnvironment, release: Release, combination: Combination, folder: Path
) -> PythonEnvironment:
    """Provide the libraries that the recipe expects of a user's system, so that the wheel can be imported."""
    added = []
    # A builder mostly has no GPU, and so no driver. CUDA's stub has the same symbols.
    if needs_driver(release) and (environment.emulator or not ctypes.util.find_library("cuda")):
        folder.mkdir()
        shutil.copy(tools.driver_stub(processors.named(combination.platform)), folder / DRIVER_LIBRARY)
        added.append(str(folder))
    needs_others = any(not fnmatch(DRIVER_LIBRARY, pattern) for pattern in release.system_libraries)
    if needs_others and (packages := packages_for(release, combination)):
        added.append(str(packages / "lib"))
    if not added:
        return environment
    search_path = os.pathsep.join(filter(None, [environment.variables.get("LD_LIBRARY_PATH"), *added]))
    return replace(environment, variables=environment.variables | {"LD_LIBRARY_PATH": search_path})
