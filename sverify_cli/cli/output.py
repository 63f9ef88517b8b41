"""Results to stdout; notices, errors and progress to stderr, as text that a terminal shows and never obeys.

Rich is loaded only for a terminal.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import zip_longest
from typing import IO, TYPE_CHECKING, Any

from sverify_cli.errors import SverifyError
from sverify_cli.events import Advance, Listener
from sverify_cli.words import visible, width_of

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

Span = tuple[str, str]
"""Text and its Rich style. The text is never markup."""
Line = Sequence[str | Span]
Cell = Sequence[Span]
"""Its text has been made `visible`."""

GAP = ("  ", "")


def spans(line: Line) -> list[Span]:
    return [(visible(part), "") if isinstance(part, str) else (visible(part[0]), part[1]) for part in line]


def length_of(cell: Cell) -> int:
    return sum(width_of(text) for text, _ in cell)


def column_widths(rows: Sequence[Sequence[Cell]]) -> list[int]:
    return [max(map(length_of, column)) for column in zip_longest(*rows, fillvalue=())]


def table_lines(rows: Iterable[Sequence[Cell]], widths: Sequence[int], to_the_right: Container[int] = ()) -> list[Line]:
    """Cells padded into columns. Rich's tables would take minutes over a large change."""
    lines: list[Line] = []
    for row in rows:
        line: list[Span] = []
        for number, (cell, width) in enumerate(zip(row, widths, strict=False)):
            padding = (" " * (width - length_of(cell)), "")
            line += [GAP, padding, *cell] if number in to_the_right else [GAP, *cell, padding]
        lines.append(line[1:-1] if line and line[-1] is padding else line[1:])
    return lines


def aligned(rows: Sequence[Line]) -> list[Line]:
    """A table in which each span is a cell."""
    cells = [[[span] for span in spans(row)] for row in rows]
    return table_lines(cells, column_widths(cells))


def titled(titles: Sequence[str], rows: Sequence[Line]) -> list[Line]:
    return aligned([[(title, "bold") for title in titles], *rows])


def signed_counts(inserted: int, deleted: int, updated: int | None) -> tuple[Span, Span, Span]:
    """The rows added, updated and removed. Without a key, none is known to be updated."""
    pairs = ("" if updated is None else f"~{updated}", "yellow")
    return (f"+{inserted - (updated or 0)}", "green"), pairs, (f"-{deleted - (updated or 0)}", "red")


def update_counts(columns: Mapping[str, int]) -> list[Line]:
    """The updates by column, as `--stat` prints them below its other counts."""
    return [[], *titled(("column", "updates"), [[name, str(n)] for name, n in columns.items()])] if columns else []


def console(stream: IO[str], **settings: Any) -> "Console":
    from rich.console import Console

    has_colour = stream.isatty() and not os.environ.get("NO_COLOR")
    return Console(
        file=stream, color_system="auto" if has_colour else None, markup=False, highlight=False, emoji=False, **settings
    )


def print_lines(lines: Iterable[Line], stream: IO[str]) -> None:
    if not stream.isatty():
        stream.writelines(map(unstyled, lines))
        stream.flush()
        return
    from rich.text import Text

    terminal = console(stream, soft_wrap=True)
    for line in lines:
        terminal.print(Text.assemble(*spans(line)))


def unstyled(line: Line) -> str:
    return "".join(text for text, _ in spans(line)).rstrip(" ") + "\n"


def labelled(label: Span, text: str, indent: str = "") -> list[Line]:
    """A message of any number of lines, with a label before the first."""
    first, *rest = text.split("\n")
    return [[label, first], *([indent, line] for line in rest)]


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

    def result(self, facts: object, page: Iterable[Line] | str) -> None:
        """What the command was asked for. In `facts`, a dataclass stands for its fields."""
        self.page(json.dumps(facts, default=asdict) if self.as_json else page)

    def summary(self, facts: object, page: Iterable[Line] | str) -> None:
        """What the command did, which `--quiet` drops."""
        self.result(facts, [] if self.is_quiet else page)

    def page(self, page: Iterable[Line] | str) -> None:
        self._stop_bars()
        try:
            print_lines([[line] for line in page.split("\n")] if isinstance(page, str) else page, sys.stdout)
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
        self._stop_bars()
        if not self.as_json:
            self._tell(("error: ", "bold red"), message)
            return
        fields = {"code": error.code, "message": message, "hint": error.hint or None}
        parts = {"error": fields, "notices": self._notices, "committed": self.commits}
        with suppress(OSError):
            print(json.dumps({key: part for key, part in parts.items() if part}), file=sys.stderr)

    def _tell(self, label: Span, text: str) -> None:
        self._stop_bars()
        with suppress(OSError):  # There is nowhere left to say it, and the exit status is still true.
            print_lines(labelled(label, text), sys.stderr)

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
