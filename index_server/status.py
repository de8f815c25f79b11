"""`/healthz` and `/metrics`."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from index_server.watcher import Watcher

RequestCounts = Counter[tuple[str, int]]
"""Requests by route and status."""


def health(watcher: Watcher) -> dict[str, object]:
    """Open to all, so it names nothing. It is always 200: an index without its store still serves pages."""
    is_up = watcher.store_is_up
    return {
        "status": "ok" if is_up and not watcher.problems else "degraded",
        "store": "up" if is_up else "down",
        "problems": len(watcher.problems),
        "seconds_since_refresh": round(watcher.age, 1),
    }


def metrics(watcher: Watcher, counts: RequestCounts) -> str:
    """In Prometheus's text format."""
    return generate_latest(_IndexCollector(watcher, counts)).decode()


class _IndexCollector:
    """It reads the values when they are asked for.

    A counter of prometheus_client's own would cost every request a look-up of its labels and two locks.
    """

    def __init__(self, watcher: Watcher, counts: RequestCounts) -> None:
        self._watcher = watcher
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        watcher = self._watcher
        yield GaugeMetricFamily("wheelfarm_wheels", "Wheels listed.", watcher.contents.wheel_count)
        yield GaugeMetricFamily("wheelfarm_store_up", "Whether the store answers.", int(watcher.store_is_up))
        yield GaugeMetricFamily(
            "wheelfarm_store_problems", "Damaged events and records.", len(watcher.problems)
        )
        yield GaugeMetricFamily(
            "wheelfarm_refresh_age_seconds", "Seconds since the store last answered.", round(watcher.age)
        )
        requests = CounterMetricFamily("wheelfarm_requests", "Requests answered.", labels=["route", "status"])
        for (route, status), count in sorted(self._counts.items()):
            requests.add_metric([route, str(status)], count)
        yield requests
