"""Fuzz the reader of wheels, as `publish --foreign` and the gate use it.

    python -m fuzz.wheels -max_total_time=600

The first byte of an input says whether the rest is a whole zip, its METADATA, or the path of a member.
A wheel must be accepted or refused with `BadInput`, and the gate must unpack what `publish` accepts.
"""

import io
import shutil
import sys
import tempfile
import warnings
import zipfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["farm", "packaging", "zipfile", "email"]):
    from farm.combos.requirements import required_torch
    from farm.errors import BadInput
    from farm.gate import contents
    from farm.store.inspection import inspect

METADATA = b"""Metadata-Version: 2.1
Name: demo
Version: 1.0
Summary: A demo
Requires-Python: >=3.8,!=3.9.*
Requires-Dist: torch==2.11.*
Requires-Dist: einops[all]~=0.8 ; extra == "test" and (python_version < '3.12' or os_name != "nt")
Project-URL: Home, https://example.org

The description.
"""
WHOLE_ZIP, ITS_METADATA, A_PATH = range(3)


def zipped(metadata: bytes = METADATA, path: str = "demo/b.py", method: int = zipfile.ZIP_DEFLATED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        with archive.open("demo/a.py", "w", force_zip64=True) as member:
            member.write(b"a = 1\n" * 20)
        archive.writestr(zipfile.ZipInfo(path), "")
        archive.writestr("demo-1.0.dist-info/METADATA", metadata)
    return buffer.getvalue()


def try_input(folder: Path, data: bytes) -> None:
    if not data:
        return
    kind, content = data[0] % 3, data[1:]
    if kind == ITS_METADATA:
        content = zipped(metadata=content)
    elif kind == A_PATH:
        content = zipped(path=content.decode(errors="replace"))
    wheel, tree = folder / "demo-1.0-py3-none-any.whl", folder / "unpacked" / "tree"
    wheel.write_bytes(content)
    try:
        found = inspect(wheel)
    except BadInput:
        return
    required_torch(tuple(found.fields.get("requires_dist", ())))
    contents.unpack(wheel, tree)
    assert list(tree.parent.iterdir()) == [tree], "a member was written outside the folder"
    shutil.rmtree(tree)


def main() -> None:
    warnings.simplefilter("ignore")  # zipfile warns of the duplicates that we write on purpose.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = folder / "corpus"
        corpus.mkdir()
        seeds = [
            (WHOLE_ZIP, zipped()),
            (WHOLE_ZIP, zipped(method=zipfile.ZIP_STORED)),
            (ITS_METADATA, METADATA),
            (A_PATH, b"demo/./a.py/../b.so"),
        ]
        for index, (kind, seed) in enumerate(seeds):
            (corpus / str(index)).write_bytes(bytes([kind]) + seed)
        # A file on the command line is an input to try again, and libFuzzer then takes no corpus.
        given = any(Path(argument).is_file() for argument in sys.argv[1:])
        arguments = [
            *sys.argv,
            "-timeout=10",
            "-rss_limit_mb=2048",
            "-keep_seed=1",
            *([] if given else [str(corpus)]),
        ]
        atheris.Setup(arguments, partial(try_input, folder))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
