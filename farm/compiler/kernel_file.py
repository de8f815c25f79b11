"""A kernel file's object, made from one object for each architecture.

The steps are the same whatever the cache holds, so the bytes are too. The cache only saves steps.
"""

import shlex
from dataclasses import replace
from functools import partial

from farm.binaries.kernel_object import KernelObject, UnusualObject, merge, require_same_host
from farm.catalog import Release
from farm.compiler import architectures
from farm.compiler.invocation import CompileResult
from farm.compiler.kernel_exchange import KernelExchange
from farm.compiler.steps import FileSteps
from farm.compiler.wrapper.flags import CompileCommand
from farm.errors import SourceError
from farm.system import process


class _NotCached(Exception):
    pass


class KernelFile:
    def __init__(
        self, call: CompileCommand, release: Release, steps: FileSteps, kernels: KernelExchange | None
    ) -> None:
        self._whole = architectures.by_way_of_ptx(call, release)
        self._parts = [
            architectures.by_way_of_ptx(part, release) for part in architectures.one_for_each_arch(call)
        ]
        self._steps = steps
        self._kernels = kernels if call.torch_free else None
        self._from_packs: list[CompileCommand] = []
        self._front_end: CompileResult | None = None
        self.is_mergeable = True
        """False once the file has turned out to need one compile for all its architectures."""

    def find(self) -> CompileResult | None:
        """The object, if no compiler has to run for it."""
        try:
            return self._object(may_compile=False)
        except _NotCached:
            return None

    def make(self) -> CompileResult:
        return self._object(may_compile=True)

    def _object(self, *, may_compile: bool) -> CompileResult:
        # For several architectures, the cache has the whole file only if it could not be merged.
        whole = self._look_up(self._whole)
        if not whole and len(self._parts) > 1:
            try:
                return self._merged(may_compile)
            except UnusualObject as reason:
                self._steps.note(f"{self._whole.name}: its objects cannot be merged, since {reason}")
        self.is_mergeable = len(self._whole.archs) < 2
        whole = whole or self._compile(self._whole, may_compile)
        self._keep_for_pack(self._whole, whole)
        self._steps.runner.deliver(self._whole, whole.object)
        return whole

    def _merged(self, may_compile: bool) -> CompileResult:
        found = [self._look_up(part) for part in self._parts]
        results: dict[int, CompileResult] = {}
        objects: dict[int, KernelObject] = {}
        # What is at hand goes first. It may show that a merge is unsound before anything is compiled.
        for index in sorted(range(len(found)), key=lambda index: found[index] is None):
            part = self._parts[index]
            results[index] = found[index] or self._compile(part, may_compile)
            objects[index] = KernelObject(results[index].object)
            # Objects from one PTX all have the names of its architecture.
            if not part.ptx_arch and objects[index].names_its_architectures:
                raise UnusualObject("CUB puts the architectures into the names of its code")
            require_same_host(list(objects.values()))

        merged = merge([objects[index] for index in sorted(objects)])
        for index, part in enumerate(self._parts):
            self._keep_for_pack(part, results[index])
        self._steps.runner.deliver(self._whole, merged)
        return replace(results[0], object=merged)

    def _look_up(self, call: CompileCommand) -> CompileResult | None:
        steps = self._steps
        if self._kernels:
            with steps.quick_work:
                made = self._kernels.object_for(call, steps.runner.view)
            if made is not None:
                self._from_packs.append(call)
                steps.has_reused = True
                return CompileResult(process.Finished(0, "", 0.0, 0), was_hit=True, object=made)
        return steps.look_up(call)

    @property
    def is_from_a_pack(self) -> bool:
        return bool(self._from_packs)

    def _keep_for_pack(self, call: CompileCommand, result: CompileResult) -> None:
        if self._kernels and call not in self._from_packs:
            self._kernels.keep(call, result.object, result.inputs)

    def _compile(self, call: CompileCommand, may_compile: bool) -> CompileResult:
        if not may_compile:
            raise _NotCached
        steps = self._steps
        if not call.ptx_arch:
            return self._run_compiler(call)
        if not self._front_end:
            # PTX has tens of megabytes, so only files that hold a slot load theirs.
            steps.take_slot()
            front_end = architectures.front_end(call, call.ptx_arch)
            self._front_end = steps.look_up(front_end) or self._run_compiler(front_end)
        description = f"{call.name}: ptxas for {', '.join(map(str, call.archs))}"
        try:
            return steps.run(description, partial(steps.runner.assemble, call, front_end=self._front_end))
        except UnusualObject as reason:
            raise SourceError(
                f"The PTX of {call.name} cannot be read from its object, since {reason}. "
                "Take the file out of the recipe's shared_ptx."
            ) from None

    def _run_compiler(self, call: CompileCommand) -> CompileResult:
        runner = self._steps.runner
        return self._steps.run(shlex.join(runner.command(call)), partial(runner.compile, call))
