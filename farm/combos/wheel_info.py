"""What a wheel's name says it was built for, whether or not the name is in our scheme."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.tags import Tag as Compatibility
from packaging.version import Version

from farm.combos.arch import Archs, exact_archs, parse_archs
from farm.combos.channel import required_torch
from farm.combos.facts import TORCH_BUILDS
from farm.combos.tag import Tag
from farm.combos.versions import Minor, Runtime
from farm.errors import BadInput

_LOCAL_TORCH = re.compile(r"local[0-9a-f]{8}$")


@dataclass(frozen=True)
class WheelInfo:
    """Whatever is empty here was not said."""

    runtime: Runtime | None = None
    cuda_major: int | None = None
    """Other builders compile for a whole major of CUDA."""
    torch: Minor | None = None
    cxx11_abi: bool | None = None
    archs: Archs = ()
    variant: str = ""
    platforms: frozenset[Compatibility] = frozenset()
    is_ours: bool = False
    """Whether it is a tag of our scheme, which promises more than it spells out."""
    exact: Archs = ()
    """Those of `archs` whose code runs on no later GPU."""

    @classmethod
    def of(cls, version: Version, requirements: Iterable[Requirement] = ()) -> "WheelInfo":
        """Read a local version. The requirements tell the torch where it does not, as in a short tag."""
        try:
            tag = Tag.parse(version.local or "")
            claims = cls(tag.runtime, None, tag.torch, None, tag.archs, tag.variant or "", is_ours=True)
        except BadInput:
            claims = _foreign(version.local or "")
        return replace(claims, torch=claims.torch or required_torch(tuple(map(str, requirements))))

    @property
    def torch_variant(self) -> str:
        """The part of the variant that stands for one particular build of torch."""
        return found[0] if (found := _LOCAL_TORCH.search(self.variant)) else ""

    @property
    def trim(self) -> str:
        """The rest of the variant, such as `hdim64`."""
        return self.variant.removesuffix(self.torch_variant)

    @property
    def abi(self) -> bool | None:
        """Whether it has the C++11 ABI. A plain tag promises that of PyTorch's own build."""
        if self.cxx11_abi is not None or self.torch_variant or not (self.torch and self.runtime):
            return self.cxx11_abi
        build = TORCH_BUILDS.get((self.torch, self.runtime))
        return build.cxx11_abi if build else None


def _foreign(local: str) -> WheelInfo:
    """`cu12torch2.4cxx11abifalse`, `cu124torch2.5`, `pt21cu118`, `rocm6.2.torch2.5`."""
    runtime = re.search(r"(?<![a-z])(cu[1-9]\d\d|rocm\d\d?\.\d\d?)(?!\d)", local)
    major = re.search(r"(?<![a-z])cu(1\d)(?!\d)", local)
    torch = re.search(r"(?:torch|(?<![a-z])pt)([12])(?:\.(\d\d?)|(\d|1\d)(?!\d))", local)
    abi = re.search(r"cxx11\.?abi\.?(true|false)", local)
    archs = re.findall(r"(?:(?<![a-z])|(?<=\d[af]))(sm(?:[3-9]|1\d)\da?|gfx[1-9][0-9a-f]{2,3})(?!\d)", local)
    return WheelInfo(
        runtime=Runtime.parse(runtime[1]) if runtime else None,
        cuda_major=int(major[1]) if major else None,
        torch=Minor(int(torch[1]), int(torch[2] or torch[3])) if torch else None,
        cxx11_abi=abi[1] == "true" if abi else None,
        archs=parse_archs("+".join(archs)) if archs else (),
        exact=exact_archs(archs),
    )
