"""CUDA, ROCm, GPUs, torch and tags as parsed values, and the facts about what works with what.

Each of these questions has its one answer here, which the planner, the client and the index all use:

    What is this wheel?                  wheel_info.WheelInfo
    What is this machine?                machine.Machine
    Does the wheel fit the machine?      fit.mismatches
    Which of those that fit is best?     rank.rank
    Where does a build stand?            status.build_status
"""

from farm.combos.arch import KNOWN_ARCHS, Arch, Archs, join_archs, parse_archs, unserved
from farm.combos.combination import FALLBACK, Combination
from farm.combos.facts import CUDAS, TORCH_BUILDS, Cuda, TorchBuild
from farm.combos.machine import Machine
from farm.combos.tag import Tag, WheelName
from farm.combos.versions import FreeThreadedPython, Minor, Runtime, parse_python, parse_torch

__all__ = [
    "CUDAS",
    "FALLBACK",
    "KNOWN_ARCHS",
    "TORCH_BUILDS",
    "Arch",
    "Archs",
    "Combination",
    "Cuda",
    "FreeThreadedPython",
    "Machine",
    "Minor",
    "Runtime",
    "Tag",
    "TorchBuild",
    "WheelName",
    "join_archs",
    "parse_archs",
    "parse_python",
    "parse_torch",
    "unserved",
]
