"""A wheel's SLSA provenance and its CycloneDX bill of materials."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from farm import __version__
from farm.catalog import Build
from farm.combos import WheelName
from farm.fetch import network
from farm.hashing import file_digest
from farm.store import Origin
from farm.store.inspection import inspect
from farm.store.record import now
from farm.system import signing
from farm.toolchain.parts import Part, purl

Json = dict[str, Any]
_ALGORITHMS = {"sha256": "SHA-256", "gitCommit": "SHA-1"}


@dataclass(frozen=True)
class BuildProvenance:
    """How the wheels of one build came to be."""

    build: Build
    origin: Origin
    parts: Sequence[Part]
    started: str
    is_signed: bool = True
    """Whether to use the publisher's key, if there is one. Nobody vouches for an untrusted recipe."""

    def attachments(self, wheel: Path) -> dict[str, bytes]:
        name, sha256 = WheelName.parse(wheel.name), file_digest(wheel)
        requires = _requires(wheel)
        documents = {
            "provenance": self._provenance(name, sha256, requires),
            "sbom": self._sbom(name, sha256, requires),
        }
        unsigned = {kind: _encode(document) for kind, document in documents.items()}
        return signing.with_signature(unsigned) if self.is_signed else unsigned

    def _inputs(self, name: WheelName) -> list[Json]:
        """The source and its patches. A companion's source is upstream's own wheel."""
        release, companion = self.build.release, self.build.companions.get(name)
        source, patches = release.source, companion.patches if companion else release.patches
        if companion:
            uri, digest = purl("pypi", companion.pypi, release.version), {"sha256": companion.sha256}
        elif source.git:
            uri, digest = f"git+{source.git}@{source.commit}", {"gitCommit": self.origin.source_digest}
        else:
            uri = purl("pypi", source.pypi, release.version) if source.pypi else source.url or ""
            digest = {"sha256": self.origin.source_digest}
        where = {"uri": network.without_credentials(uri)} if uri else {}
        folder = self.build.recipe.folder
        return [
            {"name": "source", **where, "digest": digest},
            *({"name": patch, "digest": {"sha256": file_digest(folder / patch)}} for patch in patches),
        ]

    def _provenance(self, name: WheelName, sha256: str, requires: Sequence[str]) -> Json:
        build, origin = self.build, self.origin
        tools = [
            {
                "name": part.name,
                "uri": part.purl,
                **({"digest": {"sha256": part.sha256}} if part.sha256 else {}),
            }
            for part in self.parts
        ]
        definition = {
            "buildType": "urn:wheelfarm:build:1",
            "externalParameters": {
                "recipe": f"{build.recipe.name}=={build.release.version}",
                "recipeDigest": origin.recipe_digest,
                "options": build.combination.options,
                "trim": list(build.trim),
            },
            "internalParameters": {"toolchain": origin.toolchain, "sandbox": origin.sandbox},
            "resolvedDependencies": [*self._inputs(name), *tools],
        }
        details = {
            "builder": {"id": "urn:wheelfarm:builder", "version": {"wheelfarm": __version__}},
            "metadata": {"startedOn": self.started, "finishedOn": now()},
        }
        return _statement(str(name), sha256, requires, definition, details)

    def _sbom(self, name: WheelName, sha256: str, requires: Sequence[str]) -> Json:
        own = purl("pypi", name.name, name.full_version)
        wheel = _component("library", name.name, own, {"sha256": sha256}) | {
            "version": name.full_version,
            "purl": own,
            "licenses": [{"license": {"name": self.build.recipe.license}}],
        }
        inside = [
            _component("file", each["name"], f"input:{each['name']}", each["digest"])
            | (
                {"externalReferences": [{"type": "source-distribution", "url": each["uri"]}]}
                if "uri" in each
                else {}
            )
            for each in self._inputs(name)
        ]
        needed = [_requirement(line) for line in dict.fromkeys(requires)]
        tools = [
            _component("application", part.name, part.purl, {"sha256": part.sha256} if part.sha256 else {})
            | {"version": part.version, "purl": part.purl, "scope": "excluded"}
            for part in self.parts
        ]
        return {
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {"timestamp": now(), "component": wheel},
            "components": [*inside, *needed, *tools],
            "dependencies": [{"ref": own, "dependsOn": [each["bom-ref"] for each in (*inside, *needed)]}],
        }


def attachments_of_added(wheel: Path, evidence: str) -> dict[str, bytes]:
    """For a wheel that was built elsewhere. A publisher with a key signs that it has added this file."""
    if not signing.key_file():
        return {}
    definition = {"buildType": "urn:wheelfarm:publish:1", "externalParameters": {"evidence": evidence}}
    details = {"builder": {"id": "urn:wheelfarm:publisher"}, "metadata": {"finishedOn": now()}}
    statement = _statement(wheel.name, file_digest(wheel), _requires(wheel), definition, details)
    return signing.with_signature({"provenance": _encode(statement)})


def _requires(wheel: Path) -> list[str]:
    return list(inspect(wheel).fields.get("requires_dist", []))


def _statement(filename: str, sha256: str, requires: Sequence[str], definition: Json, details: Json) -> Json:
    details = details | {"byproducts": [signing.listed_requirements(requires)]}
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": filename, "digest": {"sha256": sha256}}],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {"buildDefinition": definition, "runDetails": details},
    }


def _encode(document: Json) -> bytes:
    return json.dumps(document, indent=1).encode()


def _component(kind: str, name: str, reference: str, digests: dict[str, str]) -> Json:
    hashes = [{"alg": _ALGORITHMS[algorithm], "content": content} for algorithm, content in digests.items()]
    return {"type": kind, "bom-ref": reference, "name": name, **({"hashes": hashes} if hashes else {})}


def _requirement(line: str) -> Json:
    requirement = Requirement(line)
    name = canonicalize_name(requirement.name)
    scope = "optional" if requirement.marker else "required"
    described = {"description": line, "purl": f"pkg:pypi/{name}", "scope": scope}
    return _component("library", name, f"requires:{line}", {}) | described
