"""What a mangled C++ name tells about the build that asks for it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farm.combos.fit import abi_name

_TORCH = re.compile(r"_Z(?:T[ISV]|GV|Z)?N?K?(?:3c10|2at|5torch|6caffe2|4c10d)|_Z\d+THP|THP[A-Z]|aoti_torch_")
_DEMANGLED = re.compile(r"(?:c10|at|torch|caffe2|c10d)::[\w:~]+")
# Substitutions, literals and constructors hold digits that are not the length of a name.
_TOKEN = re.compile(r"S[0-9A-Z]*_|T\d*_|L[a-z]n?\d+E|[CD][0-5]|S[a-z]|(\d{1,4})|.")


@dataclass(frozen=True)
class Symbol:
    """One of torch's."""

    text: str
    name: str
    """As written in C++, without arguments."""
    cxx11_abi: bool | None
    """Told only by a symbol that mentions std::string."""

    @classmethod
    def read(cls, text: str) -> "Symbol | None":
        if written := _DEMANGLED.match(text):
            return cls(
                text, written[0], True if "__cxx11" in text else False if "std::string" in text else None
            )
        if not _TORCH.match(text):
            return None
        if not text.startswith("_Z"):
            return cls(text, text, None)
        name, tokens = _parse(text)
        return cls(text, name, True if "cxx11" in text else False if "Ss" in tokens else None)

    def age(self, ages: Mapping[str, str]) -> str | None:
        """Which torch has it, if it has a mark of one."""
        return next((torch for mark, torch in ages.items() if re.search(mark, self.text)), None)

    def explain(self, constant: Sequence[str], ages: Mapping[str, str]) -> str:
        """The cause when it is undefined, with nothing known of the installed torch."""
        if self.cxx11_abi is not None and any(re.search(mark, self.text) for mark in constant):
            return (
                f"The extension was built for {abi_name(self.cxx11_abi)}, and the installed torch uses "
                f"{abi_name(not self.cxx11_abi)}: {self.name} differs in nothing else."
            )
        if age := self.age(ages):
            return f"The extension was built for {age}, and the installed torch has no such {self.name}."
        cause = f"The extension was built for another torch: the installed one has no such {self.name}."
        if self.cxx11_abi is None:
            return cause
        return f"{cause} It has {abi_name(self.cxx11_abi)}, so the C++ ABI or the version differs."


def _parse(text: str) -> tuple[str, list[str]]:
    """The qualified name at the start, and every token that is not a name."""
    parts: list[str] = []
    tokens, position, is_open = [], 2, True
    while token := _TOKEN.match(text, position):
        position = token.end() + int(token[1] or 0)
        if token[1] and is_open:
            parts.append(text[token.end() : position])
        elif not token[1]:
            tokens.append(token[0])
            if parts and is_open and token[0][0] in "CD" and token[0][1:].isdigit():
                parts.append(("~" if token[0][0] == "D" else "") + parts[-1])
            is_open = is_open and not parts
    return "::".join(parts), tokens
