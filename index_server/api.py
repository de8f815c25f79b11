"""What the JSON API says of packages and wheels. The pages render the same values."""

from contextlib import suppress
from typing import Any

from farm.combos import WheelName
from farm.errors import BadInput
from farm.store import Event, Record
from index_server.contents import IndexContents, ListedWheel, Package
from index_server.fitting import with_own_companions
from index_server.snippets import pip_command

MAX_QUERY = 200


def package_list(library: IndexContents) -> dict[str, Any]:
    return {"packages": [package_summary(package) for package in library.packages.values()]}


def package_summary(package: Package) -> dict[str, Any]:
    return {
        "name": package.name,
        "summary": package.summary,
        "modules": package.modules,
        "wheel_count": len(package.entries),
    }


def package_details(package: Package) -> dict[str, Any]:
    recipe = package.recipe
    return package_summary(package) | {
        "license": recipe and recipe.license,
        "homepage": recipe and recipe.homepage,
        "wheels": [wheel_summary(wheel) for wheel in package.wheels],
    }


def wheel_summary(wheel: ListedWheel) -> dict[str, Any]:
    entry, tag = wheel.entry, wheel.tag
    return {
        "filename": entry.filename,
        "name": wheel.name,
        "version": str(wheel.version),
        "url": f"files/{wheel.path}",
        "page": f"packages/{wheel.path}/",
        "sha256": entry.sha256,
        "size": entry.size,
        "published": entry.published,
        "evidence": entry.evidence,
        "yanked": entry.yanked or False,
        "modules": entry.modules,
        "requires_dist": entry.requires_dist,
        "requires_python": entry.requires_python,
        "torch": wheel.torch and str(wheel.torch),
        "variant": tag and tag.variant,
        "archs": entry.archs,
    }


def wheel_details(
    library: IndexContents, wheel: ListedWheel, record: Record | None, root_url: str
) -> dict[str, Any]:
    """Without its record, as when the store is down, only what the listing holds."""
    stored = record.model_dump(mode="json") if record else {}
    return wheel_summary(wheel) | {
        "runtime": wheel.tag and wheel.tag.runtime.title,
        "tagged_archs": [str(arch) for arch in wheel.tag.archs] if wheel.tag else [],
        "glibc": _glibc(wheel),
        "pip_command": pip_command(root_url, with_own_companions(library, wheel)),
        "record_available": record is not None,
        "proof": stored.get("proof"),
        "origin": stored.get("origin"),
        "attachments": {kind: f"files/{wheel.path}.{kind}.json" for kind in stored.get("attachments", ())},
        "log": log_url(stored.get("log")),
        "events": [
            _event(event) for event in library.package(wheel.name).events.get(wheel.entry.filename, ())
        ],
    }


def _glibc(wheel: ListedWheel) -> str | None:
    with suppress(BadInput):
        return str(WheelName.parse(wheel.entry.filename).glibc)
    return None


def _event(event: Event) -> dict[str, Any]:
    known = event.model_dump(mode="json", include={"kind", "time", "reason", "gpu", "proof"})
    return known | {"log": log_url(event.log)}


def log_url(sha256: str | None) -> str | None:
    return f"logs/{sha256}.txt" if sha256 else None


def search(library: IndexContents, query: str) -> dict[str, Any]:
    """Exact names and modules first, then parts of them, then summaries."""
    if len(query) > MAX_QUERY:
        raise BadInput(f"A search may have {MAX_QUERY} characters. Give a package's or a module's name.")
    words, found = _fold(query).split(), []
    for package in library.packages.values():
        names = [_fold(name) for name in (package.name, *package.modules)]
        # People paste `apex.amp` or a line from a traceback, so any word may be the name.
        exact = {"_".join(words), *words, *(word.partition(".")[0] for word in words)} & set(names)
        partly = all(any(word in name for name in names) for word in words)
        if exact or all(word in " ".join([*names, _fold(package.summary)]) for word in words):
            modules = [m for m in package.modules if _fold(m) in exact] or [
                module for module in package.modules if any(word in _fold(module) for word in words)
            ]
            found.append(((not exact, not partly), package_summary(package) | {"matched_modules": modules}))
    return {"query": query.strip(), "results": [each for _, each in sorted(found, key=lambda pair: pair[0])]}


def _fold(text: str) -> str:
    return text.lower().replace("-", "_").replace("'", " ").replace('"', " ")
