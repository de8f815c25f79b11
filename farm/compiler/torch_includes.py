"""The headers of torch that a C++ file is certain to include, before it defines any macro.

Including those ahead of the file changes only the order of declarations, and lets files share one
precompiled header.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from farm.system import boundary

# A header that goes first is included twice. Some of torch's `.cuh` files have no guard against that.
_OF_TORCH = re.compile(r"(ATen|c10|torch)/[\w/]+\.(h|hpp)")
# Each takes ten seconds or more to parse. A file with none of these has too little to gain.
_LARGE_HEADERS = {
    *("torch/extension.h", "torch/python.h", "torch/torch.h", "torch/script.h", "torch/types.h"),
    *("ATen/ATen.h", "ATen/Functions.h"),
}
_MAX_FILE_BYTES = 4 * 1024**2
_MAX_FILES = 100
# A text is matched too, so that `//` or `/*` within it starts no comment.
_COMMENT_OR_TEXT = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|(?P<text>"[^"\n]*")', re.DOTALL)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*?)\s*?$", re.MULTILINE)
_NESTING = {"if": 1, "ifdef": 1, "ifndef": 1, "elif": 0, "else": 0, "endif": -1}
_INCLUDED = re.compile(r'"(?P<quoted>[^"]+)"|<(?P<angled>[^>]+)>')


class _Stop(Exception):
    """From here on, what is included may depend on a condition or on a macro of the source's."""


def torch_includes(file: Path, include_folders: list[Path], source: Path) -> tuple[str, ...]:
    """In a fixed order. Only the headers within `source` are followed."""
    found: set[str] = set()
    read: set[Path] = set()

    def follow(path: Path) -> None:
        read.add(path)
        if len(read) > _MAX_FILES:
            raise _Stop
        for name, is_quoted, is_conditional in _includes_of(path, source):
            folders = [path.parent, *include_folders] if is_quoted else include_folders
            own = _in_the_source(name, folders, source)
            if own and own not in read:
                if is_conditional:
                    raise _Stop
                follow(own)
            elif not own and not is_conditional and _OF_TORCH.fullmatch(name):
                found.add(name)

    # What was found until it stops still holds.
    with suppress(_Stop, OSError, ValueError, boundary.UnsafeFile):
        follow(boundary.real_path(file))
    return tuple(sorted(found)) if found & _LARGE_HEADERS else ()


def _in_the_source(name: str, folders: list[Path], source: Path) -> Path | None:
    for folder in folders:
        path = boundary.real_path(folder / name)
        if path.is_relative_to(source) and path.is_file():
            return path
    return None


def _includes_of(path: Path, source: Path) -> Iterator[tuple[str, bool, bool]]:
    """Each header's name, whether it stands in quotes, and whether it stands within a condition."""
    text = boundary.read_file(path, source, _MAX_FILE_BYTES).decode("utf-8-sig", errors="replace")
    code = _COMMENT_OR_TEXT.sub(lambda found: found["text"] or " ", text)
    open_conditions = 0
    for directive, argument in _without_guard(_DIRECTIVE.findall(code)):
        # A condition that holds no other directive does no harm, as the one around `extern "C" {`.
        if directive in _NESTING:
            open_conditions += _NESTING[directive]
            continue
        if (directive, argument) == ("pragma", "once"):
            continue
        included = _INCLUDED.fullmatch(argument)
        if directive != "include" or not included:
            raise _Stop
        yield included["quoted"] or included["angled"], bool(included["quoted"]), open_conditions > 0


def _without_guard(directives: list[tuple[str, str]]) -> list[tuple[str, str]]:
    match directives:
        case [("ifndef", tested), ("define", defined), *inside, ("endif", _)] if tested == defined:
            # With an `#else`, or if it ends earlier, it is an ordinary condition.
            depths = accumulate((_NESTING.get(directive, 0) for directive, _ in inside), initial=0)
            outermost = {
                directive for (directive, _), depth in zip(inside, depths, strict=False) if not depth
            }
            if outermost.isdisjoint({"elif", "else", "endif"}):
                return inside
    return directives
