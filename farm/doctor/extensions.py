"""Find the extensions of torch in an environment, whoever built them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from farm.binaries.elf import NotALibrary, SharedLibrary
from farm.doctor import knowledge
from farm.doctor.versions import has_wheelfarm_tag
from farm.system.probe import Distribution

TORCH_AND_ITS_PARTS = re.compile(r"torch$|nvidia-|cuda-|(pytorch-)?triton")
"""The start of the names of the distributions that are installed with torch."""
TORCH_LIBRARY = re.compile(r"lib(torch(_cpu|_cuda\w*|_hip|_python)?|c10(_cuda|_hip)?)\.so")


@dataclass
class Extension:
    """One installed distribution, or a binary that belongs to none."""

    name: str
    package: str
    """The catalogue's package that it is a part of, or else its own name."""
    version: str
    """Empty for a binary that belongs to no distribution."""
    libraries: dict[str, SharedLibrary] = field(default_factory=dict)
    """By the dotted name that its path gives it."""
    damaged: list[Path] = field(default_factory=list)

    @property
    def is_known(self) -> bool:
        """Whether it is in the catalogue or was built by wheelfarm.

        Then every one of its binaries must work. Other packages may hold some that they never load.
        """
        return self.package in knowledge.packages() or has_wheelfarm_tag(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def find_extensions(distributions: dict[str, Distribution]) -> list[Extension]:
    extensions = []
    for name, distribution in distributions.items():
        if TORCH_AND_ITS_PARTS.match(name):
            continue
        extension = _read(name, distribution)
        # A known package without binaries is kept, since its tag and its import can still be checked.
        if extension.libraries or extension.is_known:
            extensions.append(extension)
    return extensions


def _read(name: str, distribution: Distribution) -> Extension:
    extension = Extension(name, _package_of(name, distribution), distribution.version)
    is_known = extension.is_known
    for module, path in distribution.binaries.items():
        try:
            library = SharedLibrary(path)
            if is_known or _is_for_torch(module, library):
                extension.libraries[module] = library
        except NotALibrary:
            # In any other package, an unreadable file may have nothing to do with torch.
            if is_known:
                extension.damaged.append(path)
    return extension


def _package_of(name: str, distribution: Distribution) -> str:
    if distribution.version:
        return knowledge.family(name)
    # A binary that belongs to no distribution goes by the name of its file.
    module = name.partition(".")[0]
    return knowledge.providers().get(module, module)


def _is_for_torch(module: str, library: SharedLibrary) -> bool:
    if any(TORCH_LIBRARY.match(needed) for needed in library.needed):
        return True
    # Kernels alone count only in a top-level module. Other frameworks keep theirs inside their packages.
    has_kernels = library.section(".nv_fatbin") or library.section(".hip_fatbin")
    return bool(has_kernels) and "." not in module
