"""Download the chosen packs, and give a build each object whose options and inputs are its own."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.compiler.cache.inputs import ABSENT, CompilerView
from farm.compiler.packs import archive, dependencies
from farm.compiler.packs.archive import DamagedPack, PackedObject, PackFile
from farm.compiler.packs.choosing import OfferedPack, PackNeeds, PackSource, can_use_packs, choose_packs
from farm.compiler.wrapper.flags import CompileCommand
from farm.hashing import file_digest
from farm.store import packs
from farm.store.proof import UsedPack
from farm.system.signing import NotSigned
from farm.toolchain.kinds.interface import Toolchain
from farm.units import size

_MAX_REASONS = 3
"""An edit to every file would give as many reasons as there are files."""


@dataclass(frozen=True)
class DownloadedPack:
    file: Path
    sha256: str
    wheel: str
    index: str


@dataclass(frozen=True)
class DownloadedPacks:
    packs: tuple[DownloadedPack, ...] = ()
    on_message: Callable[[str], None] = print
    """It is told why one of them does not serve a file."""


def packs_for(
    toolchain: Toolchain, sources: Sequence[PackSource], folder: Path, on_message: Callable[[str], None]
) -> DownloadedPacks:
    """Those that serve a prepared toolchain's build, with its torch."""
    if not sources:
        return DownloadedPacks()
    if not can_use_packs(toolchain.build):
        on_message("no kernel pack can serve it, since it has no torch-free CUDA kernels")
        return DownloadedPacks()
    facts = toolchain.build_environment.environment.facts
    needs = PackNeeds(toolchain.build, facts.machine.cxx11_abi, facts.torch_headers)
    return download_packs(needs, sources, folder, on_message)


def download_packs(
    needs: PackNeeds, sources: Sequence[PackSource], folder: Path, on_message: Callable[[str], None]
) -> DownloadedPacks:
    """It says why any kernels must still be compiled, and raises `DamagedPack` for a damaged pack."""
    choice = choose_packs(needs, sources)
    for reason in choice.reasons:
        on_message(reason)
    downloaded = []
    for offer in choice.chosen:
        on_message(f"downloading {offer}, {size(offer.pack.size)}")
        file = folder / f"{offer.pack.sha256}{packs.SUFFIX}"
        try:
            is_there = _download(offer, file)
        except (DamagedPack, NotSigned) as damage:
            raise DamagedPack(
                f"Refused {offer}. {damage}\nTry again, and if it stays so, tell whoever runs the index. "
                "To compile the kernels instead, leave that index out."
            ) from None
        if is_there:
            downloaded.append(
                DownloadedPack(file, offer.pack.sha256, offer.wheel.filename, offer.source.root)
            )
        else:
            on_message(
                f"{offer.source.root} lists that pack and lacks its file, so its kernels are compiled."
            )
    return DownloadedPacks(tuple(downloaded), on_message)


def _download(offer: OfferedPack, file: Path) -> bool:
    if offer.pack.size > packs.MAX_BYTES:
        raise DamagedPack(f"It is larger than the limit of {packs.MAX_BYTES >> 30} GiB.")
    if not offer.source.download(offer.wheel, offer.pack, file):
        return False
    if file_digest(file) != offer.pack.sha256:
        raise DamagedPack("It does not match its hash.")
    # The pack was chosen by the summary in the index, which no hash or signature covers.
    if archive.inspect(file) != offer.pack:
        raise DamagedPack("It is not the pack that the index describes.")
    return True


class PackTaker:
    """Objects from here go into the wheel and never into the object cache, which holds only true compiles."""

    def __init__(
        self, opened: dict[DownloadedPack, PackFile], root: Path, on_message: Callable[[str], None]
    ) -> None:
        self._opened, self._root, self._on_message = opened, root, on_message
        # Hundreds of calls arrive at once. Side by side they would only contend for the interpreter.
        self._lock = threading.Lock()
        self._taken: dict[DownloadedPack, set[int]] = {pack: set() for pack in opened}
        """Each object by its place in the manifest, since a build may ask for it twice."""
        self._reasons_said: set[str] = set()

    @property
    def used(self) -> tuple[UsedPack, ...]:
        return tuple(
            UsedPack(sha256=pack.sha256, wheel=pack.wheel, index=pack.index, objects=len(taken))
            for pack, taken in self._taken.items()
            if taken
        )

    def object_for(self, call: CompileCommand, view: CompilerView) -> bytes | None:
        archs = tuple(map(str, call.archs))
        passed_over: dict[DownloadedPack, str] = {}
        with self._lock:
            for downloaded, pack in self._opened.items():
                summary = pack.manifest.summary
                # That it lacks an architecture or a size was said when it was chosen.
                # A call for several architectures is followed by one for each.
                if not summary.trim and len(archs) == 1 and archs[0] in summary.archs:
                    passed_over[downloaded] = f"it has no object of this file for {archs[0]} alone"
                for place, packed in enumerate(pack.manifest.objects):
                    if (packed.source, packed.archs) != (call.source, archs):
                        continue
                    if difference := self._difference(call, view, pack, packed):
                        passed_over[downloaded] = difference
                    else:
                        self._taken[downloaded].add(place)
                        return pack.object(packed)
            for downloaded, reason in passed_over.items():
                self._say_once(call, downloaded, reason)
        return None

    def _difference(
        self, call: CompileCommand, view: CompilerView, pack: PackFile, packed: PackedObject
    ) -> str | None:
        options = dependencies.options_of(call, view)
        if options != packed.options:
            return _describe_options(options, packed.options)
        for name, state in (packed.inputs | pack.manifest.inputs).items():
            shown = dependencies.relative(name).removeprefix("src/")
            if dependencies.leaves_by_a_link(name, self._root):
                return f"{shown} leads out of its folder"
            if view.state_of(name) != state:
                return f"{shown} is new" if state == ABSENT else f"{shown} differs"
        return None

    def _say_once(self, call: CompileCommand, pack: DownloadedPack, reason: str) -> None:
        if reason not in self._reasons_said and len(self._reasons_said) < _MAX_REASONS:
            self._reasons_said.add(reason)
            self._on_message(
                f"The kernel pack of {pack.wheel} does not serve {call.name}: {reason}. "
                "Each such file is compiled."
            )


def _describe_options(wanted: tuple[str, ...], packed: tuple[str, ...]) -> str:
    if added := [word for word in wanted if word not in packed]:
        return f"it was compiled without {' '.join(added)[:200]}"
    if dropped := [word for word in packed if word not in wanted]:
        return f"it was compiled with {' '.join(dropped)[:200]}"
    return "it was compiled with its options in another order"
