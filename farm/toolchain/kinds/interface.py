"""What every kind of toolchain does for the pipeline."""

from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from farm.catalog import Build
from farm.errors import Refused
from farm.fetch import tools
from farm.fetch.bubblewrap import find_sandbox
from farm.system.sandbox import Sandbox
from farm.toolchain.build_environment import BuildEnvironment
from farm.toolchain.compilation import Compiled, CompileTask, OnProgress
from farm.toolchain.provision import VerifyEnvironment


class Toolchain(ABC):
    """The compilers, Python and torch of one build.

    The pipeline calls `check`, `prepare`, `compile` and `verify_environment`, in that order.
    What only runs the build script, such as a shard, takes `build_environment` and `sandbox` instead.

    A new kind is one module in this package, with a subclass that `choice.KINDS` lists.
    It must define `serves` and `_provide`. The other methods suit any compiler that runs on this machine.
    """

    uses_host_programs: ClassVar[bool] = False
    """Then the sandbox shows the whole system, and tools come from PATH first, since it may be offline."""

    def __init__(self, build: Build) -> None:
        self.build = build

    @classmethod
    @abstractmethod
    def serves(cls, build: Build) -> bool:
        """Whether the build asks for this kind."""

    def check(self, *, untrusted: bool, shares_cache: bool) -> None:  # noqa: B027
        """Raise `Refused` for a build that this kind cannot do. It is asked before the long downloads."""

    @property
    def notice(self) -> str | None:
        """What the user should hear of this toolchain before it is provided."""
        return None

    def sandbox(self, *, required: bool = False) -> Sandbox:
        return find_sandbox(on_host=self.uses_host_programs, required=required)

    def prepare(self) -> None:
        """Download all that the compile and the gate will need."""
        target = self.build_environment.compilers.versions["target"]
        # The gate would refuse such a wheel too, but only after the whole compile.
        if not target.startswith(self.build.wheel.machine):
            raise Refused(
                f"The compilers make code for {target}, but the wheel would be {self.build.filename}."
            )
        self._prepare_gate()

    @cached_property
    def build_environment(self) -> BuildEnvironment:
        return self._provide()

    def compile(self, task: CompileTask, log: Path, on_progress: OnProgress) -> Compiled:
        return task.run(self.build_environment, self.sandbox(), log, on_progress)

    def verify_environment(self) -> VerifyEnvironment:
        """Where the gate imports the wheel."""
        return VerifyEnvironment(stand_in=self.build.stand_in)

    @abstractmethod
    def _provide(self) -> BuildEnvironment:
        """Find or download the compilers, Python and torch."""

    def _prepare_gate(self) -> None:
        # If the gate's tool cannot be had, that is to show before hours of compiling.
        if self.build.combination.runtime.kind == "cuda":
            tools.cuobjdump(host=self.uses_host_programs)
