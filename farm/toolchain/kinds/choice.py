"""The toolchain that a build asks for."""

from farm.catalog import Build
from farm.toolchain.kinds.container import ContainerToolchain
from farm.toolchain.kinds.cross import CrossToolchain
from farm.toolchain.kinds.host import HostToolchain
from farm.toolchain.kinds.interface import Toolchain
from farm.toolchain.kinds.managed import ManagedToolchain

KINDS: tuple[type[Toolchain], ...] = (ContainerToolchain, HostToolchain, CrossToolchain, ManagedToolchain)
"""The first that serves a build is taken. The managed one serves any, so it comes last."""


def toolchain_for(build: Build) -> Toolchain:
    kind = next(kind for kind in KINDS if kind.serves(build))
    return kind(build)
