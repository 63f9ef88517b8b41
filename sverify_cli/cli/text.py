"""Lines of styled text, which a terminal shows and never obeys."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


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


def print_lines(lines: Iterable[Line], stream: IO[str]) -> None:
    if stream.isatty():
        terminal = console(stream, soft_wrap=True)
        for line in lines:
            terminal.print(styled(line))
    else:
        stream.writelines("".join(text for text, _ in spans(line)).rstrip(" ") + "\n" for line in lines)


def lines_of(text: str) -> list[Line]:
    return [[line] for line in text.split("\n")]
