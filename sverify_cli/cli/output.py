"""Results to stdout, and everything else to stderr. Rich is loaded only for a terminal."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, Any

from sverify_cli.errors import SverifyError
from sverify_cli.events import Advance, Listener

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from sverify_cli.cli.progress import Bars

Span = tuple[str, str]
"""Text and its Rich style. The text is never markup."""
Line = Sequence[str | Span]

# Control characters, and those that reorder text or break a line unseen.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"


def visible(text: str, *, keep_layout: bool = False) -> str:
    """Text that a terminal will show and not obey."""
    if text.isprintable():
        return text
    return re.sub(f"[{_UNSAFE}]" if keep_layout else rf"[{_UNSAFE}\t\n]", lambda found: ascii(found[0])[1:-1], text)


def spans(line: Line) -> list[Span]:
    return [(visible(part), "") if isinstance(part, str) else (visible(part[0]), part[1]) for part in line]


def styled(line: Line) -> "Text":
    from rich.text import Text

    return Text.assemble(*spans(line))


def aligned(rows: Sequence[Line]) -> list[Line]:
    """Each span is a cell; pads them into columns."""
    cells = [spans(row) for row in rows]
    widths = [max(len(row[n][0]) for row in cells if len(row) > n) for n in range(max(map(len, cells), default=0))]
    return [
        [(text.ljust(width + 2), style) for (text, style), width in zip(row[:-1], widths, strict=False)] + row[-1:]
        for row in cells
    ]


def console(stream: IO[str], **settings: Any) -> "Console":
    from rich.console import Console

    has_colour = stream.isatty() and not os.environ.get("NO_COLOR")
    return Console(
        file=stream, color_system="auto" if has_colour else None, markup=False, highlight=False, emoji=False, **settings
    )


def _print(lines: Iterable[Line], stream: IO[str]) -> None:
    if stream.isatty():
        terminal = console(stream, soft_wrap=True)
        for line in lines:
            terminal.print(styled(line))
    else:
        stream.writelines("".join(text for text, _ in spans(line)).rstrip(" ") + "\n" for line in lines)


def lines_of(text: str) -> list[Line]:
    return [[line] for line in text.split("\n")]


class Output(Listener):
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.is_quiet = False
        self.shows_progress = sys.stderr is not None and sys.stderr.isatty()
        self._held_notices: list[str] = []
        self._bars: Bars | None = None

    def result(self, facts: Mapping[str, Any], page: Iterable[Line] | str) -> None:
        """What the command was asked for."""
        if self.as_json:
            print(json.dumps(facts))
        else:
            self.page(page)

    def summary(self, facts: Mapping[str, Any], page: Iterable[Line] | str) -> None:
        """What the command did, which `--quiet` drops."""
        self.result(facts, [] if self.is_quiet else page)

    def page(self, page: Iterable[Line] | str) -> None:
        self._stop_bars()
        _print(lines_of(page) if isinstance(page, str) else page, sys.stdout)

    def notice(self, text: str) -> None:
        if self.as_json:
            self._held_notices.append(text)  # If the command fails, stderr must be one JSON object.
        else:
            self._tell(("notice: ", "yellow"), text)

    def progress(self, label: str, total: int) -> AbstractContextManager[Advance]:
        if self.is_quiet or not self.shows_progress:
            return super().progress(label, total)
        from sverify_cli.cli.progress import Bars

        self._bars = self._bars or Bars()
        return self._bars.track(label, total)

    def finish(self) -> None:
        self._stop_bars()
        while self._held_notices:
            self._tell(("notice: ", "yellow"), self._held_notices.pop(0))

    def fail(self, error: SverifyError) -> None:
        if self.as_json:
            self._stop_bars()
            notices = {"notices": self._held_notices} if self._held_notices else {}
            print(json.dumps({"error": {"code": error.code, "message": str(error)}, **notices}), file=sys.stderr)
        else:
            self._tell(("error: ", "bold red"), str(error))

    def _tell(self, label: Span, text: str) -> None:
        self._stop_bars()
        first, *rest = lines_of(text)
        _print([[label, *first], *rest], sys.stderr)
        sys.stderr.flush()

    def _stop_bars(self) -> None:
        if self._bars is not None:
            self._bars.stop()
