"""Spell out the commands that mend things, for the user's Python, index and machine."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from farm.client import knowledge
from farm.client.finding import Finding
from farm.client.versions import parse_version
from farm.combos import CUDAS, TORCH_BUILDS, Arch, Machine, Minor, TorchBuild, join_archs
from farm.combos.data import DATA

if TYPE_CHECKING:
    from farm.client.index import Index


@dataclass(frozen=True)
class Advisor:
    machine: Machine | None = None
    python: Path | None = None
    """Nothing where the user is to run the command in the environment that it is about."""
    has_pip: bool = True
    index: "Index | None" = None
    arch_was_given: bool = False

    def complete(self, finding: Finding, *, build: bool = False) -> Finding:
        commands = {
            "install": self.install(finding.package, finding.install, build=build),
            "pip_install": self.pip("install"),
            "pip_uninstall": self.pip("uninstall") + (" -y" if self.has_pip else ""),
            "install_torch": self.install_torch(),
            "doctor": " ".join(["wheelfarm doctor", *self._target()]),
        }
        command = finding.command
        for name, text in commands.items():
            command = command.replace(f"{{{name}}}", text)
        return replace(finding, command=command)

    def pip(self, verb: str) -> str:
        if not self.python:
            return f"pip {verb}"
        python = shlex.quote(str(self.python))
        return f"{python} -m pip {verb}" if self.has_pip else f"uv pip {verb} --python {python}"

    def install(self, package: str | None, wanted: Sequence[str] = (), *, build: bool = False) -> str:
        rules = knowledge.packages().get(package or "")
        names = shlex.join(wanted or (rules and rules.install) or [package or "PACKAGE"])
        if package and not rules and not (self.index and package in self.index.modules):
            # Not one of ours: all that is left is its own source, compiled against this torch.
            afresh = "--force-reinstall --no-deps --no-cache-dir --no-build-isolation"
            return f"{self.pip('install')} {afresh} {names}"
        source = ["--index", self.index.word()] if self.index else []
        source += ["--build"] if build or not self.index else []
        return " ".join(["wheelfarm install", names, *source, *self._target(), *self._arch()])

    def _target(self) -> list[str]:
        return ["--python", shlex.quote(str(self.python))] if self.python else []

    def _arch(self) -> list[str]:
        if not self.machine or (self.machine.archs and not self.arch_was_given):
            return []
        return ["--arch", join_archs(self.machine.archs, "+") or "GPU"]

    def install_torch(self) -> str:
        """The torch nearest to the installed one that this machine can run."""
        machine, index = self.machine, DATA["torch"]["index"]
        reinstall = f"{self.pip('install')} --force-reinstall"
        if machine and any(gpu.family == "gfx" for gpu in machine.archs):
            return f"{reinstall} torch --index-url {index}/{knowledge.general().rocm_torch}"
        if not machine or not (build := suitable_torch(machine) or suitable_torch(machine, any_driver=True)):
            return f"{reinstall} torch"
        has = parse_version(machine.torch or "")
        version = has.base_version if has and Minor.of(str(has)) == build.torch else build.version
        return f"{reinstall} torch=={version}+{build.runtime} --index-url {index}/{build.runtime}"


def suitable_torch(machine: Machine, *, any_driver: bool = False) -> TorchBuild | None:
    driver = int(machine.driver.split(".")[0]) if machine.driver and not any_driver else None
    wanted = Minor.of(machine.torch) if machine.torch else max(TORCH_BUILDS)[0]
    builds = [
        build
        for build in TORCH_BUILDS.values()
        if Minor.of(machine.python) in build.pythons
        and build.glibc <= Minor.of(machine.glibc or "0.0")
        and all(serves(build, gpu) for gpu in machine.archs)
        and (driver is None or driver >= CUDAS[build.runtime.version].least_driver)
    ]

    def preference(build: TorchBuild) -> tuple[object, ...]:
        gap = abs((build.torch.major - wanted.major) * 100 + build.torch.minor - wanted.minor)
        return -gap, build.runtime == machine.runtime, build.is_default, build.runtime

    return max(builds, key=preference, default=None)


def serves(build: TorchBuild, gpu: Arch) -> bool:
    """Code for a major's first GPU runs on the later ones, so only the major must be known to its CUDA."""
    newest = CUDAS[build.runtime.version].newest
    return gpu.family == "sm" and build.oldest_gpu <= gpu and gpu.number // 10 <= newest.number // 10
