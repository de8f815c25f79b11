"""A first recipe for a package, from what its source says about itself."""

import json
import re
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from farm.combos import FALLBACK, join_archs
from farm.compiler.source import checkout, remote_commits
from farm.errors import BadInput
from farm.fetch import archive, download, network
from farm.system.folders import work_folder

_TEMPLATE = """\
# Started by `wheelfarm new`. Correct what says TODO, then try: wheelfarm build FOLDER
name = {name}
summary = {summary}
license = {license}

[[release]]
version = {version}{version_note}
source = {{ {source} }}
modules = {modules}{modules_note}
{variable_notes}
[[release.matrix]]
cuda = "{fallback.runtime.version}"
torch = "{fallback.torch}"
python = "{fallback.python}"
arch = "{arch}"
"""


def start_recipe(origin: str, folder: Path | None) -> Path:
    """`origin` is `NAME`, `NAME==VERSION`, or a git address with an optional `@REF`."""
    origin = origin.strip()
    is_git = "/" in origin or origin.startswith("git@")
    with work_folder() as work:
        if is_git:
            name, source, tree = _from_git(origin)
        else:
            name, source, tree = _from_index(origin, work / "src")
        text = _render(name, source, tree)
    file = (folder or Path("recipes") / name) / "recipe.toml"
    if file.exists():
        raise BadInput(f"{file} exists. Edit it, or choose another --folder.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return file


def _from_index(origin: str, tree: Path) -> tuple[str, dict[str, str], Path]:
    """The package's name, the recipe's `source` table, and the folder with the source."""
    try:
        wanted = Requirement(origin)
    except InvalidRequirement:
        raise BadInput(f"{origin!r} is neither a package's name nor a git address.") from None
    name = canonicalize_name(wanted.name)
    sdists = {
        file.version: file for file in download.listing(name) if file.package_type == "sdist" and file.version
    }
    if not (versions := list(wanted.specifier.filter(sdists))):
        raise BadInput(f"The index has no source archive for {wanted}. Give its git address instead.")
    sdist = sdists[max(versions, key=Version)]
    sha256 = sdist.digests.get("sha256", "")
    archive.unpack(download.from_url(sdist.url, sha256), tree, sdist.filename)
    return name, {"pypi": name, "sha256": sha256}, tree


def _from_git(origin: str) -> tuple[str, dict[str, str], Path]:
    # An @ before the path belongs to the address.
    found = re.fullmatch(r"(?:git\+)?((?:\w+://)?[^/]*/[^@]*)(?:@(.+))?", origin)
    url, ref = (found[1], found[2] or "HEAD") if found else (origin, "HEAD")
    if Path(url).exists():
        url = str(Path(url).resolve())  # The recipe will be used from other folders.
    commit = ref.lower() if re.fullmatch("[0-9a-fA-F]{40}", ref) else _commit_of(url, ref)
    name = canonicalize_name(url.rstrip("/").removesuffix(".git").rpartition("/")[2])
    return name, {"git": network.without_credentials(url), "commit": commit}, checkout(url, commit)


def _commit_of(url: str, ref: str) -> str:
    # For an annotated tag, `^{}` gives the commit that it points at.
    commits = remote_commits(url, ref, f"{ref}^{{}}")
    for prefix in ("", "refs/", "refs/tags/", "refs/heads/"):  # git's own order
        if prefix + ref in commits:
            return commits[prefix + ref]
    raise BadInput(f"{url} has no branch or tag {ref!r}. Give one that it has, or a full commit.")


def _render(name: str, source: dict[str, str], tree: Path) -> str:
    """setup.py is searched as text and never run, since there is no sandbox here."""
    metadata = BytesHeaderParser().parsebytes(_read_if_present(tree / "PKG-INFO"))
    script = _read_if_present(tree / "setup.py").decode(errors="replace")
    modules = re.findall(r"""Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""", script)
    variables = re.findall(r"""(?:getenv|environ\.get)\(\s*["'](\w+)["']""", script)
    licence = str(metadata.get("License-Expression") or metadata.get("License") or "TODO")
    return _TEMPLATE.format(
        name=_quoted(name),
        summary=_quoted(str(metadata.get("Summary") or "TODO")),
        license=_quoted(licence.splitlines()[0]),
        version=_quoted(str(metadata.get("Version") or "0.1")),
        version_note="" if metadata.get("Version") else "  # TODO: the release's real version",
        source=", ".join(f"{key} = {_quoted(value)}" for key, value in source.items()),
        modules=json.dumps(list(dict.fromkeys(modules)) or [name.replace("-", "_")]),
        modules_note="" if modules else "  # TODO: the compiled modules",
        variable_notes="".join(
            f"# TODO: setup.py reads {variable}. If the build needs it, set it in `env`.\n"
            for variable in dict.fromkeys(variables)
        ),
        fallback=FALLBACK,
        arch=join_archs(FALLBACK.archs),
    )


def _read_if_present(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""


def _quoted(text: str) -> str:
    """As a TOML string on one line. JSON's escapes are valid in TOML."""
    return json.dumps(" ".join(text.split()), ensure_ascii=False)
