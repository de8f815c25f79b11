"""What the farm is doing, as its workers have written it into the store."""

import threading
import time
from typing import Any

from farm.store import board
from index_server.api import log_url
from index_server.watcher import Watcher

FRESH_SECONDS = 2.0


class FarmOverview:
    """Read when somebody asks, and then shared for a moment, so that visitors do not multiply the reads."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._lock = threading.Lock()
        self._overview: dict[str, Any] = {}
        self._expires = 0.0

    def read(self) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() > self._expires:
                self._overview = self._read_from_store()
                self._expires = time.monotonic() + FRESH_SECONDS
            return self._overview

    def _read_from_store(self) -> dict[str, Any]:
        objects = self._watcher.store.objects
        projects = self._watcher.contents.projects
        overview = board.overview(board.posted_queue(objects), board.workers(objects), projects)
        for failure in overview["failures"]:
            failure["log"] = log_url(failure["log"])  # a visitor needs its address, not its hash
        return overview
