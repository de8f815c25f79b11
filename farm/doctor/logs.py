"""Explain a traceback or a build log by the rules that match it."""

import os
import re
import time
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import regex

from farm.doctor import knowledge
from farm.doctor.patterns import Pattern, vocabulary_of
from farm.doctor.problem import Problem, distinct
from farm.doctor.rules import LogRule
from farm.doctor.symbols import Symbol
from farm.errors import BadInput
from farm.inputs import open_input

MAX_LOG_BYTES = 256 * 1024 * 1024
CHUNK_BYTES = 4 * 1024 * 1024
NEAR_BYTES = 16 * 1024
"""How far `near` and `unless` look to either side. One compiler command can take several thousand."""
MAX_SECONDS_PER_CHUNK = 5.0
"""Of processor time. A real log takes a small part of it."""
_MATCHES_PER_CHUNK = 50
_STRAY_BYTES, _STRAY_SHARE = 8, 0.2
"""A log may have this many bytes that are not text, or this share of them."""
_ESCAPES = (b"^[[", b"\\x1b[", b"\\u001b[", b"\\033[", "␛[".encode(), "\ufffd[".encode())
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_COLOUR_WITHOUT_ESCAPE = re.compile(rb"\[\d{1,2}(?:;\d{1,3}){0,8}m")


def explain_file(file: Path) -> list[Problem]:
    with open_input(file) as stream:
        _hold_to_limit(os.fstat(stream.fileno()).st_size)
        return explain(stream)


def explain_text(text: str) -> list[Problem]:
    return explain(BytesIO(text.replace("\0", " ").encode(errors="replace")))


def explain(stream: BinaryIO) -> list[Problem]:
    """In the order of the log, since the first error is most often the cause of the rest."""
    found: list[Problem] = []
    for chunk in _chunks(stream):
        found = distinct([*found, *chunk.findings()])
    return found


def _hold_to_limit(size: int) -> None:
    if size > MAX_LOG_BYTES:
        raise BadInput(
            f"The log is larger than {MAX_LOG_BYTES >> 20} MiB, the limit. "
            "Give its end: tail -c 100M FILE | wheelfarm doctor --log -"
        )


def _require_text(start: bytes) -> None:
    """No rule would match such a file, and "no known cause" would be the wrong answer."""
    text_bytes = len(start.decode(errors="ignore").encode()) - start.count(b"\0")
    # Real logs have stray bytes, as where two compilers wrote at once and cut a character in half.
    if len(start) - text_bytes > max(_STRAY_BYTES, _STRAY_SHARE * len(start)):
        raise BadInput("The log is not UTF-8 text. Unpack it if it is compressed, or save it as UTF-8.")


def _chunks(stream: BinaryIO) -> Iterator["_Chunk"]:
    """They overlap, so that each match is judged once, with all that is near it."""
    text, start, line, size = b"", 0, 1, 0
    while block := stream.read(CHUNK_BYTES) + stream.readline(NEAR_BYTES):
        if not size:
            _require_text(block)
        _hold_to_limit(size := size + len(block))
        text += _without_colour(block)
        if len(text) > 2 * NEAR_BYTES:
            yield _Chunk(text, range(start, len(text) - NEAR_BYTES), line)
            line += text.count(b"\n", 0, -2 * NEAR_BYTES)
            text, start = text[-2 * NEAR_BYTES :], NEAR_BYTES
    yield _Chunk(text, range(start, len(text)), line)


def _without_colour(block: bytes) -> bytes:
    for spelling in _ESCAPES:
        block = block.replace(spelling, b"\x1b[")
    return _COLOUR_WITHOUT_ESCAPE.sub(b"", _COLOUR.sub(b"", block)).replace("\xa0".encode(), b" ")


