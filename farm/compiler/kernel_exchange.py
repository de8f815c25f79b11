"""How a build takes torch-free objects from kernel packs, and keeps its own for a new pack."""

from typing import Protocol

from farm.compiler.cache.inputs import CompilerView, Inputs
from farm.compiler.wrapper.flags import CompileCommand


class KernelExchange(Protocol):
    """Both methods are called from many threads, and only for torch-free calls.

    A file for several architectures is asked for whole, in case its objects cannot be merged, and then
    for each architecture alone. It is kept in the form that went into the wheel.
    """

    def object_for(self, call: CompileCommand, view: CompilerView) -> bytes | None:
        """An object from a pack. It comes before the cache, so that the cache cannot change the wheel."""

    def keep(self, call: CompileCommand, made: bytes, inputs: Inputs | None) -> None:
        """Take an object that went into the wheel and came from no pack. `inputs` is None if unknown."""
