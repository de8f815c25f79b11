"""A build's steps and files on standard error: one live line on a terminal, plain lines elsewhere."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath

from rich.console import Console
from rich.live import Live
from rich.text import Text

from farm.pipeline import BuildSettings
from farm.toolchain.compilation import Progress
from farm.units import duration


class Display:
    def __init__(self, label: str, console: Console, live: Live | None) -> None:
        self._label = label
        self._console = console
        self._live = live
        self._running: tuple[str, ...] = ()

    def attached_to(self, settings: BuildSettings) -> BuildSettings:
        """The settings, with the build's steps and progress sent here."""
        return replace(settings, on_step=self.on_step, on_progress=self.on_progress)

    def on_step(self, step: str) -> None:
        self._console.out(f"{self._label}: {step}", highlight=False)

    def on_progress(self, progress: Progress) -> None:
        if self._live:
            line = Text(_live_line(progress), no_wrap=True, overflow="ellipsis")
            self._live.update(line, refresh=True)
        else:
            # A log gets one line for each file, when it starts.
            for name in progress.running:
                if name not in self._running:
                    self._console.out(f"{_counter(progress)}: {name}", highlight=False)
        self._running = progress.running


def _counter(progress: Progress) -> str:
    return f"  [{progress.done}/{progress.total}] about {duration(progress.seconds_left)} left"


def _live_line(progress: Progress) -> str:
    if progress.done >= progress.total:
        return ""
    names = ", ".join(PurePath(name).name for name in progress.running)
    return f"{_counter(progress)}: {names or 'waiting for a free core or memory'}"


@contextmanager
def display(label: str) -> Iterator[Display]:
    console = Console(stderr=True)
    if console.is_interactive:
        with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
            yield Display(label, console, live)
    else:
        yield Display(label, console, None)
