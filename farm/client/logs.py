"""Explain a traceback or a build log by the rules that match it."""

import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from farm.client import knowledge
from farm.client.finding import Finding, distinct
from farm.client.patterns import Pattern
from farm.client.rules import LogRule
from farm.client.symbols import Symbol
from farm.errors import BadInput

MAX_LOG_BYTES = 256 * 1024 * 1024
CHUNK_BYTES = 4 * 1024 * 1024
NEAR_BYTES = 16 * 1024
"""How far `near` and `unless` look to either side. One compiler command can take several thousand."""
_MATCHES_PER_CHUNK = 50
_ESCAPES = (b"^[[", b"\\x1b[", b"\\u001b[", b"\\033[", "␛[".encode(), "\ufffd[".encode())
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_COLOUR_WITHOUT_ESCAPE = re.compile(rb"\[\d{1,2}(?:;\d{1,3}){0,8}m")


def explain_file(file: Path) -> list[Finding]:
    try:
        with file.open("rb") as stream:
            _hold_to_limit(os.fstat(stream.fileno()).st_size)
            return explain(stream)
    except OSError as error:
        raise BadInput(
            f"Cannot read {file}: {error.strerror}. Give a log's file, or - to paste one."
        ) from None


def explain_text(text: str) -> list[Finding]:
    return explain(BytesIO(text.encode(errors="replace")))


def explain(stream: BinaryIO) -> list[Finding]:
    """In the order of the log, since the first error is most often the cause of the rest."""
    found: list[Finding] = []
    for chunk in _chunks(stream):
        found = distinct([*found, *chunk.findings()])
    return found


def _hold_to_limit(size: int) -> None:
    if size > MAX_LOG_BYTES:
        raise BadInput(
            f"The log is larger than {MAX_LOG_BYTES >> 20} MiB, the limit. "
            "Give its end: tail -c 100M FILE | wheelfarm doctor --log -"
        )


def _chunks(stream: BinaryIO) -> Iterator["_Chunk"]:
    """They overlap, so that each match is judged once, with all that is near it."""
    text, start, line, size = b"", 0, 1, 0
    while block := stream.read(CHUNK_BYTES) + stream.readline(NEAR_BYTES):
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
        # Logs repeat themselves, so most patterns are ruled out by a search of something far smaller.
        self.vocabulary = b" ".join(set(self.lower.split()))

    def findings(self) -> list[Finding]:
        """Where matches overlap the earlier rule wins, and a package's rules come before the general ones."""
        rules = [(name, rule) for name, package in knowledge.packages().items() for rule in package.log]
        kept: dict[tuple[int, int], Finding] = {}
        for package, rule in [*rules, *((None, rule) for rule in knowledge.general().log)]:
            for (start, end), finding in islice(self._apply(rule, package), _MATCHES_PER_CHUNK):
                if not any(start < other_end and other_start < end for other_start, other_end in kept):
                    kept[start, end] = self._located(finding, start, end)
        return [kept[span] for span in sorted(kept)]

    def _apply(self, rule: LogRule, package: str | None) -> Iterator[tuple[tuple[int, int], Finding]]:
        places = cache(self._places)
        seen = set()
        for found in (
            each for pattern in rule.match for each in pattern.matches(self.lower, self.vocabulary)
        ):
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
                yield found.span(), Finding.of(rule, values.get("package", package), values)

    def _places(self, patterns: tuple[Pattern, ...]) -> list[int]:
        return sorted(
            found.start() for each in patterns for found in each.matches(self.lower, self.vocabulary)
        )

    def _located(self, finding: Finding, start: int, end: int) -> Finding:
        before = self.text[max(0, start - NEAR_BYTES) : start].decode(errors="replace")
        *earlier, opening = re.split(r"\r\n|[\r\n]", before)
        rest = re.split(rb"[\r\n]", self.text[end : end + 200])[0]
        line = opening[-200:] + (self.text[start:end] + rest).decode(errors="replace")
        return replace(
            finding,
            package=finding.package or _culprit(line, earlier[-12:]),
            evidence="".join(filter(str.isprintable, " ".join(line.split())))[:500],
            line=self.first_line + self.text.count(b"\n", 0, start),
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
