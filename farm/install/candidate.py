"""A wheel that `install` may choose: one that an index lists, or one that was just built."""

from functools import cached_property

from packaging.utils import parse_wheel_filename
from packaging.version import Version
from pydantic import BaseModel, Field, field_validator

from farm.combos.wheel_info import WheelInfo


class Candidate(BaseModel):
    # The name becomes a path and a part of commands, and it comes from a server.
    filename: str = Field(pattern=r"^[\w.+!-]+\.whl$")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    size: int
    evidence: str
    url: str = ""
    """Relative to the index's root. A wheel built here has none."""
    yanked: bool | str | None = False
    modules: tuple[str, ...] = ()
    requires_dist: tuple[str, ...] = ()
    requires_python: str | None = None
    archs: tuple[str, ...] = ()
    """The targets that the gate found in it, such as `sm100a`."""

    @field_validator("filename")
    @classmethod
    def _is_a_wheel(cls, filename: str) -> str:
        parse_wheel_filename(filename)
        return filename

    @cached_property
    def info(self) -> WheelInfo:
        return WheelInfo.listed(self)

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def version(self) -> Version:
        return self.info.version

    @property
    def revision(self) -> int:
        return self.info.revision

    @property
    def pin(self) -> str:
        return self.info.pin

    def lists(self, module: str) -> bool:
        """Whether it has this module, by that name or as a part of a dotted one."""
        return any(module == listed or module in listed.split(".") for listed in self.modules)
