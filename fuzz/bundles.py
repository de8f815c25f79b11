"""clang's offload bundles, which hold AMD's code."""

import shutil
import struct
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import zstandard

from fuzz.device_code import check_section
from fuzz.runner import run

_TARGETS = [
    "host-x86_64-unknown-linux-gnu-",
    "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-",
    "hipv4-amdgcn-amd-amdhsa--gfx1100",
]


def test_one(content: bytes) -> None:
    check_section(".hip_fatbin", content)


def seeds() -> Iterator[bytes]:
    plain = _from_clang()
    yield plain
    yield plain.ljust(4096, b"\0") + plain
    # One clang writes one version of the compressed format, so these headers are written here.
    for method, payload in enumerate([zlib.compress(plain), zstandard.compress(plain)]):
        yield b"CCOB" + struct.pack("<HHI8x", 1, method, len(plain)) + payload
        yield b"CCOB" + struct.pack("<HHII8x", 2, method, 24 + len(payload), len(plain)) + payload
        yield b"CCOB" + struct.pack("<HHQQ8x", 3, method, 32 + len(payload), len(plain)) + payload


def _from_clang() -> bytes:
    bundler = shutil.which("clang-offload-bundler")
    if not bundler:
        raise SystemExit("The seeds need clang-offload-bundler on PATH. It comes with clang's tools.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code").write_bytes(b"code")
        inputs = ["-input=/dev/null", "-input=code", "-input=code"]
        command = [bundler, "-type=o", f"-targets={','.join(_TARGETS)}", *inputs, "-output=bundle"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "bundle").read_bytes()


if __name__ == "__main__":
    run("bundles", test_one, seeds)
