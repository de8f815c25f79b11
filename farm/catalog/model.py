"""What a `recipe.toml` may say. docs/recipes.md describes each key."""

from pathlib import Path
from typing import Any, Self

from packaging.version import Version
from pydantic import Field, PrivateAttr, model_validator

from farm.catalog import fields
from farm.catalog.fields import Many, Some, Table
from farm.catalog.matrix import Incompatible, Row, within
from farm.catalog.upstream import UpstreamAddress, package_of
from farm.combos import Arch, Archs, Combination

MAX_RULES = 200
"""For the lists of a release that are gone through for each of its builds."""
MAX_NEEDS = 10
_PIN_OF_ORIGIN = {"pypi": "sha256", "url": "sha256", "git": "commit", "path": None}
"""A download is pinned, so that upstream cannot change what a recipe builds."""


class Source(Table):
    """Where upstream's code comes from."""

    pypi: fields.Name | None = None
    url: str | None = None
    git: str | None = None
    path: str | None = None
    sha256: fields.Sha256 | None = None
    commit: fields.Commit | None = None
    subdir: fields.InnerPath = "."

    @model_validator(mode="after")
    def _one_pinned_origin(self) -> Self:
        origins = [origin for origin in _PIN_OF_ORIGIN if getattr(self, origin)]
        if len(origins) != 1:
            raise ValueError("give exactly one of pypi, url, git and path.")
        (origin,) = origins
        for pin in ("sha256", "commit"):
            is_needed, is_given = pin == _PIN_OF_ORIGIN[origin], bool(getattr(self, pin))
            if is_needed and not is_given:
                raise ValueError(f"a {origin} source needs its {pin}.")
            if is_given and not is_needed:
                raise ValueError(f"a {origin} source takes no {pin}.")
        return self


class Trim(Table):
    """Kernels that come in sizes, of which a user may want only some."""

    name: fields.Word
    sizes: Some[fields.Size]
    files: Many[fields.InnerPath]

    @model_validator(mode="after")
    def _files_name_a_size(self) -> Self:
        if not self.files or not all("{size}" in pattern for pattern in self.files):
            raise ValueError("each pattern in files needs {size} where the file's name has its size.")
        return self

    def left_out(self, kept: tuple[int, ...]) -> tuple[str, ...]:
        """Patterns of the files whose sizes are not kept."""
        dropped = [size for size in self.sizes if size not in kept]
        return tuple(pattern.replace("{size}", str(size)) for pattern in self.files for size in dropped)


class SharedPtx(Table):
    """Kernels that do nothing better on a GPU newer than `arch`, so that its PTX serves all newer ones."""

    arch: fields.OneArch
    files: Many[fields.InnerPath] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_nvidias(self) -> Self:
        if self.arch.kind != "cuda":
            raise ValueError(f"PTX is NVIDIA's, so arch cannot be {self.arch}.")
        return self


class Cost(Table):
    """What such files take for one architecture, until this machine has timed them."""

    files: fields.InnerPath
    count: fields.Count = 1
    seconds: fields.Seconds
    memory_mb: fields.Megabytes


class Assertion(Table):
    """Python that the gate runs after the imports, with no GPU. It must not raise."""

    code: str = Field(min_length=1)
    reason: str = Field(min_length=1)


class Companion(Table):
    """One of upstream's own wheels, which must be installed under the same version as ours."""

    pypi: fields.Name
    sha256: fields.Sha256
    cuda: fields.Range | None = None
    glibc: fields.GlibcVersion | None = None
    """The one in its own tag, where that may be newer than torch's."""
    patches: Many[fields.InnerPath] = ()
    optional_binaries: Many[fields.InnerPath] = ()
    """Those that upstream loads only on the GPUs that they serve, so they need not cover the tag."""


