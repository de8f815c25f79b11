"""Run by the Python under study (3.8 or newer), with the standard library alone.

It reads a request from the file that it is given, and keeps its answer up to date in the same file.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any


def system() -> dict[str, Any]:
    libc, glibc = platform.libc_ver()
    return {
        "python": platform.python_version().rstrip("+"),
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "machine": platform.machine(),
        "glibc": glibc if libc == "glibc" else None,
    }


def locate(module: str) -> Path | None:
    """A top-level module's file, or a package's `__init__.py`."""
    with suppress(Exception):  # a broken finder of an editable install
        spec = importlib.util.find_spec(module.partition(".")[0])
        return Path(spec.origin) if spec and spec.origin and spec.has_location else None
    return None


def distributions(with_files: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for each in importlib.metadata.distributions():
        with suppress(OSError, ValueError, IndexError):  # what an interrupted install left
            # `each.metadata` parses the whole README, which adds up over hundreds of packages.
            head = (each.read_text("METADATA") or each.read_text("PKG-INFO") or "").partition("\n\n")[0]
            name, version = (re.findall(rf"(?m)^{key}: *(\S+)", head)[0] for key in ("Name", "Version"))
            requires = re.findall(r"(?m)^Requires-Dist: *(.+)", head)
            entry = {"version": version, "requires": requires}
            if with_files:
                record = each.read_text("RECORD") or ""
                entry["binaries"] = binaries(each, record)
                entry["from_index"] = bool(record) and not each.read_text("direct_url.json")
                entry["tops"] = re.findall(r"(?m)^(\w+)(?:/__init__)?\.py,", record)
            found.setdefault(re.sub(r"[-_.]+", "-", name).lower(), entry)
    return found


def binaries(distribution: importlib.metadata.Distribution, record: str) -> dict[str, str]:
    listed = [line.partition(",")[0] for line in record.splitlines() if ".so," in line]
    files = {name: distribution.locate_file(name) for name in listed}
    if not record or "editable" in (distribution.read_text("direct_url.json") or ""):
        # Eggs and editable installs do not list their files.
        for file in filter(None, map(locate, (distribution.read_text("top_level.txt") or "").split())):
            if file.name == "__init__.py":
                files.update({str(so.relative_to(file.parents[1])): so for so in file.parent.rglob("*.so")})
            elif file.suffix == ".so":
                files[file.name] = file
    return {re.sub(r"\.[^/]*$", "", name).replace("/", "."): str(file) for name, file in files.items()}


def loose_binaries(owned: set[str]) -> dict[str, Any]:
    """Extensions that were copied into place, each as a package of its own."""
    files = [
        file
        for entry in sys.path
        if entry and "lib-dynload" not in entry
        for file in Path(entry).glob("*.so")
    ]
    return {
        file.name: {"version": "", "binaries": {file.name.partition(".")[0]: str(file)}}
        for file in files
        if str(file) not in owned
    }


def output_of(*command: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, timeout=20, check=True, errors="replace").stdout
    return ""


def hardware() -> dict[str, Any]:
    """The GPUs as their drivers see them, whatever state torch is in."""
    # A driver older than 510 does not know compute_cap.
    queries = (f"--query-gpu=driver_version,{gpu}" for gpu in ("compute_cap", "name"))
    table = next(filter(None, (output_of("nvidia-smi", q, "--format=csv,noheader") for q in queries)), "")
    rows = re.findall(r"(?m)^(\d{3,4}\.[\d.]+), *(.+)", table)
    gpus = [gpu for _, gpu in rows]
    for node in sorted(Path("/sys/class/kfd/kfd/topology/nodes").glob("*/properties")):
        with suppress(OSError):
            for target in map(int, re.findall(r"gfx_target_version ([1-9]\d+)", node.read_text())):
                gpus.append(f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}")
    return {"driver": rows[0][0] if rows else None, "gpus": gpus}


def nvcc() -> str | None:
    """The version of the nvcc that torch's extension builder would pick."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    program = f"{home}/bin/nvcc" if home else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    found = re.search(r"release (\d+\.\d+)", output_of(program, "--version"))
    return found[1] if found else None


def torch_on_disk(folder: Path) -> dict[str, Any]:
    """What torch's files say, which holds even if it cannot be imported."""
    facts: dict[str, Any] = {}
    with suppress(OSError):
        text = (folder / "version.py").read_text(errors="replace")
        for key, name in (("torch", "__version__"), ("torch_cuda", "cuda"), ("torch_hip", "hip")):
            facts[key] = next(iter(re.findall(rf"(?m)^{name}\b.*= *['\"](\d[^'\"]+)", text)), None)
    # conda keeps its record even when pip has since replaced the files.
    installers = [file.read_text().strip() for file in folder.parent.glob("torch-*.dist-info/INSTALLER")]
    records = (folder.parent.parent.parent.parent / "conda-meta").glob("pytorch-[0-9]*.json")
    if "conda" in installers or (not installers and any(records)):
        facts["torch_packager"] = "conda"
    return facts


