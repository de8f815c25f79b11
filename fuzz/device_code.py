"""The check that the fuzzers of NVIDIA's and AMD's formats share."""

import atheris

from fuzz.libraries import elf_holding, file_holding

with atheris.instrument_imports(include=["farm.binaries"]):
    from farm.binaries.device_code import device_code, strict_device_code
    from farm.binaries.elf import DamagedLibrary, SharedLibrary
    from farm.combos import Arch


def check_section(section: str, content: bytes) -> None:
    """Its code is read whole or not at all."""
    with file_holding(elf_holding(section, content)) as path:
        library = SharedLibrary(path)
        try:
            codes = strict_device_code(library)
        except DamagedLibrary:
            codes = set()
        assert device_code(library) == codes
        for code in codes:
            assert str(code).startswith(str(code.arch))
            code.runs_on(Arch("sm", 90))
