"""The processors that wheels are built for, and the GPUs that decide which one is meant."""

import platform
from collections.abc import Sequence

from farm.combos.arch import comes_only_with_arm, is_gpu_name, split_archs
from farm.errors import BadInput, Refused

DEFAULT_PROCESSOR = "x86_64"
ARM = "aarch64"
PROCESSORS = (DEFAULT_PROCESSOR, ARM)
"""Those for which there are builds of torch with CUDA."""

_SPELLINGS = {
    "amd64": DEFAULT_PROCESSOR,
    "x64": DEFAULT_PROCESSOR,
    "x86-64": DEFAULT_PROCESSOR,
    "arm64": ARM,
}


def processor_name(text: str) -> str:
    """As `platform.machine()` spells it on Linux. Any processor is taken, since a machine may have any."""
    # Docker writes linux/arm64, and a wheel's tag linux_aarch64.
    name = text.strip().lower().removeprefix("linux/").removeprefix("linux_")
    return _SPELLINGS.get(name, name)


def parse_processor(text: str) -> str:
    name = processor_name(text)
    if name not in PROCESSORS:
        raise BadInput(f"{text!r} is not a processor that wheels are built for. Use x86_64 or aarch64.")
    return name


def this_processor() -> str:
    return processor_name(platform.machine())


def buildable_on(processor: str) -> tuple[str, ...]:
    """The processors for which a machine with this one can build. Only x86-64 has a cross toolchain."""
    return PROCESSORS if processor == DEFAULT_PROCESSOR else (processor,)


def processors_for(wheels: Sequence[str], named: tuple[str, ...]) -> tuple[str, ...]:
    """The `named` processors, or the one that a GPU implies. `wheels` has each wheel's GPUs as written."""
    arm_gpus: list[str] = []
    other_gpus: list[str] = []
    for written in wheels:
        gpus = [gpu.strip() for gpu in split_archs(written)]
        if only_with_arm := list(filter(comes_only_with_arm, gpus)):
            arm_gpus += only_with_arm
        else:
            other_gpus += filter(is_gpu_name, gpus)
    if not arm_gpus:
        return named
    if DEFAULT_PROCESSOR in named:
        raise Refused(
            f"{arm_gpus[0]} comes only with an Arm processor, so a wheel for {DEFAULT_PROCESSOR} cannot "
            f"serve it. Choose the platform {ARM} alone, or name an architecture in place of the GPU."
        )
    # Every GPU is combined with every processor, so an H100 would silently get an Arm wheel too.
    if other_gpus and not named:
        raise Refused(
            f"{arm_gpus[0]} comes only with an Arm processor, while {other_gpus[0]} is mostly in an x86-64 "
            f"machine. Ask for each by itself, or choose the platform {ARM} for both."
        )
    return (ARM,)