def torch_facts(torch: Any) -> dict[str, Any]:
    facts = {"torch": str(torch.__version__), "torch_cuda": torch.version.cuda}
    facts["torch_hip"] = getattr(torch.version, "hip", None)
    with suppress(AttributeError):  # not every build has these
        facts["cxx11_abi"] = torch._C._GLIBCXX_USE_CXX11_ABI
    return facts


def torch_gpus(torch: Any) -> list[str]:
    if not torch.cuda.is_available():
        torch.cuda.init()  # raises, and says why
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [g.gcnArchName.split(":")[0] if torch.version.hip else f"sm{g.major}{g.minor}" for g in devices]


def load(name: str, path: str | None) -> None:
    if not path:
        importlib.import_module(name)
    # From its file, since the package around it may take many seconds to import.
    elif hasattr(ctypes.CDLL(path), "PyInit_" + name.rpartition(".")[2]):
        loader = importlib.machinery.ExtensionFileLoader(name, path)
        loader.exec_module(loader.create_module(importlib.machinery.ModuleSpec(name, loader, origin=path)))


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:1000]


def load_in_child(modules: list[Any], timeout: int) -> tuple[int, dict[str, Any]]:
    """How many loaded, and what became of the next. A fork pays for importing torch only once."""
    with tempfile.TemporaryFile("w+", buffering=1) as progress:
        if not (child := os.fork()):
            try:
                for name, path in modules:
                    signal.alarm(timeout)
                    load(name, path)
                    print(file=progress)
            except BaseException as error:
                print(describe(error), end="", file=progress, flush=True)
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        progress.seek(0)
        *loaded, raised = progress.read().split("\n")
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return len(loaded), {"error": raised} if raised else {"status": code}


def load_all(modules: list[Any], timeout: int) -> dict[str, Any]:
    ends = {}
    while modules:
        count, end = load_in_child(modules, timeout)
        # A module is blamed only for what it does alone: two builds of one library may clash.
        if count < len(modules) and (count == 0 or end.get("status") == -signal.SIGALRM):
            ends[modules[count][0]] = end
            count += 1
        modules = modules[count:]
    return ends


def step(answer: dict[str, Any], name: str, timeout: int = 0) -> None:
    """Save the answer, and name what is to blame if this process dies or hangs from here on."""
    signal.alarm(0)
    Path(sys.argv[1]).write_text(json.dumps({**answer, "step": name}))
    signal.alarm(timeout)


def import_torch(answer: dict[str, Any], request: dict[str, Any]) -> None:
    step(answer, "torch", request["timeout"])
    try:
        import torch

        answer["machine"].update(torch_facts(torch))
    except BaseException as error:
        answer["ends"]["torch"] = {"error": describe(error)}
        return
    step(answer, "torch")
    with suppress(OSError):
        mapped = re.findall(r"(?m) (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(errors="replace"))
        answer["libraries"] = sorted(set(mapped))
    # First, since torch refuses CUDA in a fork once it has been asked about CUDA, even for its architectures.
    answer["ends"].update(load_all(request["load"], request["timeout"]))
    with suppress(AttributeError):
        answer["machine"]["torch_archs"] = (torch._C._cuda_getArchFlags() or "").split()
    step(answer, "the GPU driver", request["timeout"])
    try:
        if gpus := torch_gpus(torch):
            answer["machine"].update(gpus=gpus, torch_sees_gpus=True)
    except Exception as error:
        answer["gpu_error"] = describe(error)


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_text())
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    installed = distributions(with_files=not request["deep"])
    machine = {**system(), "packages": {name: entry["version"] for name, entry in installed.items()}}
    answer: dict[str, Any] = {"prefix": sys.prefix, "base_prefix": sys.base_prefix, "ends": {}}
    answer.update(include=sysconfig.get_path("include"), machine=machine, distributions=installed)
    answer["search_path"] = list(filter(os.path.isabs, sys.path))
    answer["modules"] = list(filter(locate, request["find"]))
    if torch := locate("torch"):
        machine.update(torch_on_disk(torch.parent))
        answer["site"] = str(torch.parents[1])
    if request["deep"]:
        machine.update(hardware(), nvcc=nvcc())
        if torch:
            import_torch(answer, request)
    else:
        installed.update(
            loose_binaries({f for each in installed.values() for f in each["binaries"].values()})
        )
    step(answer, "done")
    os._exit(0)  # torch's teardown takes half a second


if __name__ == "__main__":
    main()
