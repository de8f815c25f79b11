"""The patterns of log rules: an error's own words, with gaps. docs/doctor.md describes them.

They are not regular expressions, so that each is bounded, starts with text that can be searched for
quickly, and forgives what pasting does to case, spacing and quotes.
"""

import re
from collections.abc import Iterator
from functools import cached_property

_PIECES = re.compile(r"""(\{\w+(?::[^{}]+)?\}|\.\.\.|\s+|['"`]|\$$)""")
_QUOTE = r"""(?:\\?['"`]|\xe2\x80[\x98\x99\x9c\x9d])?"""
_WORD_END = r"(?!\w|\.\w)"
_KINDS = {
    "": r"\w(?:[\w.+-]{0,2000}\w)?",
    "number": r"\d{1,6}(?:\.\d{1,6}){0,3}",
    "symbol": r"\w[\w:~]{0,2000}(?:\([^()\n]{0,1000}\))?",
}


class Pattern:
    def __init__(self, text: str) -> None:
        self._pieces = [piece for piece in _PIECES.split(text.strip().lower()) if piece]
        if not self._pieces or _PIECES.fullmatch(self._pieces[0]):
            raise ValueError(f"{text!r} must start with a word of the error.")
        words = [piece for piece in self._pieces if not _PIECES.fullmatch(piece)]
        if any(brace in word for word in words for brace in "{}"):
            raise ValueError(f"{text!r} has a brace that is not part of {{name}} or {{name:one|other}}.")
        self.words = sorted((word.encode() for word in words), key=len, reverse=True)
        named = [piece[1:-1].partition(":")[0] for piece in self._pieces if piece.startswith("{")]
        self.names = [name for name in named if name != "_"]
        if len(set(self.names)) != len(self.names) or not all(map(str.isidentifier, self.names)):
            raise ValueError(f"{text!r} needs a different name, of letters, for each gap.")

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        first, *rest = map(_translate, self._pieces)
        # Looking back after the first word, and not before it, leaves re its fast search for a prefix.
        start = rf"(?<![a-z]{first})" if self._pieces[0][0].isalpha() else ""
        last = self._pieces[-1][-1]
        end = _WORD_END if last in "'\"`" else r"(?!\w)" if last.isalnum() else ""
        return re.compile("".join([first, start, *rest, end]).encode())

    def matches(self, text: bytes, vocabulary: bytes) -> Iterator[re.Match[bytes]]:
        """`text` is in lower case, and `vocabulary` holds each of its words."""
        return self._regex.finditer(text) if all(word in vocabulary for word in self.words) else iter(())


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
