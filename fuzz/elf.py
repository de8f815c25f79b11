"""ELF files: every property of `SharedLibrary` gives a value or raises `NotALibrary`."""

from collections.abc import Iterator
from contextlib import suppress

import atheris

from fuzz.libraries import compiled, file_holding
from fuzz.runner import run

with atheris.instrument_imports(include=["farm.binaries"]):
    from farm.binaries.device_code import device_code
    from farm.binaries.elf import NotALibrary, SharedLibrary

_SOURCE = '#include <math.h>\n#include <stdio.h>\nint f(double x) { return printf("%f", exp(x)); }'


def test_one(content: bytes) -> None:
    with file_holding(content) as path, suppress(NotALibrary):
        library = SharedLibrary(path)
        device_code(library)
        for name in ("needed", "soname", "search_path", "undefined", "exported", "glibc"):
            with suppress(NotALibrary):
                getattr(library, name)


def seeds() -> Iterator[bytes]:
    # Without padding to whole pages, most bytes of the library mean something.
    small = "-Wl,-z,noseparate-code,-z,norelro,--no-as-needed"
    shared = ["cc", "-shared", "-fPIC", "-s", small, "-lm"]
    yield compiled([*shared], "seed.c", _SOURCE)
    yield compiled([*shared, "-Wl,-soname,libseed.so.1,-rpath,$ORIGIN/lib:/opt"], "seed.c", _SOURCE)
    yield compiled(["cc", "-c"], "seed.c", _SOURCE)


if __name__ == "__main__":
    run("elf", test_one, seeds)
