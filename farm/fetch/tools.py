"""The programs that do not shape a wheel, so that any good copy will do."""

import os
import shutil
from functools import cache
from pathlib import Path

from farm.fetch import conda
from farm.system import processors
from farm.system.processors import Processor

_CUOBJDUMP = ["cuda-version=13.0", "cuda-cuobjdump", "cuda-nvdisasm"]


@cache
def cuobjdump(*, host: bool = False) -> Path:
    """It lists the code of every architecture, whichever CUDA it came with."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    own = shutil.which(f"{home}/bin/cuobjdump") or shutil.which("cuobjdump")
    # The machine's own only saves a download. It may be older than the nvcc that wheelfarm downloaded.
    if host and own and not conda.existing(_CUOBJDUMP):
        return Path(own)
    return _program("cuobjdump", _CUOBJDUMP, host)


def strace(*, host: bool = False) -> Path:
    return _program("strace", ["strace"], host)


def bubblewrap(*, host: bool = False) -> Path:
    return _program("bwrap", ["bubblewrap"], host)


def driver_stub(processor: Processor | None = None) -> Path:
    """It has all the driver's functions, and each says that there is no driver."""
    processor = processor or processors.native()
    root = conda.prefix(["cuda-version=13.0", f"cuda-driver-dev_{processor.conda}"])
    return root / "targets" / processor.cuda_target / "lib" / "stubs" / "libcuda.so"


def _program(name: str, specs: list[str], host: bool) -> Path:
    return conda.prefix(specs, timeout=conda.OFFLINE_TIMEOUT if host else None) / "bin" / name
