"""Which package provides a module or a library that is missing."""

import re
import sys

from packaging.utils import canonicalize_name

# Well-known projects on PyPI that are not named after their module.
_BY_MODULE = {
    "absl": "absl-py",
    "cpuinfo": "py-cpuinfo",
    "cv2": "opencv-python-headless",
    "git": "gitpython",
    "PIL": "pillow",
    "pkg_resources": "setuptools<80",
    "pynvml": "nvidia-ml-py",
    "skbuild": "scikit-build",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tvm_ffi": "apache-tvm-ffi",
    "yaml": "pyyaml",
}
# conda-forge's packages with CUDA's libraries, by the name that a linker's -l gives.
_BY_LIBRARY = {
    "cuda": "cuda-driver-dev",
    "cublas": "libcublas-dev",
    "cublasLt": "libcublas-dev",
    "cudnn": "cudnn",
    "cufft": "libcufft-dev",
    "cufile": "libcufile-dev",
    "cusolver": "libcusolver-dev",
    "cusparse": "libcusparse-dev",
    "nccl": "nccl",
    "nvrtc": "cuda-nvrtc-dev",
}


def providing_module(module: str, importer: str) -> str | None:
    """A guess, which only an import can confirm. `importer` is the project that misses the module."""
    top = module.partition(".")[0]
    # A private module comes with the code that imports it, and a project of that name would be a stranger's.
    if not re.fullmatch(r"[A-Za-z](\w*[A-Za-z0-9])?", top, re.ASCII) or top in sys.stdlib_module_names:
        return None
    project = _BY_MODULE.get(top) or canonicalize_name(top)
    return None if project == importer else project


def providing_library(library: str) -> str | None:
    # CMake's name for the driver's library
    return _BY_LIBRARY.get("cuda" if library == "cuda_driver" else library)
