"""The source that a user names to `new`, pinned and fetched."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from farm.compiler.source import checkout, remote_commits
from farm.errors import BadInput
from farm.fetch import archive, network
from farm.fetch.sdist import newest_sdist
from farm.system import boundary


@dataclass(frozen=True)
class Upstream:
    name: str
    version: str | None
    """None for a git repository, whose script must tell."""
    source: dict[str, str]
    """The recipe's `source` table."""
    tree: Path
    """No link leads out of it."""

    @property
    def title(self) -> str:
        return (
            f"The sdist of {self.name} {self.version}" if self.version else f"The repository of {self.name}"
        )


def fetch(origin: str, tree: Path) -> Upstream:
    origin = origin.strip()
    is_git = "/" in origin or origin.startswith("git@")
    return _from_git(origin, tree) if is_git else _from_index(origin, tree)


def project_name(text: str) -> str:
    """A repository or a script may have any name, and the recipe's becomes the name of a folder."""
    return "-".join(re.findall("[a-z0-9]+", text.lower())) or "package"


def _from_index(origin: str, tree: Path) -> Upstream:
    try:
        wanted = Requirement(origin)
    except InvalidRequirement:
        raise BadInput(f"{origin!r} is neither a package's name nor a git address.") from None
    if not (sdist := newest_sdist(wanted)):
        raise BadInput(f"The index has no source archive for {wanted}. Give its git address instead.")
    archive.unpack(sdist.download(), tree, sdist.filename)
    return Upstream(sdist.name, sdist.version.public, {"pypi": sdist.name, "sha256": sdist.sha256}, tree)


def _from_git(origin: str, tree: Path) -> Upstream:
    # An @ before the path belongs to the address.
    found = re.fullmatch(r"(?:git\+)?((?:\w+://)?[^/]*/[^@]*)(?:@(.+))?", origin)
    url, ref = (found[1], found[2] or "HEAD") if found else (origin, "HEAD")
    if Path(url).exists():
        url = str(Path(url).resolve())  # The recipe will be used from other folders.
    commit = ref.lower() if re.fullmatch("[0-9a-fA-F]{40}", ref) else _commit_of(url, ref)
    name = project_name(url.rstrip("/").removesuffix(".git").rpartition("/")[2])
    repository = checkout(url, commit)
    # A build refuses a link that leads out, and says how to remove it. Here it is only not followed.
    left_out = set(boundary.links_out(repository))
    boundary.copy_tree(repository, tree, lambda path: path.name != ".git" and path not in left_out)
    return Upstream(name, None, {"git": network.without_credentials(url), "commit": commit}, tree)


def _commit_of(url: str, ref: str) -> str:
    # For an annotated tag, `^{}` gives the commit that it points at.
    commits = remote_commits(url, ref, f"{ref}^{{}}")
    for prefix in ("", "refs/", "refs/tags/", "refs/heads/"):  # git's own order
        if prefix + ref in commits:
            return commits[prefix + ref]
    raise BadInput(f"{url} has no branch or tag {ref!r}. Give one that it has, or a full commit.")
