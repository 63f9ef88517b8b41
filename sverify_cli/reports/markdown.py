"""A report in GitHub's Markdown, short enough for a comment.

Users' text always stands in a code span. No escape would do: GitHub finds mentions, links and emoji after parsing.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import IO

import pyarrow as pa

from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.report import Report, Row, Section, contrasted, legible
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number

MOST_BYTES = 60_000  # A comment holds 65,536 characters, and the poster may add some.
_MOST_ROWS = 100
_MOST_COLUMNS = 50
_WIDEST_CELL = 120
_WIDEST_DETAIL = 500
_ROOM_FOR_NOTES = 300


def write_markdown(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    sink.write("\n\n".join(blocks_of(Report.of(rows), MOST_BYTES, _MOST_ROWS)).encode() + b"\n")


def blocks_of(report: Report, room: int, most_rows: int) -> list[str]:
    blocks = [f"### {_code(report.title, _WIDEST_DETAIL)}" if report.title else "", report.summary]
    blocks.append("\n".join(f"- {label}: {_code(text, _WIDEST_DETAIL)}" for label, text in report.details.items()))
    counts = (line([_cell(name), f"{count:,}"]) for name, count in islice(report.columns.items(), _MOST_COLUMNS))
    table, shown = _table(["Column", "Updates"], [False, True], counts, MOST_BYTES // 5)
    left_out = len(report.columns) - shown
    blocks += [table, f"*{left_out:,} more column(s) changed.*" if left_out else ""]
    sections = report.sections(most_rows)
    for number, section in enumerate(sections):
        blocks += _section(section, (room - sum(map(size_of, blocks))) // (len(sections) - number), most_rows)
    return list(filter(None, blocks))


def _section(section: Section, room: int, most_rows: int) -> Iterator[str]:
    telling = section.telling_columns()
    fields = {number: section.schema.field(number) for number in telling[:_MOST_COLUMNS]}
    lines = (line(_value(row, number, field.type) for number, field in fields.items()) for row in section.rows)
    titles, are_numbers = [_cell(f.name) for f in fields.values()], [is_number(f.type) for f in fields.values()]
    table, shown = _table(titles, are_numbers, lines, room - _ROOM_FOR_NOTES)
    yield f"**{section.heading}**"
    yield table
    left_out = {"row(s)": section.total - shown, "column(s)": len(telling) - len(fields)}
    if counts := " and ".join(f"{count:,} more {what}" for what, count in left_out.items() if count):
        yield (
            f"*{counts} left out. A table here has at most {most_rows} rows and {_MOST_COLUMNS} columns, "
            f"and the report at most {MOST_BYTES:,} bytes.*"
        )
    if section.sign and not section.key and len(telling) > len(fields):
        yield "*With `--key`, an update shows the columns that changed.*"


def _table(titles: list[str], are_numbers: list[bool], lines: Iterable[str], room: int) -> tuple[str, int]:
    """As many of the lines as there is room for, and how many those are."""
    head = [line(titles), line("--:" if each else "---" for each in are_numbers)]
    kept = fitting([*head, *lines], room)
    return ("\n".join(kept), len(kept) - len(head)) if len(kept) > len(head) else ("", 0)


def fitting(blocks: list[str], room: int) -> list[str]:
    return blocks[: bisect_right(list(accumulate(map(size_of, blocks))), room)]


def size_of(text: str) -> int:
    return len(text.encode()) + len("\n\n")


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _value(row: Row, number: int, kind: pa.DataType) -> str:
    def shown(value: str | None) -> str:
        if value is None:
            return "*NULL*"
        return value if is_number(kind) or kind == pa.bool_() or pa.types.is_temporal(kind) else _cell(value)

    if number not in row.was:
        return shown(row.values[number])
    old, new = contrasted(row.was[number], row.values[number], _WIDEST_CELL)
    return f"~~{shown(old)}~~ → **{shown(new)}**"


def _cell(text: str) -> str:
    return _code(text, _WIDEST_CELL).replace("|", r"\|")


def _code(text: str, width: int) -> str:
    text = legible(text[: width + 1])
    text = text if len(text) <= width else f"{text[: width - 1]}…"
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"
