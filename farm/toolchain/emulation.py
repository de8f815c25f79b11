"""An Arm Python that runs on an x86-64 machine, under qemu's user mode. It needs no root and no binfmt.

The environment's `bin/python` is a script that starts qemu, so callers run it as they run any Python.
Only that process is emulated. A program that it starts, such as ninja or a compiler, runs natively.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from farm.combos import Minor
from farm.errors import Refused
from farm.fetch import conda
from farm.system import process, processors
from farm.system.processors import AARCH64, X86_64, Processor

GLIBC = Minor(2, 28)
"""The Arm Python runs with the oldest glibc that PyTorch's Arm builds, and so our wheels, promise."""
# An early Arm server core. qemu's default has pointer authentication and SVE, which are slow to emulate.
_CPU = "neoverse-n1"


@dataclass(frozen=True)
class Emulator:
    qemu: Path
    sysroot: Path
    """It holds the Arm glibc."""

    @classmethod
    def download(cls) -> "Emulator":
        qemu = conda.prefix(["qemu-execve-aarch64"]) / "bin" / "qemu-execve-aarch64"
        glibc = conda.prefix([f"sysroot_{AARCH64.conda}={GLIBC}"])
        return cls(qemu, glibc / AARCH64.triple / "sysroot")

    @property
    def folders(self) -> list[Path]:
        """What the sandbox must show of it."""
        return [self.qemu.parents[1], self.sysroot]

    @property
    def title(self) -> str:
        """As a wheel's record names it: `qemu 10.2.2`."""
        answer = process.output_of([self.qemu, "--version"], doing=f"run {self.qemu}")
        return f"qemu {answer.split()[2]}"

    def take_over(self, environment: Path, python: Path) -> None:
        """Make a virtual environment run this Arm Python in place of the one that it was made with."""
        launcher = environment / "bin" / "python"
        # With -0, Python takes the script for its own program. So it finds the environment, and a build
        # script that starts `sys.executable` gets the emulator again.
        command = [self.qemu, "-cpu", _CPU, "-L", self.sysroot, "-0", launcher, python]
        _write_script(launcher, f'exec {shlex.join(map(str, command))} "$@"')
        # Build scripts also ask this program for the processor.
        _write_script(launcher.with_name("uname"), f'/bin/uname "$@" | sed s/{X86_64.name}/{AARCH64.name}/g')
        (environment / "pyvenv.cfg").write_text(
            f"home = {python.parent}\ninclude-system-site-packages = false\n"
        )


def require_runnable(processor: Processor) -> None:
    """Refuse a processor whose code this machine can neither run nor emulate."""
    native = processors.native()
    if processor != native and (native, processor) != (X86_64, AARCH64):
        raise Refused(
            f"A wheel for {processor.name} cannot be built or imported on this {native.name} machine: "
            f"only {AARCH64.name} can be emulated. Use a machine with an {processor.name} processor."
        )


def _write_script(file: Path, line: str) -> None:
    file.unlink(missing_ok=True)  # or the text would go through a link, into the program that it leads to
    file.write_text(f"#!/bin/sh\n{line}\n")
    file.chmod(0o755)
