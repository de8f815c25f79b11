"""The toolchain that a build asks for, and the environment that its wheel is tried in."""

from collections.abc import Iterable

from farm.catalog import Build
from farm.combos import Combination
from farm.toolchain import host, managed
from farm.toolchain.base import Toolchain
from farm.toolchain.environments import Environment


def toolchain_for(build: Build) -> Toolchain:
    if not build.host:
        return managed.toolchain(build.combination, build.release.build_requires)
    toolchain = host.toolchain(build.host.python)
    host.require(toolchain.environment, build.combination, ["setuptools", *build.release.build_requires])
    return toolchain


def trial_environment(
    combination: Combination, requirements: Iterable[str], on: Environment | None
) -> Environment:
    """What a user has: torch and the wheel's requirements, and no compiler."""
    if not on:
        return managed.environment(combination, requirements)
    host.require(on, combination, requirements)
    return on
