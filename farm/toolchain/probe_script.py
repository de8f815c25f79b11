"""Run by the Python under study (3.8 or newer); writes what it finds as JSON to the file it is given."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import sys
import sysconfig
from pathlib import Path


def main() -> None:
    libc, glibc = platform.libc_ver()
    machine: dict[str, object] = {
        "python": platform.python_version(),
        "machine": platform.machine(),
        "glibc": glibc if libc == "glibc" else None,
    }
    layout = {"include": sysconfig.get_path("include"), "prefix": sys.prefix, "base_prefix": sys.base_prefix}
    if importlib.util.find_spec("torch"):
        import torch

        devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        machine.update(
            torch=str(torch.__version__),
            torch_cuda=torch.version.cuda,
            torch_hip=torch.version.hip,
            cxx11_abi=torch.compiled_with_cxx11_abi(),
            gpus=[
                gpu.gcnArchName.split(":")[0] if torch.version.hip else f"sm{gpu.major}{gpu.minor}"
                for gpu in (devices if torch.cuda.is_available() else [])
            ],
        )
        layout["site"] = str(Path(torch.__file__).parents[1])
    Path(sys.argv[1]).write_text(json.dumps({"machine": machine, **layout}))
    os._exit(0)  # torch's teardown takes half a second


if __name__ == "__main__":
    main()
