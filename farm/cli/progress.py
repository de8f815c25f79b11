"""A build's steps and files on standard error: one live line on a terminal, plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

from rich.console import Console
from rich.live import Live
from rich.text import Text

from farm.toolchain.compilation import Progress
from farm.units import duration


class Display:
    def __init__(self, label: str, console: Console, live: Live | None) -> None:
        self._label, self._console, self._live = label, console, live
        self._running: tuple[str, ...] = ()

    def on_step(self, step: str) -> None:
        self._console.out(f"{self._label}: {step}", highlight=False)

    def on_progress(self, progress: Progress) -> None:
        head = f"  [{progress.done}/{progress.total}] about {duration(progress.seconds_left)} left"
        if self._live:
            names = ", ".join(PurePath(name).name for name in progress.running)
            line = (
                f"{head}: {names or 'waiting for a free core or memory'}"
                if progress.done < progress.total
                else ""
            )
            self._live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
        else:
            for name in progress.running:
                if name not in self._running:
                    self._console.out(f"{head}: {name}", highlight=False)
        self._running = progress.running


@contextmanager
def display(label: str) -> Iterator[Display]:
    console = Console(stderr=True)
    if console.is_interactive:
        with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
            yield Display(label, console, live)
    else:
        yield Display(label, console, None)
