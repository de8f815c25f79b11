"""Where a build stands, for the plan, the grid and the picker."""

from enum import StrEnum

from farm.combos.wheel_info import WheelInfo


class BuildStatus(StrEnum):
    BUILT = "built"
    GPU_TESTED = "gpu-tested"
    """Built, and it has passed its checks on a GPU."""
    HELD = "held"
    """Built, but not listed until it has passed its checks on a GPU."""
    STALE = "stale"
    """Built, but its source or its recipe has changed since."""
    YANKED = "yanked"
    REFUSED = "refused"
    """It cannot be built."""
    FAILED = "failed"
    """It was tried, and no wheel came of it."""
    MISSING = "missing"
    """It was never tried."""


def build_status(
    wheel: WheelInfo | None, *, is_refused: bool = False, has_failed: bool = False, has_changed: bool = False
) -> BuildStatus:
    """`wheel` is the build's wheel in the store, if it has one. That settles the matter: it was built."""
    if wheel is None:
        # A refusal comes first, because trying a failed build again is of no use if it is refused.
        if is_refused:
            return BuildStatus.REFUSED
        return BuildStatus.FAILED if has_failed else BuildStatus.MISSING
    if wheel.yanked:
        return BuildStatus.YANKED
    if has_changed:
        return BuildStatus.STALE
    if wheel.held:
        return BuildStatus.HELD
    return BuildStatus.GPU_TESTED if wheel.evidence == "gpu-tested" else BuildStatus.BUILT
