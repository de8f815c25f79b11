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
from typing import BinaryIO, NamedTuple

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
"""For each rule. Only the first for each package is reported, and a log may hold millions."""
_STRAY_BYTES = 8
_STRAY_SHARE = 0.2
"""A log may have `_STRAY_BYTES` bytes that are not text, or this share of them."""
_CONTEXT_LENGTH = 200
"""How much of the line is quoted on either side of a match."""
_MAX_EVIDENCE_LENGTH = 500
_LINES_BEFORE = 12
"""How far up a traceback the name of the package that failed is looked for."""

# How the start of a colour code comes out of terminals, JSON and pasting.
_ESCAPES = (b"^[[", b"\\x1b[", b"\\u001b[", b"\\033[", "␛[".encode(), "\ufffd[".encode())
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_COLOUR_WITHOUT_ESCAPE = re.compile(rb"\[\d{1,2}(?:;\d{1,3}){0,8}m")
_INSTALLED_FILE = re.compile(r"\.cpython-|\.abi3\.|-packages/")


class _Span(NamedTuple):
    start: int
    end: int

    def overlaps(self, other: "_Span") -> bool:
        return self.start < other.end and other.start < self.end


def explain_file(file: Path) -> list[Problem]:
    with open_input(file) as stream:
        # A file's size is known at once. That of a pipe is counted while it is read.
        _require_within_limit(os.fstat(stream.fileno()).st_size)
        return explain(stream)


def explain_text(text: str) -> list[Problem]:
    # It is text for certain, so zeros must not get it refused as a binary file.
    return explain(BytesIO(text.replace("\0", " ").encode(errors="replace")))


def explain(stream: BinaryIO) -> list[Problem]:
    """In the order of the log, since the first error is most often the cause of the rest."""
    problems: list[Problem] = []
    for chunk in _chunks(stream):
        problems = distinct([*problems, *chunk.problems()])
    return problems


def _require_within_limit(size: int) -> None:
    if size > MAX_LOG_BYTES:
        raise BadInput(
            f"The log is larger than {MAX_LOG_BYTES >> 20} MiB, the limit. "
            "Give its end: tail -c 100M FILE | wheelfarm doctor --log -"
        )


def _require_text(first_block: bytes) -> None:
    """No rule would match a file that is not text, and "no known cause" would be the wrong answer."""
    valid_bytes = len(first_block.decode(errors="ignore").encode())
    stray_bytes = len(first_block) - valid_bytes + first_block.count(b"\0")
    # Real logs have stray bytes, as where two compilers wrote at once and cut a character in half.
    if stray_bytes > max(_STRAY_BYTES, _STRAY_SHARE * len(first_block)):
        raise BadInput("The log is not UTF-8 text. Unpack it if it is compressed, or save it as UTF-8.")


def _chunks(stream: BinaryIO) -> Iterator["_Chunk"]:
    """The log in pieces, so that a large one takes little memory.

    They overlap by twice `NEAR_BYTES`, so that each match is judged once, with all that is near it.
    """
    overlap = 2 * NEAR_BYTES
    text = b""
    own_start = 0
    first_line = 1
    bytes_read = 0
    # Reading on to the end of the line keeps a colour code from being cut in two.
    while block := stream.read(CHUNK_BYTES) + stream.readline(NEAR_BYTES):
        if not bytes_read:
            _require_text(block)
        bytes_read += len(block)
        _require_within_limit(bytes_read)
        text += _plain_text(block)
        if len(text) > overlap:
            yield _Chunk(text, range(own_start, len(text) - NEAR_BYTES), first_line)
            first_line += text.count(b"\n", 0, -overlap)
            text = text[-overlap:]
            own_start = NEAR_BYTES
    yield _Chunk(text, range(own_start, len(text)), first_line)


def _plain_text(block: bytes) -> bytes:
    """Without colour codes, and without the non-breaking spaces of a log copied from a web page."""
    for spelling in _ESCAPES:
        block = block.replace(spelling, b"\x1b[")
    block = _COLOUR.sub(b"", block)
    block = _COLOUR_WITHOUT_ESCAPE.sub(b"", block)
    return block.replace("\xa0".encode(), b" ")


def _log_rules() -> Iterator[tuple[str | None, LogRule]]:
    """Each rule with its package. The packages' rules come first, since they say more than general ones."""
    for package, rules in knowledge.packages().items():
        for rule in rules.log:
            yield package, rule
    for rule in knowledge.general().log:
        yield None, rule


