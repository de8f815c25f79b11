"""`/healthz` and `/metrics`."""

from index_server.front import Counts
from index_server.watcher import Watcher


def health(watcher: Watcher) -> dict[str, object]:
    """Open to all, so it names nothing. It is always 200: an index without its store still serves pages."""
    up = watcher.store_is_up
    return {
        "status": "ok" if up and not watcher.problems else "degraded",
        "store": "up" if up else "down",
        "problems": len(watcher.problems),
        "seconds_since_refresh": round(watcher.age, 1),
    }


def metrics(watcher: Watcher, counts: Counts) -> str:
    requests = {f'{{route="{route}",status="{code}"}}': n for (route, code), n in sorted(counts.items())}
    families = [
        _family("wheels", "gauge", "Wheels listed.", {"": watcher.library.wheel_count}),
        _family("store_up", "gauge", "Whether the store answers.", {"": int(watcher.store_is_up)}),
        _family("store_problems", "gauge", "Damaged events and records.", {"": len(watcher.problems)}),
        _family("refresh_age_seconds", "gauge", "Since the store last answered.", {"": round(watcher.age)}),
        _family("requests_total", "counter", "Requests answered.", requests),
    ]
    return "".join(families)


def _family(name: str, kind: str, meaning: str, samples: dict[str, int]) -> str:
    lines = [f"wheelfarm_{name}{labels} {value}\n" for labels, value in samples.items()]
    return f"# HELP wheelfarm_{name} {meaning}\n# TYPE wheelfarm_{name} {kind}\n" + "".join(lines)
