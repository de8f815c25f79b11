"""The processors that wheels are built for, and what conda, gcc and CUDA call each."""

import platform
from dataclasses import dataclass

from farm.errors import Refused


@dataclass(frozen=True)
class Processor:
    name: str
    """As in a wheel's platform tag."""
    conda: str
    """conda's name for the platform. It also ends the names of the compilers that make code for it."""
    cuda_target: str
    """The folder under a CUDA toolkit's `targets`."""

    @property
    def triple(self) -> str:
        """What the names of conda-forge's gcc and binutils begin with."""
        return f"{self.name}-conda-linux-gnu"


X86_64 = Processor("x86_64", "linux-64", "x86_64-linux")
AARCH64 = Processor("aarch64", "linux-aarch64", "sbsa-linux")
BY_NAME = {processor.name: processor for processor in (X86_64, AARCH64)}


def named(name: str) -> Processor:
    """A wheel that was built elsewhere may name any processor."""
    if name not in BY_NAME:
        raise Refused(
            f"wheelfarm has no Python or packages for {name}, only for {' and '.join(BY_NAME)}. "
            "Use --toolchain host on such a machine."
        )
    return BY_NAME[name]


def is_native(name: str) -> bool:
    """Whether this machine runs that processor's code without an emulator."""
    return name == platform.machine()


def native() -> Processor:
    """This machine's processor, for choosing what to download."""
    if platform.system() != "Linux" or platform.machine() not in BY_NAME:
        raise Refused(
            "wheelfarm downloads programs only for Linux on x86-64 or aarch64, and this is "
            f"{platform.system()} on {platform.machine()}. Use --toolchain host."
        )
    return BY_NAME[platform.machine()]
