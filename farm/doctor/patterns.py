"""The patterns of log rules: an error's own words, with gaps. docs/doctor.md describes them.

They are not regular expressions, so that each is bounded, starts with text that can be searched for
quickly, and forgives what pasting does to case, spacing and quotes.
"""

import re
import time
from collections.abc import Iterator
from functools import cached_property

import regex

_PIECES = re.compile(r"""(\{\w+(?::[^{}]+)?\}|\.\.\.|\s+|['"`]|\$$)""")
_QUOTE = r"""(?:\\?['"`]|\xe2\x80[\x98\x99\x9c\x9d])?"""
_WORD_END = r"(?!\w|\.\w)"
_KINDS = {
    # A word can end only at a separator, so a failed match need not give it back letter by letter.
    "": r"\w{1,2000}+(?:[.+-]{1,20}+\w{1,2000}+){0,50}",
    "number": r"\d{1,6}(?:\.\d{1,6}){0,3}",
    "symbol": r"\w[\w:~]{0,2000}(?:\([^()\n]{0,1000}\))?",
}
MAX_PATTERN_LENGTH = 1000
_LONGEST_GAP_BYTES = {"": 2002, "number": 27, "symbol": 3003}
"""The most of each of `_KINDS` that is sure to be matched whole."""
_STEP_BYTES = 4 * 1024
_SLICE_BYTES, _PREFIX_BYTES = 1024, 32


def vocabulary_of(text: bytes) -> bytes:
    """Logs repeat themselves, so most patterns are ruled out by a search of something far smaller."""
    words = set(text.split())
    # A very long word, such as a row of dots, repeats itself too. Its slices overlap by a prefix.
    for long in [word for word in words if len(word) > _SLICE_BYTES]:
        words.remove(long)
        words.update(long[at : at + _SLICE_BYTES + _PREFIX_BYTES] for at in range(0, len(long), _SLICE_BYTES))
    return b" ".join(words)


class Pattern:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_PATTERN_LENGTH:
            raise ValueError(f"a pattern may have {MAX_PATTERN_LENGTH} characters.")
        self._pieces = [piece for piece in _PIECES.split(text.strip().lower()) if piece]
        if not self._pieces or _PIECES.fullmatch(self._pieces[0]):
            raise ValueError(f"{text!r} must start with a word of the error.")
        words = [piece for piece in self._pieces if not _PIECES.fullmatch(piece)]
        if any(brace in word for word in words for brace in "{}"):
            raise ValueError(f"{text!r} has a brace that is not part of {{name}} or {{name:one|other}}.")
        self.words = sorted((word.encode() for word in words), key=len, reverse=True)
        kinds = [piece[1:-1].partition(":")[2] for piece in self._pieces if piece.startswith("{")]
        choices = [kind.encode().split(b"|") for kind in kinds if kind not in _KINDS]
        self._needs = [*([word] for word in self.words[1:]), *choices]
        """A match holds the longest word, and one of each of these."""
        named = [piece[1:-1].partition(":")[0] for piece in self._pieces if piece.startswith("{")]
        self.names = [name for name in named if name != "_"]
        if len(set(self.names)) != len(self.names) or not all(map(str.isidentifier, self.names)):
            raise ValueError(f"{text!r} needs a different name, of letters, for each gap.")

    def __str__(self) -> str:
        return "".join(self._pieces)

    @cached_property
    def _regex(self) -> "regex.Pattern[bytes]":
        first = _translate(self._pieces[0])
        # Looking back after the first word, and not before it, keeps the fast search for a prefix.
        start = rf"(?<![a-z]{first})" if self._pieces[0][0].isalpha() else ""
        last = self._pieces[-1][-1]
        end = _WORD_END if last in "'\"`" else r"(?!\w)" if last.isalnum() else ""
        # Each `...` ends at the first place where the text up to the next `...` fits, and is not tried
        # again. Otherwise the work would multiply by 300 with each of them.
        rest = [(")(?>" if piece == "..." else "") + _translate(piece) for piece in self._pieces[1:]]
        return regex.compile("".join([first, start, "(?:", *rest, end, ")"]).encode())

    @cached_property
    def _reach(self) -> int:
        """More bytes than a match, and its look at what follows, can span."""
        return sum(map(_longest, self._pieces)) + 8

    def matches(
        self, text: bytes, vocabulary: bytes, deadline: float | None = None
    ) -> Iterator["regex.Match[bytes]"]:
        """`text` is in lower case, and `vocabulary` is `vocabulary_of` it.

        Raises `TimeoutError` once `time.process_time()` has passed the deadline.
        """
        if not all(word[:_PREFIX_BYTES] in vocabulary for word in self.words):
            return
        position = 0
        while (place := text.find(self.words[0], position)) >= 0:
            # A match holds all of its words, so a long line that repeats only some is passed over.
            position = max(position, place - self._reach)
            step_end = place + _STEP_BYTES
            end = step_end + self._reach
            if all(any(text.find(word, position, end) >= 0 for word in need) for need in self._needs):
                seconds = None if deadline is None else max(deadline - time.process_time(), 1e-6)
                for found in self._regex.finditer(text, position, end, timeout=seconds):
                    if found.start() >= step_end:
                        break
                    position = found.end()
                    yield found
            position = max(position, step_end)


def _longest(piece: str) -> int:
    if piece.startswith("{"):
        return _LONGEST_GAP_BYTES.get(piece[1:-1].partition(":")[2], len(piece.encode()))
    # No `...`, space, quote or `$` matches more than 300 bytes.
    return 300 if _PIECES.fullmatch(piece) else len(piece.encode())


def _translate(piece: str) -> str:
    if piece.startswith("{"):
        name, _, kind = piece[1:-1].partition(":")
        choices = _KINDS.get(kind) or "|".join(map(re.escape, kind.split("|")))
        group = "?:" if name == "_" else f"?P<{name}>"
        return f"({group}{choices}){'' if kind else _WORD_END}"
    if piece.isspace():
        return r"\s{1,200}"
    fixed = {"...": r"[^\n]{0,300}?", "$": r"[ \t]{0,200}(?![^\r\n])", **dict.fromkeys("'\"`", _QUOTE)}
    return fixed.get(piece) or re.escape(piece)
