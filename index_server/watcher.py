"""Follow the store, and keep what we knew while it is down."""

import logging
import threading
import time
from collections.abc import Iterable

from farm.catalog import Recipe
from farm.errors import FarmError
from farm.store import Store, Unavailable
from index_server.library import Library

POLL_SECONDS = 1.0
SILENT_SECONDS = 15.0
"""A store that has not answered for this long counts as down, though no request has failed yet."""

_log = logging.getLogger("wheelfarm.index")


class Watcher:
    def __init__(self, store: Store, recipes: Iterable[Recipe]) -> None:
        self.store = store
        self._recipes = {str(recipe.name): recipe for recipe in recipes}
        self._ledger = store.ledger()
        self.library = Library(self._ledger.projects, self._recipes)
        self._refreshed, self._failing = time.monotonic(), False

    @property
    def age(self) -> float:
        """Seconds since the store last answered."""
        return time.monotonic() - self._refreshed

    @property
    def store_is_up(self) -> bool:
        return not self._failing and self.age < SILENT_SECONDS

    def require_store(self) -> None:
        """Fail at once, rather than after every retry."""
        if self._failing:
            raise Unavailable("The store is down.")

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            try:
                self._refresh()
            except Exception as error:  # Whatever it is, we go on serving, and try again.
                if not self._failing:
                    unforeseen = not isinstance(error, FarmError)
                    _log.warning("The store is down; serving what was known. %s", error, exc_info=unforeseen)
                self._failing = True
            else:
                if self._failing:
                    _log.warning("The store is back.")
                self._refreshed, self._failing = time.monotonic(), False

    def _refresh(self) -> None:
        # An unmounted folder would otherwise look like a store with no news.
        if not self.store.exists() and self._ledger.position:
            raise Unavailable(f"{self.store.location} has gone.")
        self._ledger.refresh()
        if self._ledger.projects is not self.library.projects:
            self.library = Library(self._ledger.projects, self._recipes, self.library)
