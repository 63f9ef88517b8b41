"""Lines and tables of styled text, which a terminal shows and never obeys."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import IO, TYPE_CHECKING, Any

from sverify_cli.words import visible, width_of

if TYPE_CHECKING:
    from rich.console import Console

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


def lines_of(text: str) -> list[Line]:
    return [[line] for line in text.split("\n")]
