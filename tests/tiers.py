"""A pytest plugin that marks each test `quick` or `slow`, and holds the quick ones to their promise.

A test is slow if it has that mark, lies under SLOW_PATHS or uses one of SLOW_FIXTURES. Any other is quick.
"""

import os
import socketserver
import tempfile
import threading
from pathlib import Path

import pytest

SLOW_PATHS = (
    # Nearly every test in these compiles, or runs real servers or installers.
    "tests/cluster/",
    "tests/whole/",
    "tests/client/test_installing.py",
    "tests/index/test_installers.py",
    # These start wheelfarm many times over, or wait for a time limit.
    "tests/catalog/test_catalogue.py",
    "tests/catalog/test_plan.py",
    "tests/ci/",
    "tests/cli/test_options.py",
    "tests/client/test_bad_servers.py",
    "tests/client/test_certificates.py",
    "tests/client/test_doctor.py",
    "tests/client/test_logs.py::test_a_log_of_over_100_megabytes",
    "tests/client/test_own_store.py",
    "tests/compiler/test_object_cache.py",
    "tests/index/test_deadlines.py",
    "tests/index/test_export.py",
    "tests/index/test_one_answer.py::test_client_channel_picker_grid_and_planner_agree",
    "tests/index/test_serving.py",
    "tests/store/test_damage.py",
    "tests/store/test_publishing.py",
    "tests/store/test_upkeep.py",
)
# A fixture that uses one of these counts too, as `tiny_wheel` does by way of `toolchain`.
SLOW_FIXTURES = {"toolchain", "s3_server", "browser"}


def is_slow(item):
    if item.get_closest_marker("slow") or item.nodeid.startswith(SLOW_PATHS):
        return True
    # `location` asks for the S3 server only once it runs, so the server is not among the test's fixtures.
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if parameters.get("location") == "s3":
        return True
    return not SLOW_FIXTURES.isdisjoint(item.fixturenames)


# First, so that `-m` sees the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # A `-m` on the command line replaces the default one, so the tests that it leaves out have no tier.
        if not (item.get_closest_marker("gpu") or item.get_closest_marker("long")):
            item.add_marker("slow" if is_slow(item) else "quick")


def pytest_configure(config):
    if config.getoption("markexpr") == "quick":
        config.pluginmanager.register(DownloadGuard())
    if os.environ.get("FAIL_ON_SKIP"):
        config.pluginmanager.register(SkipGuard())


class DownloadGuard:
    """Fails a test that asks for a toolchain or a download, even in a child process that hides the error.

    The tests get an empty cache, and a proxy on loopback that notes each request and forwards none.
    """

    def __init__(self):
        self.requests = []
        self.cache = tempfile.TemporaryDirectory(prefix="quick-cache-")
        self.proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._note_request)
        threading.Thread(target=self.proxy.serve_forever, args=(0.05,), daemon=True).start()
        self.patch = pytest.MonkeyPatch()
        self.patch.setenv("XDG_CACHE_HOME", self.cache.name)
        address = f"http://127.0.0.1:{self.proxy.server_address[1]}"
        proxies = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost,::1"}
        for name, value in proxies.items():
            self.patch.setenv(name, value)
            self.patch.setenv(name.upper(), value)

    def _note_request(self, connection, _client, _server):
        first_line = connection.recv(1000).decode(errors="replace").partition("\r\n")[0]
        self.requests.append(first_line)

    def _take_attempts(self):
        attempts = sorted(set(self.requests))
        self.requests.clear()
        # Whatever makes a toolchain first takes its lock.
        for lock in Path(self.cache.name).glob("wheelfarm/toolchains/.locks/*/.lock"):
            attempts.append(f"the toolchain {lock.parent.name}")
            lock.unlink()
        return attempts

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        if attempts := self._take_attempts():
            report.outcome = "failed"
            report.longrepr = (
                f"This test is in the quick tier, but it asked for: {', '.join(attempts)}.\n"
                "Mark it with @pytest.mark.slow."
            )
        return report

    def pytest_unconfigure(self):
        self.patch.undo()
        self.proxy.shutdown()
        self.proxy.server_close()
        self.cache.cleanup()


class SkipGuard:
    """CI's machine has all that the tests need, so a skip there would hide a test that never runs."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        return self._failed_if_skipped((yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        return self._failed_if_skipped((yield))

    @staticmethod
    def _failed_if_skipped(report):
        if report.skipped and not hasattr(report, "wasxfail"):
            _file, _line, reason = report.longrepr
            report.outcome = "failed"
            report.longrepr = f"{reason}\nNo test may be skipped while FAIL_ON_SKIP is set."
        return report
