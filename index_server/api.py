"""What the JSON API says of packages and wheels. The pages render the same values."""

from typing import Any

from farm.errors import BadInput
from farm.store import Event, Record, packs
from index_server.contents import IndexContents, ListedWheel, Package
from index_server.fitting import with_own_companions
from index_server.snippets import pip_command

MAX_QUERY = 200
"""Characters in a search. Each word of it is looked for in every package."""


def package_list(contents: IndexContents) -> dict[str, Any]:
    return {"packages": [package_summary(package) for package in contents.packages.values()]}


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
    entry, info, tag = wheel.entry, wheel.info, wheel.tag
    return {
        "filename": entry.filename,
        "name": info.name,
        "version": str(info.version),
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
        "torch": str(info.torch) if info.torch else None,
        "variant": tag.variant if tag else None,
        "archs": entry.archs,
    }


def wheel_details(
    contents: IndexContents, wheel: ListedWheel, record: Record | None, root_url: str
) -> dict[str, Any]:
    """Without its record, as when the store is down, only what the listing holds."""
    stored = record.model_dump(mode="json") if record else {}
    tag, glibc = wheel.tag, wheel.info.glibc
    events = contents.package(wheel.name).events.get(wheel.entry.filename, ())
    return wheel_summary(wheel) | {
        "runtime": tag.runtime.title if tag else None,
        "tagged_archs": [str(arch) for arch in tag.archs] if tag else [],
        "glibc": str(glibc) if glibc else None,
        "pip_command": pip_command(root_url, with_own_companions(contents, wheel)),
        "record_available": record is not None,
        "proof": stored.get("proof"),
        "origin": stored.get("origin"),
        "attachments": {kind: f"files/{wheel.path}.{kind}.json" for kind in stored.get("attachments", ())},
        "log": log_url(stored.get("log")),
        "events": [_event(event) for event in events],
        **_pack_details(contents, wheel, record),
    }


def _pack_details(contents: IndexContents, wheel: ListedWheel, record: Record | None) -> dict[str, Any]:
    if not record:
        return {"kernels": None, "why_no_kernels": "the index cannot read its record at the moment"}
    reason = contents.package(wheel.name).why_no_pack(record)
    if reason or not record.kernels:
        return {"kernels": None, "why_no_kernels": reason}
    address = {"url": f"files/{wheel.path}{packs.SUFFIX}"}
    return {"kernels": record.kernels.model_dump(mode="json") | address, "why_no_kernels": None}


def _event(event: Event) -> dict[str, Any]:
    # An event may have further keys, written by a later release. Only these are known to be public.
    known = event.model_dump(mode="json", include={"kind", "time", "reason", "gpu", "proof"})
    return known | {"log": log_url(event.log)}


def log_url(sha256: str | None) -> str | None:
    return f"logs/{sha256}.txt" if sha256 else None


def search(contents: IndexContents, query: str) -> dict[str, Any]:
    """Exact names and modules first, then parts of them, then summaries."""
    if len(query) > MAX_QUERY:
        raise BadInput(
            f"A search may have at most {MAX_QUERY} characters. Give a package's or a module's name."
        )
    words = _fold(query).split()
    # People paste `apex.amp` or a line from a traceback, so any word may be the name.
    possible_names = {"_".join(words), *words, *(word.partition(".")[0] for word in words)}
    by_name, by_part_of_name, by_summary = [], [], []
    for package in contents.packages.values():
        names = [_fold(name) for name in (package.name, *package.modules)]
        if possible_names.intersection(names):
            by_name.append(package)
        elif _has_all(words, names):
            by_part_of_name.append(package)
        elif _has_all(words, [*names, _fold(package.summary)]):
            by_summary.append(package)
    results = [
        package_summary(package) | {"matched_modules": _matched_modules(package, words, possible_names)}
        for package in (*by_name, *by_part_of_name, *by_summary)
    ]
    return {"query": query.strip(), "results": results}


def _has_all(words: list[str], texts: list[str]) -> bool:
    joined = " ".join(texts)
    return all(word in joined for word in words)


def _matched_modules(package: Package, words: list[str], possible_names: set[str]) -> list[str]:
    if exact := [module for module in package.modules if _fold(module) in possible_names]:
        return exact
    return [module for module in package.modules if any(word in _fold(module) for word in words)]


def _fold(text: str) -> str:
    """One spelling for a package and its module, without the quotes that an error puts around a name."""
    return text.lower().replace("-", "_").replace("'", " ").replace('"', " ")
