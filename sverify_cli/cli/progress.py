"""Progress bars on stderr, for work that turns out to take a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sverify_cli.cli.text import console, visible
from sverify_cli.events import Advance

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE_SECONDS = 0.4


class Bars:
    def __init__(self) -> None:
        self._display: Progress | None = None

    @contextmanager
    def track(self, label: str, total: int) -> Iterator[Advance]:
        started, done, task = time.monotonic(), 0, None

        def advance(amount: int) -> None:
            nonlocal done, task
            done += amount
            if time.monotonic() - started > _PATIENCE_SECONDS:
                display = self._started()
                task = display.add_task(visible(label), total=total or None) if task is None else task
                display.update(task, completed=done)

        try:
            yield advance
        finally:
            if task is not None and self._display is not None:
                self._display.remove_task(task)
                if not self._display.tasks:
                    self.stop()

    def _started(self) -> "Progress":
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        if self._display is None:
            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TimeRemainingColumn(),
            )
            self._display = Progress(
                *columns, console=console(sys.stderr), transient=True, redirect_stdout=False, redirect_stderr=False
            )
        self._display.start()
        return self._display

    def stop(self) -> None:
        if self._display is not None:
            self._display.stop()
