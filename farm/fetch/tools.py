"""The programs that do not shape a wheel, so that any good copy will do."""

import os
import shutil
from functools import cache
from pathlib import Path

from farm.fetch import conda

# A machine that builds with its own toolchain may be offline, and must not wait for ever to learn that.
_OFFLINE_TIMEOUT = 60


@cache
def cuobjdump(*, host: bool = False) -> Path:
    """It lists the code of every architecture, whichever CUDA it came with."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    if host and (own := shutil.which(f"{home}/bin/cuobjdump") or shutil.which("cuobjdump")):
        return Path(own)
    specs = ["cuda-version=13.0", "cuda-cuobjdump", "cuda-nvdisasm"]
    return conda.prefix(specs, timeout=_OFFLINE_TIMEOUT if host else None) / "bin" / "cuobjdump"


def strace(*, host: bool = False) -> Path:
    return conda.prefix(["strace"], timeout=_OFFLINE_TIMEOUT if host else None) / "bin" / "strace"


def bubblewrap(*, host: bool = False) -> Path:
    return conda.prefix(["bubblewrap"], timeout=_OFFLINE_TIMEOUT if host else None) / "bin" / "bwrap"


def driver_stub() -> Path:
    """It has all the driver's functions, and each says that there is no driver."""
    root = conda.prefix(["cuda-version=13.0", "cuda-driver-dev_linux-64"])
    return root / "targets" / "x86_64-linux" / "lib" / "stubs" / "libcuda.so"
