"""The plugin that lets the processes of `benchmarks.upstream_tests` share one GPU."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.gpu

# Only one case fits at a time. Each keeps its memory until the other processes have asked for theirs.
# Both functions have parameters, because the plugins expect them of every test.
CASES = """
import time
import pytest, torch

def take(share):
    return torch.empty(int(torch.cuda.mem_get_info()[1] * share), dtype=torch.uint8, device="cuda")

@pytest.mark.parametrize("number", range(4))
def test_fits_alone(number):
    memory = take(0.6)
    time.sleep(3)

@pytest.mark.parametrize("share", [2])
def test_never_fits(share):
    take(share)
"""


def test_a_case_fails_for_memory_only_if_it_does_so_alone(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    (tmp_path / "test_cases.py").write_text(CASES)
    python = os.environ.get("GPU_PYTHON", sys.executable)
    plugins = ["-p", "benchmarks.upstream_tests", "-p", "benchmarks.gpu_sharing"]
    command = [python, "-m", "pytest", tmp_path, *plugins, "-n", "4", "-q"]

    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout

    assert "1 failed, 4 passed" in output
    assert re.search(r"FAILED .*test_never_fits", output)
    assert re.search(r"run again, alone +[1-4] +1 +0", output)
