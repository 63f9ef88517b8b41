"""Results to stdout; notices, errors and progress to stderr. Rich is loaded only for a terminal."""

import json
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.text import Line, Span, console, lines_of, print_lines
from sverify_cli.errors import SverifyError
from sverify_cli.events import Advance, Listener
from sverify_cli.words import visible

if TYPE_CHECKING:
    from rich.progress import Progress

Facts = Mapping[str, Any]
"""The keys of a command's JSON object."""

_SIGNALLED = 128
_SECONDS_BEFORE_A_BAR = 0.4


class Output(Listener):
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.is_quiet = False
        self.shows_progress = sys.stderr is not None and sys.stderr.isatty()
        self.commits: list[str] = []
        self._notices: list[str] = []
        self._lost = ""
        """Why the user may not have heard of a commit."""
        self._bars: Progress | None = None

    def result(self, facts: Facts, page: Iterable[Line] | str) -> None:
        """What the command was asked for."""
        self.page(json.dumps(facts) if self.as_json else page)

    def summary(self, facts: Facts, page: Iterable[Line] | str) -> None:
        """What the command did, which `--quiet` drops."""
        self.result(facts, [] if self.is_quiet else page)

    def page(self, page: Iterable[Line] | str) -> None:
        self._stop_bars()
        try:
            print_lines(lines_of(page) if isinstance(page, str) else page, sys.stdout)
        except OSError as error:
            # A write is done whether or not anyone hears of it. To fail now would make a script do it twice.
            if not self.commits:
                raise
            self._lost = f"the report could not be printed ({error.strerror})"

    def committed(self, what: str) -> None:
        self.commits.append(what)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # From now on a closed pipe must not end us without a word.

    def _commits_so_far(self) -> str:
        return f"This is committed: {', '.join(self.commits)}."

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.append(text)
            if not self.as_json:  # Those wait for the end: if the command fails, stderr must be one JSON object.
                self._tell(("notice: ", "yellow"), text)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """A bar on stderr, once the work turns out to take a while."""
        started, done, task = time.monotonic(), 0, None

        def advance(amount: int) -> None:
            nonlocal done, task
            done += amount
            if self.shows_progress and not self.is_quiet and time.monotonic() - started > _SECONDS_BEFORE_A_BAR:
                bars = self._bars = self._bars or _new_bars()
                bars.start()
                task = bars.add_task(visible(label), total=total or None) if task is None else task
                bars.update(task, completed=done)

        try:
            yield advance
        finally:
            if task is not None and self._bars:
                self._bars.remove_task(task)
                if not self._bars.tasks:
                    self._bars.stop()

    def finish(self, status: int) -> None:
        if status <= _SIGNALLED:
            self.page([])
        if self.commits and (why := "stopped early" if status > _SIGNALLED else self._lost):
            self.notice(f"{why}. {self._commits_so_far()}")
        self._stop_bars()
        for text in self._notices if self.as_json else ():
            self._tell(("notice: ", "yellow"), text)

    def fail(self, error: SverifyError) -> None:
        message = f"{error}\n{self._commits_so_far()}" if self.commits else str(error)
        if not self.as_json:
            self._tell(("error: ", "bold red"), message)
            return
        self._stop_bars()
        fields = {"code": error.code, "message": message, "hint": error.hint or None}
        parts = {"error": fields, "notices": self._notices, "committed": self.commits}
        with suppress(OSError):
            print(json.dumps({key: part for key, part in parts.items() if part}), file=sys.stderr)

    def _tell(self, label: Span, text: str) -> None:
        self._stop_bars()
        first, *rest = lines_of(text)
        with suppress(OSError):  # There is nowhere left to say it, and the exit status is still true.
            print_lines([[label, *first], *rest], sys.stderr)

    def _stop_bars(self) -> None:
        if self._bars is not None:
            self._bars.stop()


def _new_bars() -> "Progress":
    from rich.progress import Progress, TextColumn

    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    return Progress(*columns, console=console(sys.stderr), transient=True, redirect_stdout=False, redirect_stderr=False)


def attributes(result: object, *names: str) -> dict[str, Any]:
    """A result has its command's JSON keys as attributes."""
    return {name: getattr(result, name) for name in names}
