"""An index of the test's own, with wheels that hold just what is read of a torch."""

import re
import zipfile

from tests.support import ROOT

GPUS = "sm_80 sm_90 sm_100 sm_120 compute_120"


def add_torch(index, version, cuda, pythons=("312",), processor="x86_64", *, gpus=GPUS, without=None):
    """`cuda` is None for a CPU build."""
    folder = index / "torch"
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "torch/version.py": f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\n",
        "torch/utils/cpp_extension.py": "flags = ['-std=c++23']\n# as in -std=c++26\nnvcc = ['-std=c++23']\n",
        "torch/lib/libc10.so": "_ZN3c105ErrorENSt7__cxx11\0GCC: (GNU) 8.5.0 (Red Hat)\0GCC: (GNU) 14.2.1\0",
        "torch/lib/libtorch_python.so": f"sm_50\0{gpus}\0",
    }
    for python in pythons:
        name = f"torch-{version}-cp{python.rstrip('t')}-cp{python}-manylinux_2_28_{processor}.whl"
        with zipfile.ZipFile(folder / name, "w") as wheel:
            for path in files.keys() - {without}:
                wheel.writestr(path, files[path])
    links = (f'<a href="{file.name}">{file.name}</a>' for file in folder.glob("*.whl"))
    (folder / "index.html").write_text("".join(links))


def only_index(url, cache):
    """The variables that make it the only index, with PyTorch's own under /pytorch."""
    return {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_INDEX_URL": url,
        "UV_DEFAULT_INDEX": url,
        "PIP_EXTRA_INDEX_URL": "",
        "UV_EXTRA_INDEX_URL": "",
        "PIP_CONSTRAINT": "",
        "UV_CONSTRAINT": "",
        "WHEELFARM_TORCH_INDEX": f"{url}/pytorch",
        "XDG_CACHE_HOME": str(cache),
    }


def facts_without(torch, folder):
    """The variable that names a copy of the facts from which this release was deleted."""
    text = (ROOT / "farm/combos/facts.toml").read_text()
    text, deleted = re.subn(rf'(?m)^"{re.escape(torch)}" = \{{ version.*\n', "", text)
    assert deleted == 1
    (folder / "facts.toml").write_text(text)
    return {"WHEELFARM_COMPATIBILITY": str(folder / "facts.toml")}
