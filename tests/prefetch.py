"""Download what the slow tests need, in about the order in which they need it: `python -m tests.prefetch`.

`.ci/check` runs this beside the linters, which use one core and no network. It is only a head start. A test
fetches whatever is missing, or waits for a download that has begun.
"""

from dataclasses import replace

from farm.combos import FALLBACK, Minor, Runtime
from farm.fetch import conda, tools
from farm.toolchain import managed
from farm.toolchain.environments import BUILD_TOOLS
from tests import programs


def main():
    managed.toolchain(FALLBACK)
    managed.environment(FALLBACK)
    tools.strace()
    tools.cuobjdump()
    conda.prefix(["temporalio-cli"])
    conda.prefix(["minio-server"])

    python_3_10 = replace(FALLBACK, python=Minor(3, 10))
    managed.toolchain(python_3_10)
    managed.toolchain(replace(python_3_10, torch=Minor(2, 13)))
    # Not its compilers, since a test shows where those come from.
    torch_2_0 = replace(python_3_10, runtime=Runtime.cuda("11.7"), torch=Minor(2, 0))
    managed.environment(torch_2_0, BUILD_TOOLS)
    managed.environment(replace(FALLBACK, torch=Minor(2, 13)))

    programs.rocm()
    programs.chromium()


if __name__ == "__main__":
    main()
