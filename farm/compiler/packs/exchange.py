"""What a compile is given as its `KernelExchange`: it takes objects from packs, and makes the new pack."""

from dataclasses import dataclass

from farm.compiler.cache.inputs import CompilerView, Inputs
from farm.compiler.packs.making import PackMaker
from farm.compiler.packs.taking import PackTaker
from farm.compiler.wrapper.flags import CompileCommand


@dataclass(frozen=True)
class PackExchange:
    """A probe is no part of the wheel, so it is neither taken from a pack nor put into one."""

    taker: PackTaker
    maker: PackMaker

    def object_for(self, call: CompileCommand, view: CompilerView) -> bytes | None:
        made = None if call.is_probe else self.taker.object_for(call, view)
        if made is not None:
            # Published again under this wheel, the object would outlive a yank of its own wheel.
            self.maker.go_without(call, "its kernels came from another pack")
        return made

    def keep(self, call: CompileCommand, made: bytes, inputs: Inputs | None) -> None:
        if not call.is_probe:
            self.maker.keep(call, made, inputs)
