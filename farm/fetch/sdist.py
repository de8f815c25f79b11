"""A project's source archive on the user's index."""

from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import InvalidVersion, Version

from farm.errors import FarmError
from farm.fetch import download


@dataclass(frozen=True)
class Sdist:
    name: NormalizedName
    version: Version
    filename: str
    url: str
    sha256: str

    def download(self) -> Path:
        if not self.sha256:
            raise FarmError(f"The index gives no SHA-256 for {self.filename}. Use an index that does.")
        return download.from_url(self.url, self.sha256)


def newest_sdist(wanted: Requirement) -> Sdist | None:
    """As installers do, it takes a yanked version or a pre-release only if nothing else would do."""
    name = canonicalize_name(wanted.name)
    offered: dict[Version, Sdist] = {}
    yanked: dict[Version, Sdist] = {}
    for file in download.listing(name):
        # wheelfarm unpacks tar archives alone.
        if file.package_type != "sdist" or file.filename.endswith(".zip"):
            continue
        try:
            version = Version(file.version or "")
        except InvalidVersion:
            continue
        sdist = Sdist(name, version, file.filename, file.url, file.digests.get("sha256", ""))
        (yanked if file.is_yanked else offered)[version] = sdist
    for sdists in (offered, yanked):
        if versions := list(wanted.specifier.filter(sdists)):
            return sdists[max(versions)]
    return None
