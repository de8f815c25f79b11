"""Small but real wheels."""

import base64
import hashlib
import zipfile
from pathlib import Path

from farm.store import CheckResult, Effort, Origin, Proof

CP312 = "cp312-cp312-manylinux_2_28_x86_64"
PROOF = Proof(findings=(CheckResult(check="architectures", passed=True, detail="sm90a"),), archs=("sm90a",))
ORIGIN = Origin(
    source="demo 1.0",
    source_digest="5" * 64,
    recipe_digest="6" * 64,
    toolchain={"kind": "managed", "nvcc": "13.0.88"},
    effort=Effort(hits=1, misses=2, retries=0, cpu_seconds=80, wall_seconds=43, peak_memory=1 << 30),
)


def make_wheel(
    folder: Path,
    name: str = "demo-kernels",
    version: str = "1.0+cu130sm90.torch2.11",
    *,
    compatibility: str = CP312,
    requires: tuple[str, ...] = ("torch==2.11.*",),
    module: str | None = None,
    content: str = "",
    headers: str = "",
    revision: int = 0,
) -> Path:
    """Its module says which wheel it came from, in `VERSION`."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}"
    files = {
        f"{module or name.replace('-', '_')}.py": f"VERSION = {version!r}\n{content}",
        f"{stem}.dist-info/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {compatibility}\n",
    }
    rows = [f"{path},sha256={_digest(text)},{len(text.encode())}\n" for path, text in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "".join(rows) + f"{stem}.dist-info/RECORD,,\n"
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{stem}{f'-{revision}' if revision else ''}-{compatibility}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def pad(wheel: Path, megabytes: int) -> Path:
    with zipfile.ZipFile(wheel, "a") as archive, archive.open("padding.bin", "w") as member:
        for number in range(megabytes):
            member.write(number.to_bytes(4) * 250_000)
    return wheel


def _digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()