class Release(Table):
    """One version of the package, and how to build it. `cost` and the like are lists of TOML tables."""

    version: fields.PublicVersion
    revision: fields.Revision = 0
    preferred: bool = True
    source: Source
    modules: Some[fields.Module]
    env: dict[fields.Variable, fields.Setting] = Field(default_factory=dict)
    patches: Many[fields.InnerPath] = ()
    build_options: Many[str] = ()
    assume_gpu: bool = False
    build_requires: Many[fields.Dependency] = ()
    requires: Many[fields.Dependency] = ()
    drop_requires: Many[fields.ProjectName] = ()
    needs: Many[fields.PinnedRelease] = Field((), max_length=MAX_NEEDS)
    license_files: Many[fields.InnerPath] = ()
    toolchain_packages: Many[fields.CondaSpec] = ()
    device_code: bool = True
    links_torch: bool = True
    package_needs_gpu: bool = False
    system_libraries: Many[str] = ()
    torch_free: Many[fields.InnerPath] = ()
    torch_free_std: fields.CxxStandard = 17
    torch_free_numbers: bool = False
    lean: Many[fields.InnerPath] = ()
    shared_ptx: SharedPtx | None = None
    trim: Trim | None = None
    cost: Many[Cost] = Field((), max_length=MAX_RULES)
    incompatible: Many[Incompatible] = Field((), max_length=MAX_RULES)
    assertion: Many[Assertion] = ()
    companion: Many[Companion] = ()
    proven: Many[fields.ProvenTag] = ()
    ran_on_gpu: Many[fields.ProvenTag] = ()
    matrix: Many[Row] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _with_added_rows(cls, table: Any) -> Any:
        """`[[release.matrix_row]]` adds a row. TOML allows no `[[release.matrix]]` after `matrix = [...]`."""
        if not isinstance(table, dict):
            return table
        key_as_written = {fields.key_name(key): key for key in table}
        if "matrix_row" not in key_as_written:
            return table
        others = dict(table)
        added = fields.listed(others.pop(key_as_written["matrix_row"]))
        rows = fields.listed(others.pop(key_as_written.get("matrix", "matrix"), []))
        return others | {"matrix": [*rows, *added]}

    @model_validator(mode="after")
    def _what_ran_was_built(self) -> Self:
        for tag in self.ran_on_gpu:
            if tag not in self.proven:
                raise ValueError(f"ran_on_gpu has {tag}, which proven lacks. Add it there too.")
        return self

    def companions_for(self, combination: Combination) -> list[Companion]:
        cuda = combination.runtime.version
        return [
            companion
            for companion in self.companion
            if companion.cuda is None or within(cuda, companion.cuda)
        ]

    def ptx_arch(self, file: str, archs: Archs) -> Arch | None:
        """The architecture whose PTX this file's machine code is made from, if it shares one."""
        shared = self.shared_ptx
        if not (shared and fields.matches(file, shared.files)):
            return None
        # PTX serves only its own architecture and newer ones.
        return shared.arch if all(arch.kind == "cuda" and arch >= shared.arch for arch in archs) else None

    @property
    def all_patches(self) -> list[str]:
        patches = list(self.patches)
        for companion in self.companion:
            patches += companion.patches
        return patches


class Recipe(Table):
    name: fields.Name
    summary: str
    license: str = Field(min_length=1)
    homepage: str | None = None
    follow: fields.Range | None = None
    on_amd: str | None = None
    """What owners of AMD's GPUs can do, where the releases are for CUDA only."""
    upstream_wheel: UpstreamAddress | None = None
    """Where upstream publishes wheels of its own. It is no part of a release, so it makes no build stale."""
    pure_sdists: Many[fields.ProjectName] = ()
    """Requirements of its wheels that have no wheel and hold nothing to compile. `install` allows them."""
    release: Many[Release] = Field(min_length=1)

    _folder: Path = PrivateAttr()

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def gpu_checks(self) -> list[Path]:
        return sorted(self.folder.glob("test_*.py"))

    def release_at(self, version: Version) -> Release | None:
        return next((release for release in self.release if release.version == version), None)

    @model_validator(mode="after")
    def _upstreams_wheel_is_this_package(self) -> Self:
        if self.upstream_wheel and (name := package_of(self.upstream_wheel)) != self.name:
            raise ValueError(f"upstream_wheel names a wheel of {name}, and this recipe is for {self.name}.")
        return self

    @model_validator(mode="after")
    def _distinct_versions(self) -> Self:
        versions = [release.version for release in self.release]
        for version in versions:
            if versions.count(version) > 1:
                raise ValueError(
                    f"release {version} is given twice, so their file names would clash. Merge them."
                )
        return self
