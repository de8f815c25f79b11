"""`--toolchain managed`, the default: wheelfarm downloads the compilers, Python and torch."""

from dataclasses import replace

from farm.catalog import Build
from farm.toolchain import managed
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.kinds.interface import Toolchain
from farm.toolchain.provision import packages_for


class ManagedToolchain(Toolchain):
    @classmethod
    def serves(cls, build: Build) -> bool:
        return True

    def check(self, *, untrusted: bool, shares_cache: bool) -> None:
        managed.require_compilers(self.build.combination)

    def _provide(self) -> BuildEnvironment:
        release, combination = self.build.release, self.build.combination
        environment = managed.toolchain(combination, release.build_requires, self.build.stand_in)
        return replace(environment, packages=packages_for(release, combination))
