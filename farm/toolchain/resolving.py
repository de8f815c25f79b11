"""Whether requirements can be installed beside a torch, without downloading that torch."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from farm.combos import Combination
from farm.combos.requirements import is_of_an_extra
from farm.store.inspection import requires_dist
from farm.system import processors
from farm.toolchain import pythons
from farm.toolchain.environments import numpy_for
from farm.toolchain.sdists import SdistBuilder
from farm.toolchain.uv_errors import OnlySdist


def resolve(requirements: Sequence[str], combination: Combination, builder: SdistBuilder | None) -> None:
    """Raises `Unsatisfiable`. The default index's torch stands for every build of its release.

    A project that has only an sdist is built once, by `builder`, to learn what it requires in turn.
    Without a builder, it is taken to require nothing.
    """
    build = combination.torch_build
    torch = f"torch=={build.version}" if build else f"torch=={combination.torch}.*"
    wanted = [torch, numpy_for(combination.torch), *requirements]
    left_out: list[str] = []
    wheels: list[Path] = []
    while True:
        try:
            pythons.resolve(wanted, left_out, combination.python, processors.named(combination.platform))
        except OnlySdist as lack:
            if lack.requirement.name in left_out:
                raise
            # The builder's wheel may be for another Python or processor, so it is not offered itself.
            left_out.append(lack.requirement.name)
            if builder:
                builder.add_wheel(lack, wheels)
                wanted += _requirements_of(wheels[-1])
        else:
            return


def _requirements_of(wheel: Path) -> list[str]:
    """Not those by address, which the installer would fetch outside the sandbox."""
    wanted = map(Requirement, requires_dist(wheel))
    return [
        str(requirement) for requirement in wanted if not (requirement.url or is_of_an_extra(requirement))
    ]
