"""The packages that a toolchain is made of, for provenance."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from farm.toolchain.build_environment import BuildEnvironment


@dataclass(frozen=True)
class Part:
    name: str
    version: str
    purl: str
    sha256: str | None = None


def purl(kind: str, name: str, version: object) -> str:
    return f"pkg:{kind}/{quote(name, safe='')}@{quote(str(version), safe='')}"


def parts_of(toolchain: BuildEnvironment) -> list[Part]:
    facts = toolchain.environment.facts
    gcc_root = toolchain.compilers.gcc_root
    prefixes = filter(None, (gcc_root, facts.base_prefix, toolchain.packages, toolchain.library_headers))
    versions = toolchain.compilers.versions
    parts = [Part(name, v, purl("generic", name, v)) for name, v in versions.items() if name != "target"]
    parts += [part for prefix in prefixes for part in _of_conda(prefix)]
    for name, version in facts.machine.packages.items():
        parts.append(Part(name, version, purl("pypi", canonicalize_name(name), version)))
    return list({part.purl: part for part in parts}.values())


def _of_conda(prefix: Path) -> Iterator[Part]:
    for file in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(file.read_bytes())
        name, version = package["name"], package["version"]
        address = f"{purl('conda', name, version)}?build={quote(package['build'])}"
        yield Part(name, version, address, package.get("sha256"))
