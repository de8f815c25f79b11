"""What upstream's wheel will require, where its files tell that without the script being run."""

import ast
from pathlib import Path

from packaging.metadata import parse_email

from farm.errors import BadInput
from farm.inputs import read_toml
from farm.system import boundary

_MAX_BYTES = 4 * 1024**2


def in_metadata(metadata: bytes) -> list[str]:
    fields, _ = parse_email(metadata)
    return fields.get("requires_dist", [])


def written_out(project: Path) -> list[str] | None:
    """The requirements, if they stand in the source as a plain list. None if code makes them.

    No link may lead out of the source.
    """
    pyproject = project / "pyproject.toml"
    try:
        settings = read_toml(pyproject, _MAX_BYTES, "pyproject.toml") if pyproject.is_file() else {}
    except BadInput:  # the backend will say what is wrong with it
        return None
    if isinstance(table := settings.get("project"), dict):
        is_dynamic = "dependencies" in str(table.get("dynamic"))
        return None if is_dynamic else _as_lines(table.get("dependencies", []))
    if b"install_requires" in read_if_present(project / "setup.cfg"):
        return None
    return _in_setup_call(read_if_present(project / "setup.py"))


def last_published(project: Path) -> list[str]:
    """Those in an sdist's own metadata. It was made on upstream's machine, and old tools left them out."""
    return in_metadata(read_if_present(project / "PKG-INFO"))


def read_if_present(file: Path) -> bytes:
    return boundary.read_file(file, boundary.real_path(file).parent, _MAX_BYTES) if file.is_file() else b""


def parse_script(script: bytes) -> ast.Module:
    """An empty module if this Python cannot parse it."""
    try:
        return ast.parse(script)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _in_setup_call(script: bytes) -> list[str] | None:
    calls = [
        node for node in ast.walk(parse_script(script)) if isinstance(node, ast.Call) and _is_setup(node)
    ]
    if len(calls) != 1:
        return None
    arguments = {keyword.arg: keyword.value for keyword in calls[0].keywords}
    if None in arguments:  # `**options` may hold anything
        return None
    if "install_requires" not in arguments:
        return []
    try:
        return _as_lines(ast.literal_eval(arguments["install_requires"]))
    except (ValueError, TypeError, RecursionError):
        return None


def _is_setup(call: ast.Call) -> bool:
    function = call.func
    return getattr(function, "id", getattr(function, "attr", None)) == "setup"


def _as_lines(value: object) -> list[str] | None:
    if not isinstance(value, list | tuple):
        return None
    # setuptools also takes comments, empty lines and several lines in one text.
    is_plain = all(isinstance(line, str) and line.strip() and not {"#", "\n"} & set(line) for line in value)
    return list(value) if is_plain else None
