"""Which licence a source is under, and which file says so."""

from fnmatch import fnmatch
from pathlib import Path

from packaging.metadata import RawMetadata

from farm.deep_check.declared import read_if_present
from farm.gate.finish import LICENCE_NAMES
from farm.system import boundary

# The first whose phrases are all in the text. A licence is listed before those whose text it contains.
_PHRASES = {
    "Apache-2.0": ("apache license", "version 2.0"),
    "MIT": ("permission is hereby granted, free of charge",),
    "BSD-3-Clause": ("redistribution and use in source and binary forms", "neither the name"),
    "BSD-2-Clause": ("redistribution and use in source and binary forms",),
    "MPL-2.0": ("mozilla public license version 2.0",),
}
_LONGEST_NAME = 80


def name_of(tree: Path, metadata: RawMetadata) -> str | None:
    """The file counts before free text and classifiers, which are often copied from elsewhere."""
    if expression := metadata.get("license_expression"):
        return expression
    for file in at_the_top(tree)[:1]:
        if name := _recognised(read_if_present(file).decode(errors="replace")):
            return name
    stated = metadata.get("license", "").strip()
    if stated and stated != "UNKNOWN" and len(stated) <= _LONGEST_NAME:
        return stated
    classified = [line for line in metadata.get("classifiers", []) if line.startswith("License ::")]
    return _recognised(stated) or (classified[0].rpartition(":: ")[2] if classified else None)


def at_the_top(tree: Path) -> list[Path]:
    """Those that the gate finds by itself. The plainest name comes first."""
    files = {file for pattern in LICENCE_NAMES for file in tree.glob(pattern) if file.is_file()}
    return sorted(files, key=lambda file: (len(file.name), file.name))


def further_down(tree: Path) -> list[str]:
    """Those that a recipe has to name: in a folder of licences, or one level down."""
    found = []
    for member in boundary.walk(tree, lambda name: len(name.parts) <= 2):
        is_named_so = any(fnmatch(part, pattern) for part in member.name.parts for pattern in LICENCE_NAMES)
        if is_named_so and member.path.is_file():
            found.append(str(member.name))
    return found


def _recognised(text: str) -> str | None:
    """The licence that begins first, since a file may go on with those of borrowed code."""
    text = " ".join(text.lower().split())
    found = [name for name, phrases in _PHRASES.items() if all(phrase in text for phrase in phrases)]
    return min(found, key=lambda name: text.index(_PHRASES[name][0]), default=None)