class _Chunk:
    def __init__(self, text: bytes, own_range: range, first_line: int) -> None:
        """A match that starts outside `own_range` is left to the chunk before or after."""
        self._text = text
        self._own_range = own_range
        self._first_line = first_line
        self._lower_case = text.lower()
        self._vocabulary = vocabulary_of(self._lower_case)
        self._deadline = time.process_time() + MAX_SECONDS_PER_CHUNK

    def problems(self) -> list[Problem]:
        """Where matches overlap, the earlier rule wins."""
        by_span: dict[_Span, Problem] = {}
        for package, rule in _log_rules():
            for span, problem in islice(self._apply(rule, package), _MATCHES_PER_CHUNK):
                if not any(map(span.overlaps, by_span)):
                    by_span[span] = problem
        problems = []
        line_number = self._first_line
        counted_to = 0
        for span in sorted(by_span):
            line_number += self._text.count(b"\n", counted_to, span.start)
            counted_to = span.start
            problems.append(self._with_evidence(by_span[span], span, line_number))
        return problems

    def _matches(self, patterns: tuple[Pattern, ...]) -> Iterator["regex.Match[bytes]"]:
        for pattern in patterns:
            try:
                yield from pattern.matches(self._lower_case, self._vocabulary, self._deadline)
            except TimeoutError:
                raise BadInput(
                    f"Searching the log from line {self._first_line} took longer than the limit of "
                    f"{MAX_SECONDS_PER_CHUNK:.0f} seconds, and stopped at the pattern {str(pattern)!r}. "
                    "Give only the lines around the error."
                ) from None

    def _apply(self, rule: LogRule, package: str | None) -> Iterator[tuple[_Span, Problem]]:
        # `near` and `unless` are searched for once at most, and only if the rule has a match.
        positions_of = cache(self._positions_of)
        seen = set()
        for match in self._matches(rule.match):
            start = match.start()
            if match[0] in seen or start not in self._own_range:
                continue
            if rule.near and not _any_is_near(positions_of(rule.near), start):
                continue
            if _any_is_near(positions_of(rule.unless), start):
                continue
            seen.add(match[0])
            values = _with_derived_values(self._captured(match), package)
            if values is not None:
                yield _Span(*match.span()), Problem.of(rule, values.get("package", package), values)

    def _positions_of(self, patterns: tuple[Pattern, ...]) -> list[int]:
        return sorted(match.start() for match in self._matches(patterns))

    def _captured(self, match: "regex.Match[bytes]") -> dict[str, str]:
        """From the original text, since the match is in lower case and a symbol's case matters."""
        values = {}
        for name in match.groupdict():
            start, end = match.span(name)
            values[name] = self._text[start:end].decode(errors="replace")
        return values

    def _with_evidence(self, problem: Problem, span: _Span, line_number: int) -> Problem:
        before = self._text[max(0, span.start - NEAR_BYTES) : span.start].decode(errors="replace")
        *earlier_lines, line_start = re.split(r"\r\n|[\r\n]", before)
        after = self._text[span.end : span.end + _CONTEXT_LENGTH]
        line_end = re.split(rb"[\r\n]", after)[0]
        from_match = self._text[span.start : span.end] + line_end
        line = line_start[-_CONTEXT_LENGTH:] + from_match.decode(errors="replace")
        # The line is printed, so its control characters must not reach the user's terminal.
        single_spaced = " ".join(line.split())
        printable = "".join(filter(str.isprintable, single_spaced))
        return replace(
            problem,
            package=problem.package or _package_at_fault(line, earlier_lines[-_LINES_BEFORE:]),
            evidence=printable[:_MAX_EVIDENCE_LENGTH],
            line=line_number,
        )


def _any_is_near(sorted_positions: list[int], position: int) -> bool:
    first = bisect_left(sorted_positions, position - NEAR_BYTES)
    past_last = bisect_left(sorted_positions, position + NEAR_BYTES)
    return first < past_last


def _with_derived_values(values: dict[str, str], rule_package: str | None) -> dict[str, str] | None:
    """Add what a captured module or symbol tells. None for one that we do not know, which is no match."""
    if "module" in values:
        package = _package_of_module(values["module"])
        # A package's rule speaks only for its own modules.
        if not package or rule_package not in (None, package):
            return None
        return values | {"package": package}
    if "symbol" in values:
        symbol = Symbol.read(values["symbol"])
        if not symbol:
            return None
        rules = knowledge.general()
        return values | {"reading": symbol.explain(rules.constant_symbols, rules.symbol_ages)}
    return values


def _package_of_module(written: str) -> str | None:
    for module, package in knowledge.providers().items():
        if module.lower() == written.lower():
            return package
    return None


def _package_at_fault(line: str, earlier_lines: list[str]) -> str | None:
    """The catalogue's package that is named last, in the line or else in those before it."""
    lines = [line]
    # A line that names an installed file says whose fault it is, also if we do not know that package.
    if not _INSTALLED_FILE.search(line):
        lines += reversed(earlier_lines)
    for text in lines:
        if signs := _any_sign().findall(_normalized(text)):
            return _package_by_sign()[signs[-1]]
    return None


def _normalized(text: str) -> str:
    return text.lower().replace("-", "_")


@cache
def _package_by_sign() -> dict[str, str]:
    """A sign is a word that marks a line as a package's: its name, a module, or one of its `signs`."""
    packages = {}
    for name, rules in knowledge.packages().items():
        for sign in (name, *rules.signs, *rules.modules):
            packages[_normalized(sign)] = name
    return packages


@cache
def _any_sign() -> re.Pattern[str]:
    # The longest come first, since one sign may be the start of another.
    signs = sorted(_package_by_sign(), key=len, reverse=True)
    choices = "|".join(map(re.escape, signs))
    return re.compile(rf"(?<![a-z])({choices})(?![a-z])")