class _Chunk:
    def __init__(self, text: bytes, judged: range, first_line: int) -> None:
        self.text, self.lower, self.judged, self.first_line = text, text.lower(), judged, first_line
        self.vocabulary = vocabulary_of(self.lower)
        self._deadline = time.process_time() + MAX_SECONDS_PER_CHUNK

    def findings(self) -> list[Problem]:
        """Where matches overlap the earlier rule wins, and a package's rules come before the general ones."""
        rules = [(name, rule) for name, package in knowledge.packages().items() for rule in package.log]
        kept: dict[tuple[int, int], Problem] = {}
        for package, rule in [*rules, *((None, rule) for rule in knowledge.general().log)]:
            for (start, end), finding in islice(self._apply(rule, package), _MATCHES_PER_CHUNK):
                if not any(start < other_end and other_start < end for other_start, other_end in kept):
                    kept[start, end] = finding
        located, line, counted = [], self.first_line, 0
        for start, end in sorted(kept):
            line += self.text.count(b"\n", counted, start)
            counted = start
            located.append(self._located(kept[start, end], start, end, line))
        return located

    def _matches(self, patterns: tuple[Pattern, ...]) -> Iterator["regex.Match[bytes]"]:
        for pattern in patterns:
            try:
                yield from pattern.matches(self.lower, self.vocabulary, self._deadline)
            except TimeoutError:
                raise BadInput(
                    f"Searching the log from line {self.first_line} took longer than the limit of "
                    f"{MAX_SECONDS_PER_CHUNK:.0f} seconds, and stopped at the pattern {str(pattern)!r}. "
                    "Give only the lines around the error."
                ) from None

    def _apply(self, rule: LogRule, package: str | None) -> Iterator[tuple[tuple[int, int], Problem]]:
        places = cache(self._places)
        seen = set()
        for found in self._matches(rule.match):
            if found[0] in seen or (at := found.start()) not in self.judged:
                continue
            if (rule.near and not _close(places(rule.near), at)) or _close(places(rule.unless), at):
                continue
            seen.add(found[0])
            values = {
                name: self.text[slice(*found.span(name))].decode(errors="replace")
                for name in found.groupdict()
            }
            if _interpret(values, package):
                yield found.span(), Problem.of(rule, values.get("package", package), values)

    def _places(self, patterns: tuple[Pattern, ...]) -> list[int]:
        return sorted(found.start() for found in self._matches(patterns))

    def _located(self, finding: Problem, start: int, end: int, line_number: int) -> Problem:
        before = self.text[max(0, start - NEAR_BYTES) : start].decode(errors="replace")
        *earlier, opening = re.split(r"\r\n|[\r\n]", before)
        rest = re.split(rb"[\r\n]", self.text[end : end + 200])[0]
        line = opening[-200:] + (self.text[start:end] + rest).decode(errors="replace")
        return replace(
            finding,
            package=finding.package or _culprit(line, earlier[-12:]),
            evidence="".join(filter(str.isprintable, " ".join(line.split())))[:500],
            line=line_number,
        )


def _close(places: list[int], at: int) -> bool:
    return bisect_left(places, at - NEAR_BYTES) < bisect_left(places, at + NEAR_BYTES)


def _interpret(values: dict[str, str], package: str | None) -> bool:
    """Add what a captured module or symbol tells. One that we do not know is no match."""
    if "module" in values:
        known = (
            name
            for module, name in knowledge.providers().items()
            if module.lower() == values["module"].lower()
        )
        values["package"] = next(known, "")
        return bool(values["package"]) and package in (None, values["package"])
    if "symbol" in values:
        if not (symbol := Symbol.read(values["symbol"])):
            return False
        values["reading"] = symbol.explain(
            knowledge.general().constant_symbols, knowledge.general().symbol_ages
        )
    return True


def _culprit(line: str, earlier: list[str]) -> str | None:
    """The package that the line names or, unless it names another's file, that the lines before it do."""
    signs, mention = _signs()
    for text in [line] if re.search(r"\.cpython-|\.abi3\.|-packages/", line) else [line, *reversed(earlier)]:
        if named := mention.findall(text.lower().replace("-", "_")):
            return signs[named[-1]]
    return None


@cache
def _signs() -> tuple[dict[str, str], re.Pattern[str]]:
    signs = {
        sign.lower().replace("-", "_"): name
        for name, rules in knowledge.packages().items()
        for sign in (name, *rules.signs, *rules.modules)
    }
    choices = "|".join(map(re.escape, sorted(signs, key=len, reverse=True)))
    return signs, re.compile(rf"(?<![a-z])({choices})(?![a-z])")
