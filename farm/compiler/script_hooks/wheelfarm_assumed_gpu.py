"""For a release with `assume_gpu`: `torch.cuda` tells the build script that it has the GPUs of the wheel.

sitecustomize.py imports it into the build's Python, which may be as old as 3.8.
"""

from __future__ import annotations

import importlib.machinery
import os
import sys
from types import ModuleType, SimpleNamespace
from typing import Any


def answers() -> dict[str, Any]:
    listed = os.environ["WHEELFARM_ASSUMED_GPUS"].split(";")
    gpus = [(int(each.partition(".")[0]), int(each.partition(".")[2])) for each in listed]

    def capability(device: Any = None) -> tuple[int, int]:
        number = device if isinstance(device, int) else getattr(device, "index", None)
        return gpus[number if isinstance(number, int) else 0]

    def name(device: Any = None) -> str:
        return "sm{}{}".format(*capability(device))

    def properties(device: Any = None) -> SimpleNamespace:
        major, minor = capability(device)
        return SimpleNamespace(major=major, minor=minor, name=name(device))

    return {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_capability": capability,
        "get_device_name": name,
        "get_device_properties": properties,
        "is_bf16_supported": lambda *_, **__: min(gpus) >= (8, 0),
    }


def for_scripts(real: Any, assumed: Any) -> Any:
    def answer(*arguments: Any, **options: Any) -> Any:
        # torch itself would go on to use the GPU.
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return (real if asker.partition(".")[0] == "torch" else assumed)(*arguments, **options)

    return answer


class TorchFinder:
    """It changes torch once that is imported, which many a Python that a script starts never does."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(torch: ModuleType) -> None:
            execute(torch)
            for question, assumed in assumed_answers.items():
                setattr(torch.cuda, question, for_scripts(getattr(torch.cuda, question), assumed))

        assumed_answers = answers()
        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, TorchFinder)
