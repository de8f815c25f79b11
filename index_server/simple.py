"""The simple repository API: PEP 503, 592, 658, 691, 700 and 714.

Every link is relative, so the pages work under any prefix and as static files.
"""

from typing import Any

from farm.combos.channel import Channel
from index_server.contents import IndexContents, ListedWheel, Package, Unknown
from index_server.documents import HTML, TEMPLATES, Document, qualities

JSON_V1 = "application/vnd.pypi.simple.v1+json"
HTML_V1 = "application/vnd.pypi.simple.v1+html"
_META = {"api-version": "1.1"}
# Among equally weighted types that the client names, the first wins.
_OFFERS = {
    JSON_V1: JSON_V1,
    "application/vnd.pypi.simple.latest+json": JSON_V1,
    HTML_V1: HTML_V1,
    "application/vnd.pypi.simple.latest+html": HTML_V1,
    "text/html": HTML,
}


def negotiate(accept: str) -> str | None:
    """The content type to send. A client that takes anything gets plain HTML, which all can read."""
    weights = qualities(accept.strip() or "*/*")
    ranked = [(weights[offer], 2, sent) for offer, sent in _OFFERS.items() if offer in weights]
    for offer in ("text/html", JSON_V1, HTML_V1):
        if offer not in weights:
            wildcard = weights.get(offer.partition("/")[0] + "/*", weights.get("*/*", 0))
            ranked.append((wildcard, 1, _OFFERS[offer]))
    weight, _, best = max(ranked, key=lambda each: each[:2])
    return best if weight > 0 else None


def root_page(library: IndexContents, channel: Channel | None, content_type: str) -> Document:
    page = {"meta": _META, "projects": [{"name": package.name} for package in library.listed(channel)]}
    return _render("simple/root.html", page, content_type)


def project_page(package: Package, channel: Channel | None, content_type: str) -> Document:
    # An empty page would stop uv from trying its other indexes.
    if not (wheels := package.listed(channel)):
        raise Unknown(f"This index has no wheel of {package.name}" + (f" for {channel}." if channel else "."))
    page = {
        "meta": _META,
        "name": package.name,
        "versions": [str(version) for version in sorted({wheel.version for wheel in wheels})],
        "files": [_file(wheel, channel) for wheel in wheels],
    }
    return _render("simple/project.html", page, content_type)


def _render(template: str, page: dict[str, Any], content_type: str) -> Document:
    if content_type == JSON_V1:
        return Document.json(page, JSON_V1)
    return Document(TEMPLATES.get_template(template).render(page), content_type)


def _file(wheel: ListedWheel, channel: Channel | None) -> dict[str, Any]:
    entry = wheel.entry
    return {
        "filename": entry.filename,
        "url": f"{'../' * (3 if channel else 2)}files/{wheel.path}",
        "hashes": {"sha256": entry.sha256},
        **({"requires-python": entry.requires_python} if entry.requires_python else {}),
        # Never under its older name, dist-info-metadata: that breaks pip 22.3 to 23.1.
        "core-metadata": {"sha256": entry.metadata_sha256},
        "size": entry.size,
        "upload-time": entry.published,
        "yanked": entry.yanked or (channel is None and _held_back(wheel)),
    }


def _held_back(wheel: ListedWheel) -> str | bool:
    """A variant's longer version would outrank the whole wheel. Marked as yanked, only its pin gets it."""
    if not (tag := wheel.tag) or not tag.variant:
        return False
    return f"Not withdrawn: this is the {tag.variant} variant, which is offered only to an exact pin."
