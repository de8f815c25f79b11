"""What a wheel's record says of its kernel pack. docs/kernel-packs.md describes the pack itself."""

from typing import Annotated

from pydantic import AfterValidator, Field

from farm.combos import Arch
from farm.store.proof import Sha256, Size, Stored

FORMAT = 1
SUFFIX = ".kernels"
"""A wheel's pack is served under the wheel's own address, with this after it."""
MAX_BYTES = 2 * 1024**3
MAX_TORCH_HEADERS = 2000

# These values come from a server and are printed, so none may hold a control character.
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]*$", max_length=4000)]
_MinorVersion = Annotated[str, Field(pattern=r"^[0-9]{1,2}\.[0-9]{1,2}$")]
ArchName = Annotated[str, Field(max_length=20), AfterValidator(lambda text: str(Arch.parse(text)))]


def _inside_its_folder(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError("a header's path leads out of torch's folder")
    return path


class CudaLimit(Stored):
    """Why a pack does not serve every later minor of its CUDA."""

    newest: _MinorVersion
    """The last minor that it serves."""
    reason: Line


class PackSummary(Stored):
    """Enough to choose a pack without downloading it. No version of torch or of Python is in it."""

    format: int = FORMAT
    cuda: _MinorVersion
    cuda_limit: CudaLimit | None = None
    processor: Line
    glibc: _MinorVersion
    cxx11_abi: bool
    archs: tuple[ArchName, ...] = Field(max_length=100)
    """It has every torch-free file of its wheel for each of these."""
    trim: tuple[int, ...] = Field((), max_length=1000)
    """The only kernel sizes that it has. Empty for all."""
    files: Size
    torch_headers: dict[Annotated[Line, AfterValidator(_inside_its_folder)], Sha256] = Field(
        max_length=MAX_TORCH_HEADERS
    )
    """Those that the kernels read, by their paths in `torch/include`."""


class KernelPack(PackSummary):
    """One pack's file, with its summary."""

    sha256: Sha256
    size: Size

    @property
    def summary(self) -> PackSummary:
        return PackSummary.model_validate(self.model_dump())
