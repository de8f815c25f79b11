"""The rules of tests/tiers.py, in a pytest run of their own."""

import pytest

from tests.support import ROOT

# Each test starts pytest anew, which takes seconds.
pytestmark = pytest.mark.slow

SAMPLE = """
import socket, subprocess, sys, urllib.request
import pytest

@pytest.fixture
def toolchain(): pass

@pytest.fixture
def wheel(toolchain): pass

def test_plain(): pass

def test_slow_by_its_fixture(wheel): pass

@pytest.mark.slow
def test_slow_by_its_mark(): pytest.skip("It needs root.")

def test_hides_a_download():
    # A socket of our own, at an address that is not exempt from the proxy.
    with socket.create_server(("127.0.0.2", 0)) as server, pytest.raises(OSError):
        urllib.request.urlopen(f"http://127.0.0.2:{server.getsockname()[1]}/file", timeout=60)

def test_asks_for_a_toolchain_in_a_child():
    code = "from farm.system.folders import *; made_once(cache_root() / 'toolchains/gcc', print)"
    subprocess.run([sys.executable, "-c", code], check=True)
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("FAIL_ON_SKIP", raising=False)
    pytester.makeini("[pytest]\nmarkers =\n  slow\n  quick")
    pytester.makepyfile(SAMPLE)
    return lambda tier: pytester.runpytest_subprocess("-p", "tests.tiers", "-m", tier)


def test_a_quick_test_that_downloads_or_needs_a_toolchain_fails(run):
    result = run("quick")
    result.assert_outcomes(passed=1, failed=2, deselected=2)
    result.stdout.fnmatch_lines(
        ["*asked for: GET http://127.0.0.2:*/file*", "*asked for: the toolchain gcc*"]
    )


def test_a_skip_fails_only_in_ci(run, monkeypatch):
    run("slow").assert_outcomes(passed=1, skipped=1, deselected=3)
    monkeypatch.setenv("FAIL_ON_SKIP", "1")
    run("slow").assert_outcomes(passed=1, failed=1, deselected=3)
