"""Python runs this before a build script, if torch was built with another minor release of CUDA than nvcc's.

wheelfarm has already allowed the pair, and the wheel's record names it. A script that compares the two, as
apex's does, would still refuse. So the script's torch reports the CUDA of nvcc.

It also runs for a release with `assume_gpu`, which wheelfarm_assumed_gpu.py serves.

It runs under the build's Python, which may be as old as 3.8.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType


class _VersionLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["cuda"] = os.environ["WHEELFARM_NVCC_VERSION"]


class _VersionFinder:
    """It waits for the script to import torch, since most of a build's Pythons never do."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch.version" else None
        if spec and spec.origin:
            spec.loader = _VersionLoader(name, spec.origin)
        return spec


if "WHEELFARM_NVCC_VERSION" in os.environ:
    sys.meta_path.insert(0, _VersionFinder)
if "WHEELFARM_ASSUMED_GPUS" in os.environ:
    import_module("wheelfarm_assumed_gpu")
