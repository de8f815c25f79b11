"""What the farm is doing, as its workers have written it into the store."""

import threading
import time
from typing import Any

from farm.store import board
from index_server.api import log_url
from index_server.watcher import Watcher

FRESH_SECONDS = 2.0


class Builds:
    """Read when somebody asks, and then shared for a moment, so that visitors do not multiply the reads."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._lock = watcher, threading.Lock()
        self._seen: dict[str, Any] = {}
        self._until = 0.0

    def read(self) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() > self._until:
                objects, projects = self._watcher.store.objects, self._watcher.library.projects
                seen = board.overview(board.posted_queue(objects), board.workers(objects), projects)
                seen["failures"] = [each | {"log": log_url(each["log"])} for each in seen["failures"]]
                self._seen, self._until = seen, time.monotonic() + FRESH_SECONDS
            return self._seen
