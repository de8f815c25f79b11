"""Tags, wheels' names, versions and GPUs: each is `BadInput`, or a value that prints and parses back."""

from collections.abc import Iterator

import atheris

from fuzz.runner import run

with atheris.instrument_imports(include=["farm.combos", "packaging"]):
    from farm.combos import Arch, Minor, Runtime, Tag, WheelName, parse_python, parse_torch
    from farm.errors import BadInput

_PARSERS = (Tag.parse, WheelName.parse, Runtime.parse, Arch.parse, Minor.of, parse_python, parse_torch)


def test_one(content: bytes) -> None:
    # As Python reads a command line or a file's name.
    text = content.decode(errors="surrogateescape")
    for parse in _PARSERS:
        try:
            value = parse(text)
        except BadInput:
            continue
        # A CUDA such as 9.2 has no spelling in a tag, and is refused later, by its title.
        printed = value.title if isinstance(value, Runtime) else str(value)
        assert parse(printed) == value, f"{text!r} is printed as {printed}"


def seeds() -> Iterator[bytes]:
    from farm.catalog import catalogue, expand

    for recipe in catalogue():
        for build in expand(recipe)[::40]:
            yield build.filename.encode()
            yield str(build.wheel.tag).encode()
    yield from (b"rocm6.4gfx90agfx942.torch2.8.hdim64", b"cu128", b"Python 3.12", b"torch==2.11.*", b"H100")


if __name__ == "__main__":
    run("tags", test_one, seeds)
