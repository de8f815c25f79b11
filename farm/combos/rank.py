"""Which of the wheels that fit a machine is best."""

from collections.abc import Collection

from farm.combos.arch import Archs
from farm.combos.machine import Machine
from farm.combos.wheel_info import WheelInfo

_STRENGTH_OF_EVIDENCE = {"gpu-tested": 2, "import-tested": 1}


def rank(wheel: WheelInfo, machine: Machine, trims: Collection[str] = ()) -> tuple[object, ...]:
    """A sort key that is highest for the best wheel. `trims` are the trimmed variants that were asked for.

    From the weightiest to the least:

    1. Not yanked, and then not held: those are a last resort, and serve to say why there is no other.
    2. A variant that was asked for, since the user prefers it even to a newer release.
    3. A tag of wheelfarm's, since only such a tag is proven to have code for the GPU.
    4. A final release before any prerelease, as pip has it.
    5. The newest release.
    6. The code nearest to the GPU's own, which is the fastest on it.
    7. The highest revision. A correction matters more than the evidence for what it corrects.
    8. The strongest evidence: run on a GPU, then imported, then unchecked.
    9. The fewest architectures, which is the smallest download.
    10. The file name, so that the order of a listing never decides.
    """
    return (
        not wheel.yanked,
        not wheel.held,
        wheel.trim in trims,
        wheel.is_ours,
        not wheel.version.is_prerelease,
        wheel.release,
        nativeness(wheel.archs, machine.archs),
        wheel.revision,
        _STRENGTH_OF_EVIDENCE.get(wheel.evidence, 0),
        -len(wheel.archs),
        wheel.filename,
    )


def nativeness(archs: Archs, gpus: Archs) -> int:
    """Higher when the code is nearer to the GPUs' own: an sm89 takes sm86 over sm80."""
    total = 0
    for gpu in gpus:
        total += max((arch.number for arch in archs if arch.runs_on(gpu)), default=0)
    return total
