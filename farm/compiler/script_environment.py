"""What upstream's build script sees. None of the user's settings or credentials is in it."""

import os
import re
from pathlib import Path

from farm.catalog import Build
from farm.compiler.workspace import Workspace

# ninja is to hand over every file at once; the scheduler decides which run.
_ALL_FILES = "512"
# In place of the flags that built this Python, which name its folders.
_OPTIMISED = "-O2 -DNDEBUG -fno-strict-overflow"
# `-s` strips the libraries.
_LINK = "g++ -shared -pthread -s"
_SCRIPT_HOOKS = Path(__file__).with_name("script_hooks")


def script_environment(build: Build, workspace: Workspace) -> dict[str, str]:
    environment, root = workspace.build_environment, workspace.root
    python = environment.environment.variables
    path = [root / "bin", python["PATH"]]
    if environment.packages:
        path.append(environment.packages / "bin")
    # A later key wins. So a recipe can replace the optimisation flags, and not the compilers or the targets.
    variables = {
        **python,
        "CFLAGS": _OPTIMISED,
        "CXXFLAGS": _OPTIMISED,
        **_recipe_variables(build, workspace),
        **_targets(build, str(root / "cuda")),
        "PATH": os.pathsep.join(map(str, path)),
        "TMPDIR": str(root / "tmp"),
        # By name, since torch would write a path into its ninja file without quotes.
        "PYTORCH_NVCC": workspace.device_tool,
        "CC": "gcc",
        "CXX": "g++",
        "LDSHARED": _LINK,
        "LDCXXSHARED": _LINK,
        "MAX_JOBS": _ALL_FILES,
        "CMAKE_BUILD_PARALLEL_LEVEL": _ALL_FILES,
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_PREFIX_PATH": str(root / "cuda"),
        "PYTHONUNBUFFERED": "1",
    }
    pretences = _for_a_stand_in(build, workspace)
    if build.release.assume_gpu and build.combination.runtime.kind == "cuda":
        pretences["WHEELFARM_ASSUMED_GPUS"] = _capabilities(build)
    if pretences:  # Python runs only the first sitecustomize.py on its path, so one serves both.
        pretences["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(_SCRIPT_HOOKS), variables.get("PYTHONPATH")])
        )
    return variables | pretences


def _for_a_stand_in(build: Build, workspace: Workspace) -> dict[str, str]:
    """If torch or nvcc stands in for another, these make the two agree. See script_hooks/sitecustomize.py."""
    environment = workspace.build_environment
    of_torch, of_nvcc = environment.environment.facts.machine.runtime, environment.compilers.runtime
    if not build.release.links_torch or of_nvcc.kind != "cuda" or of_torch in (None, of_nvcc):
        return {}
    return {"WHEELFARM_NVCC_VERSION": str(of_nvcc.version)}


def _archs(build: Build) -> str:
    return ";".join(str(arch).removeprefix("sm") for arch in build.combination.archs)


def _capabilities(build: Build) -> str:
    return ";".join(arch.capability for arch in build.combination.archs if arch.kind == "cuda")


def _targets(build: Build, home: str) -> dict[str, str]:
    if build.combination.runtime.kind == "rocm":
        return {"ROCM_HOME": home, "HIP_PLATFORM": "amd", "PYTORCH_ROCM_ARCH": _archs(build)}
    return {
        "CUDA_HOME": home,
        "CUDACXX": f"{home}/bin/nvcc",
        "CUDAARCHS": _archs(build),
        "TORCH_CUDA_ARCH_LIST": _capabilities(build),
    }


def _recipe_variables(build: Build, workspace: Workspace) -> dict[str, str]:
    """The release's `env`, with its placeholders filled in. Other braces stay, as a script may need them."""
    values = {
        "cuda_home": workspace.root / "cuda",
        "rocm_home": workspace.root / "cuda",
        "packages": workspace.build_environment.packages or "",
        "site": workspace.build_environment.environment.facts.site or "",
        "archs": _archs(build),
        "capabilities": _capabilities(build),
        "jobs": _ALL_FILES,
    }
    placeholder = re.compile(r"\{(" + "|".join(values) + r")\}")
    return {
        name: placeholder.sub(lambda found: str(values[found[1]]), text)
        for name, text in build.release.env.items()
    }
