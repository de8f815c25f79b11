"""Which of PyTorch's own builds would work on a machine."""

from farm.combos import CUDAS, TORCH_BUILDS, Arch, Machine, Minor, TorchBuild


def suitable_torch(machine: Machine, *, any_driver: bool = False) -> TorchBuild | None:
    driver = int(machine.driver.split(".")[0]) if machine.driver and not any_driver else None
    wanted = Minor.of(machine.torch) if machine.torch else max(TORCH_BUILDS)[0]
    builds = [
        build
        for build in TORCH_BUILDS.values()
        if Minor.of(machine.python) in build.pythons
        and build.glibc <= Minor.of(machine.glibc or "0.0")
        and all(serves(build, gpu) for gpu in machine.archs)
        and (driver is None or driver >= CUDAS[build.runtime.version].least_driver)
    ]

    def preference(build: TorchBuild) -> tuple[object, ...]:
        return -build.torch.gap(wanted), build.runtime == machine.runtime, build.is_default, build.runtime

    return max(builds, key=preference, default=None)


def serves(build: TorchBuild, gpu: Arch) -> bool:
    """Code for a major's first GPU runs on the later ones, so only the major must be known to its CUDA."""
    newest = CUDAS[build.runtime.version].newest
    return gpu.family == "sm" and build.oldest_gpu <= gpu and gpu.number // 10 <= newest.number // 10
