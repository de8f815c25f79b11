"""Machines as facts, and throw-away environments."""

import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from farm.store import open_store
from tests.store.wheels import make_wheel

H100 = {
    "python": "3.12.4",
    "machine": "x86_64",
    "glibc": "2.35",
    "torch": "2.11.0+cu130",
    "torch_cuda": "13.0",
    "torch_hip": None,
    "cxx11_abi": True,
    "driver": "580.65.06",
    "gpus": ["sm90"],
    "packages": {},
}
OUR_PYTHON = f"cp3{sys.version_info.minor}"
HERE = f"{OUR_PYTHON}-{OUR_PYTHON}-manylinux_2_17_x86_64"


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def kinds(self):
        return [finding["kind"] for finding in self.json["findings"]]

    @property
    def filenames(self):
        return [wheel["filename"] for wheel in self.json["wheels"]]


@dataclass
class Venv:
    root: Path

    @classmethod
    def make(cls, root, base=sys.executable, *, sees=(), options=()):
        """`sees` are folders of packages that it can import, but that nothing installs into."""
        subprocess.run([base, "-m", "venv", "--without-pip", *options, root], check=True)
        made = cls(root)
        (made.site / "others.pth").write_text("".join(f"{folder}\n" for folder in sees))
        return made

    @property
    def python(self):
        return self.root / "bin" / "python"

    @property
    def site(self):
        return next(self.root.glob("lib/python3*/site-packages"))

    def run(self, code):
        return subprocess.run(
            [self.python, "-c", code], capture_output=True, text=True, check=True
        ).stdout.strip()

    def unpack(self, wheel):
        """As an installer that asks no questions would."""
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(self.site)

    def add(self, name, version, files=None, requires=()):
        """`files` maps paths to text, or to files to copy."""
        files, info = files or {}, self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        (info / "METADATA").write_text("\n".join([*headers, *(f"Requires-Dist: {r}" for r in requires), ""]))
        listed = [*files, f"{info.name}/METADATA", f"{info.name}/RECORD"]
        (info / "RECORD").write_text("".join(f"{path},,\n" for path in listed))
        for path, content in files.items():
            (self.site / path).parent.mkdir(parents=True, exist_ok=True)
            (self.site / path).write_bytes(
                content.read_bytes() if isinstance(content, Path) else content.encode()
            )

    def add_torch(self, version="2.11.0+cu130", cuda="13.0", *, hip=None, abi=True, on_import="", files=None):
        """Stands in for the builds of torch that cannot be had here, and for broken ones."""
        package = f"""
from types import SimpleNamespace
from . import version
from .version import __version__
{on_import}
def _no_driver(): raise RuntimeError("CUDA unknown error")
_C = SimpleNamespace(_GLIBCXX_USE_CXX11_ABI={abi})
cuda = SimpleNamespace(is_available=lambda: False, init=_no_driver)
"""
        described = f"__version__ = {version!r}\ncuda: str = {cuda!r}\nhip: str = {hip!r}\n"
        self.add(
            "torch", version, {"torch/__init__.py": package, "torch/version.py": described, **(files or {})}
        )


def publish(folder, *wheels):
    """Each is a file name, or that and the keywords of `make_wheel`, with `evidence` and `yanked`."""
    store = open_store(str(folder / "store"))
    for each in wheels:
        filename, given = (each, {}) if isinstance(each, str) else (each[0], dict(each[1]))
        name, version, *rest = filename.removesuffix(".whl").split("-")
        evidence, yanked = given.pop("evidence", "import-tested"), given.pop("yanked", None)
        given = {"requires": (), "revision": int(rest[0]) if len(rest) == 4 else 0, **given}
        wheel = make_wheel(folder / "made", name, version, compatibility="-".join(rest[-3:]), **given)
        store.publish(wheel, evidence=evidence)
        if yanked:
            store.yank(filename, yanked)
    return store


def wheel(tag="cu130sm90.torch2.11", name="flash_attn-2.8.3", python="312", platform="manylinux_2_28_x86_64"):
    return f"{name}+{tag}-cp{python}-cp{python}-{platform}.whl"
