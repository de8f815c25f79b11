"""What a `recipe.toml` may say. docs/recipes.md describes each key."""

from pathlib import Path
from typing import Self

from pydantic import Field, PrivateAttr, model_validator

from farm.catalog import fields as f
from farm.catalog.fields import Many, Some, Table
from farm.catalog.matrix import Incompatible, Row, within
from farm.combos import Combination

MAX_RULES = 200
"""For the lists of a release that are gone through for each of its builds."""


class Source(Table):
    pypi: f.Name | None = None
    url: str | None = None
    git: str | None = None
    path: str | None = None
    sha256: f.Sha256 | None = None
    commit: f.Commit | None = None
    subdir: f.InnerPath = "."

    @model_validator(mode="after")
    def _one_pinned_origin(self) -> Self:
        pins = {"pypi": "sha256", "url": "sha256", "git": "commit", "path": None}
        origins = [origin for origin in pins if getattr(self, origin)]
        if len(origins) != 1:
            raise ValueError("give exactly one of pypi, url, git and path.")
        for pin in ("sha256", "commit"):
            if (pin == pins[origins[0]]) != bool(getattr(self, pin)):
                verb = "takes no" if getattr(self, pin) else "needs its"
                raise ValueError(f"a {origins[0]} source {verb} {pin}.")
        return self


class Trim(Table):
    """Kernels that come in sizes, of which a user may want only some."""

    name: f.Word
    sizes: Some[f.Size]
    files: Many[f.InnerPath]

    @model_validator(mode="after")
    def _files_name_a_size(self) -> Self:
        if not self.files or not all("{size}" in pattern for pattern in self.files):
            raise ValueError("each pattern in files needs {size} where the file's name has its size.")
        return self

    def left_out(self, kept: tuple[int, ...]) -> tuple[str, ...]:
        dropped = [size for size in self.sizes if size not in kept]
        return tuple(pattern.replace("{size}", str(size)) for pattern in self.files for size in dropped)


class Cost(Table):
    """What such files take for one architecture, until this machine has timed them."""

    files: f.InnerPath
    count: f.Count = 1
    seconds: f.Seconds
    memory_mb: f.Megabytes


class Assertion(Table):
    """Python that the gate runs after the imports, with no GPU. It must not raise."""

    code: str = Field(min_length=1)
    reason: str = Field(min_length=1)


class Companion(Table):
    """One of upstream's own wheels, which must be installed under the same version as ours."""

    pypi: f.Name
    sha256: f.Sha256
    cuda: f.Range | None = None
    patches: Many[f.InnerPath] = ()


class Release(Table):
    version: f.PublicVersion
    revision: f.Revision = 0
    source: Source
    modules: Some[f.Module]
    env: dict[f.Variable, f.Setting] = Field(default_factory=dict)
    patches: Many[f.InnerPath] = ()
    build_options: Many[str] = ()
    build_requires: Many[f.Dependency] = ()
    requires: Many[f.Dependency] = ()
    license_files: Many[f.InnerPath] = ()
    toolchain_packages: Many[f.CondaSpec] = ()
    device_code: bool = True
    links_torch: bool = True
    system_libraries: Many[str] = ()
    torch_free: Many[f.InnerPath] = ()
    torch_free_std: f.CxxStandard = 17
    lean: Many[f.InnerPath] = ()
    trim: Trim | None = None
    cost: Many[Cost] = Field((), max_length=MAX_RULES)
    incompatible: Many[Incompatible] = Field((), max_length=MAX_RULES)
    assertion: Many[Assertion] = ()
    companion: Many[Companion] = ()
    proven: Many[f.ProvenTag] = ()
    matrix: Many[Row] = Field(min_length=1)

    def companions_for(self, combination: Combination) -> list[Companion]:
        cuda = combination.runtime.version
        return [each for each in self.companion if each.cuda is None or within(cuda, each.cuda)]

    @property
    def all_patches(self) -> list[str]:
        return [*self.patches, *(patch for companion in self.companion for patch in companion.patches)]


class Recipe(Table):
    name: f.Name
    summary: str
    license: str = Field(min_length=1)
    homepage: str | None = None
    follow: f.Range | None = None
    release: Many[Release] = Field(min_length=1)

    _folder: Path = PrivateAttr()

    @property
    def folder(self) -> Path:
        return self._folder

    @property
    def gpu_checks(self) -> list[Path]:
        return sorted(self.folder.glob("test_*.py"))

    @model_validator(mode="after")
    def _distinct_versions(self) -> Self:
        versions = [release.version for release in self.release]
        if twice := next((version for version in versions if versions.count(version) > 1), None):
            raise ValueError(f"release {twice} is given twice, so their file names would clash. Merge them.")
        return self
