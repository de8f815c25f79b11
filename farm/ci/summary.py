"""What a pull request does to the catalogue, as Markdown."""

from collections.abc import Iterable, Sequence

from farm.ci.changes import ALTERED
from farm.compiler.scheduler import costs
from farm.planning import Planned
from farm.units import duration

# A comment may have 65,536 characters.
_ROWS, _REASONS, _REASON_LENGTH = 150, 10, 1500


def summary(planned: Sequence[Planned]) -> str:
    missing = [item for item in planned if item.status == "missing"]
    estimates = costs.estimates(item.build for item in missing)
    rows = [
        f"| `{item.build.filename[:240]}` | {duration(cost.cached)} | {_note(item)} |"
        for item, cost in zip(missing, estimates, strict=True)
    ]
    lines = [f"### Wheels to build: {len(missing)}", ""]
    if missing:
        cached, cold = (
            duration(sum(getattr(each, kind) for each in estimates)) for kind in ("cached", "cold")
        )
        lines += [f"Estimated CPU time: {cached} with shared kernels, {cold} without.", ""]
        lines += ["| wheel | CPU time | note |", "| --- | --- | --- |", *rows[:_ROWS]]
        lines += ["", f"And {len(rows) - _ROWS} more."] * (len(rows) > _ROWS)
    titles = {"refused": "Refused", "stale": "Published, but changed", "yanked": "Yanked"}
    for status, title in titles.items():
        if items := [item for item in planned if item.status == status]:
            lines += [
                "",
                f"### {title}: {len(items)}",
                "",
                *as_text(item.reason for item in items[:_REASONS]),
            ]
    return "\n".join(lines).strip()


def _note(item: Planned) -> str:
    if not item.build.combination.has_managed_toolchain:
        return "not built here: it needs `--toolchain host`"
    return "changed: if it is published, raise `revision`" if item.reason == ALTERED else "new"


def as_text(texts: Iterable[str]) -> list[str]:
    """An indented block, in which a recipe's words can be neither markup nor a mention."""
    return [
        f"    {line}".rstrip()
        for text in dict.fromkeys(texts)
        for line in [*text[:_REASON_LENGTH].splitlines(), ""]
    ]
