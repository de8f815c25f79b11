"""What a toolchain is asked to run, and what comes of it.

`farm.compiler` supplies the task. A toolchain only decides where it runs, and with which compilers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from farm.store.proof import Effort, UsedPack
from farm.system.sandbox import Sandbox
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.parts import Part


@dataclass(frozen=True)
class Progress:
    """Counted in source files."""

    done: int
    total: int
    running: tuple[str, ...]
    waiting: int
    seconds_left: float


OnProgress = Callable[[Progress], None]


@dataclass(frozen=True)
class Compiled:
    wheel: Path
    """As upstream's script made it, not yet tagged."""
    effort: Effort
    versions: dict[str, str]
    """Those of the compilers, Python and torch, for the wheel's record."""
    parts: list[Part]
    sandbox: str = "none"
    """What confined upstream's script, or why nothing did."""
    kernels_from: tuple[UsedPack, ...] = ()
    why_no_pack: str | None = None
    """Set if the build has torch-free kernels, and left no kernel pack in its folder."""


@dataclass(frozen=True)
class SharedState:
    """What a task shares with other builds, and so must also reach from inside a container."""

    folders: list[Path]
    variables: dict[str, str]


class CompileTask(Protocol):
    """It must survive pickling, since a toolchain may run it in another process."""

    @property
    def build_dir(self) -> Path:
        """It holds the source as `src`, and is all of the build that upstream's script may see."""

    def run(
        self, environment: BuildEnvironment, sandbox: Sandbox, log: Path, on_progress: OnProgress
    ) -> Compiled: ...

    def state_for_container(self) -> SharedState: ...
