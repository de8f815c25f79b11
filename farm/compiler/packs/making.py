"""Collect a build's torch-free objects, and write them as its kernel pack."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from pydantic import ValidationError

from farm.catalog import Build
from farm.combos import Arch, Archs, Minor
from farm.compiler.cache.inputs import CompilerView, Inputs
from farm.compiler.packs import archive, cuda_versions, dependencies
from farm.compiler.packs.archive import Manifest, PackedObject
from farm.compiler.packs.dependencies import NotComparable, relative, was_read
from farm.compiler.workspace import Workspace
from farm.compiler.wrapper.flags import CompileCommand
from farm.store.packs import CudaLimit, KernelPack, PackSummary
from farm.system import boundary
from farm.toolchain.compilation import Compiled

PACK_FILE = "kernels.zip"
"""Where a build leaves its pack, in its own folder."""
_MAX_SOURCE_BYTES = 256 * 1024**2
_Input = tuple[str, str]
"""A path and its state."""


@dataclass(frozen=True)
class _KeptObject:
    source: str
    archs: Archs
    options: tuple[str, ...]
    inputs: frozenset[_Input]
    sha256: str


class PackMaker:
    """A pack lists only the architectures for which it has every torch-free file, so users know its worth."""

    def __init__(self, build: Build, workspace: Workspace, view: CompilerView) -> None:
        self._build, self._workspace, self._view = build, workspace, view
        self._cuda = build.combination.runtime.version
        self._folder = workspace.root / "kernels"
        self._lock = threading.Lock()
        self._kept: set[_KeptObject] = set()
        self._incomplete: dict[Arch, str] = {}
        """Why the pack would lack an object for each of these."""
        self._known_inputs: dict[_Input, _Input] = {}
        """One copy of each, since all objects have nearly the same thousands."""
        self._cuda_limits: set[tuple[Minor, str]] = set()

    def keep(self, call: CompileCommand, made: bytes, inputs: Inputs | None) -> None:
        with self._lock:
            try:
                self._kept.add(self._describe(call, made, inputs))
            except NotComparable as reason:
                self.go_without(call, str(reason))

    def go_without(self, call: CompileCommand, reason: str) -> None:
        for arch in call.archs:
            self._incomplete.setdefault(arch, reason)

    def _describe(self, call: CompileCommand, made: bytes, inputs: Inputs | None) -> _KeptObject:
        if inputs is None:
            raise NotComparable(f"the object cache is off, or could not trace the compile of {call.name}")
        compared = dependencies.comparable_inputs(call, inputs, self._view)
        if packages := self._workspace.build_environment.packages:
            compared |= dependencies.inputs_in_packages(inputs, self._workspace.root, packages)
        options = dependencies.options_of(call, self._view)
        self._note_cuda_limits(call, compared)
        known = frozenset(self._known_inputs.setdefault(each, each) for each in compared.items())
        sha256 = hashlib.sha256(made).hexdigest()
        self._folder.mkdir(exist_ok=True)
        (self._folder / sha256).write_bytes(made)
        return _KeptObject(call.source, tuple(call.archs), options, known, sha256)

    def _note_cuda_limits(self, call: CompileCommand, inputs: Inputs) -> None:
        # The user's own nvcc would link such code, and turn it into machine code.
        if call.is_relocatable:
            self._cuda_limits.add((self._cuda, f"{call.name} has relocatable device code"))
        for name, state in inputs.items() - self._known_inputs.keys():
            is_source = dependencies.folder_of(name) in dependencies.SOURCE_FOLDERS
            if not is_source or not was_read(state) or name.endswith("/"):
                continue
            newest = cuda_versions.newest_that_reads_alike(self._source_file(name), self._cuda)
            if newest:
                shown = relative(name).removeprefix("src/")
                self._cuda_limits.add((newest, f"{shown} depends on CUDA's version"))

    def _source_file(self, name: str) -> bytes:
        root = self._workspace.root
        try:
            return boundary.read_file(root / relative(name), root, _MAX_SOURCE_BYTES)
        except (OSError, boundary.UnsafeFile):  # the script has removed it, or made it a link
            raise NotComparable(f"{relative(name)} cannot be read again") from None

    def write(self) -> str | None:
        """Leave the pack at `PACK_FILE`. Gives the reason if there are kernels, and yet no pack."""
        complete = {arch for kept in self._kept for arch in kept.archs} - self._incomplete.keys()
        if not complete:
            return min(self._incomplete.values(), default=None)
        objects = [kept for kept in self._kept if not complete.isdisjoint(kept.archs)]
        # The order in which the compilers finished must not show in the pack.
        objects.sort(key=lambda kept: (kept.source, kept.archs, kept.options, kept.sha256))
        try:
            manifest = self._manifest(objects, tuple(sorted(complete)))
        except ValidationError as invalid:
            return f"it would be past a limit: {archive.first_fault(invalid)}"
        archive.write(self._workspace.root / PACK_FILE, manifest, self._folder)
        return None

    def _manifest(self, objects: list[_KeptObject], archs: Archs) -> Manifest:
        shared = reduce(frozenset.intersection, (kept.inputs for kept in objects))
        packed = [
            PackedObject(
                source=kept.source,
                archs=tuple(map(str, kept.archs)),
                options=kept.options,
                inputs=dict(kept.inputs - shared),
                sha256=kept.sha256,
            )
            for kept in objects
        ]
        return Manifest(summary=self._summary(objects, archs), inputs=dict(shared), objects=tuple(packed))

    def _summary(self, objects: list[_KeptObject], archs: Archs) -> PackSummary:
        torch_folder = f"{dependencies.ROOT}{dependencies.TORCH_HEADERS}/"
        torch_headers = {}
        for name, state in frozenset.union(*(kept.inputs for kept in objects)):
            # A path with `..` is left to the check of each object's inputs.
            if name.startswith(torch_folder) and was_read(state) and "/.." not in name:
                torch_headers[name.removeprefix(torch_folder)] = state
        cuda_limit = None
        if self._cuda_limits:
            newest, reason = min(self._cuda_limits)
            cuda_limit = CudaLimit(newest=str(newest), reason=reason)
        return PackSummary(
            cuda=str(self._cuda),
            cuda_limit=cuda_limit,
            processor=self._build.wheel.machine,
            glibc=str(self._build.wheel.glibc),
            cxx11_abi=bool(self._workspace.build_environment.environment.facts.machine.cxx11_abi),
            archs=tuple(map(str, archs)),
            trim=self._build.trim,
            files=len({kept.source for kept in objects}),
            torch_headers=torch_headers,
        )


def collect_pack(
    compiled: Compiled, build_dir: Path, copy: Path, on_message: Callable[[str], None]
) -> KernelPack | None:
    """Copy the pack that a compile has left to where no script reaches, and describe that copy."""
    # Whoever takes kernels from a pack needs no word that they are not published again.
    if compiled.why_no_pack and not compiled.kernels_from:
        on_message(f"it gets no kernel pack, since {compiled.why_no_pack}")
    if not (build_dir / PACK_FILE).exists():
        return None
    try:
        boundary.copy_file(build_dir / PACK_FILE, build_dir, copy)
        return archive.inspect(copy)
    except (archive.DamagedPack, boundary.UnsafeFile) as fault:  # the wheel is of use without it
        on_message(f"it gets no kernel pack. {fault}")
        return None
