"""Reports for people: Markdown that is short enough for a comment on GitHub, and web pages.

In Markdown, users' text always stands in a code span. No escape would do: GitHub finds mentions, links and emoji after
parsing. The templates of web pages escape all that they are given, and a page loads and runs nothing. Signs, strokes
and weight say all that colour does.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from typing import IO, Any

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import by_extension
from sverify_cli.formats.options import WriteOptions
from sverify_cli.locations.local import recording_undo
from sverify_cli.locations.locate import locate
from sverify_cli.reports.report import Report, Row, Section, contrasted, legible
from sverify_cli.rows.bag import Stream
from sverify_cli.rows.types import is_number
from sverify_cli.words import FilePath, visible

PAGES = ("markdown", "html")

_MOST_BYTES = 60_000  # A comment holds 65,536 characters, and the poster may add some.
_MARKDOWN_ROWS, _HTML_ROWS = 100, 5000
_PREVIEW_MARKDOWN_ROWS, _PREVIEW_HTML_ROWS = 10, 200
_MOST_COLUMNS = 50
_WIDEST_CELL = 120
_WIDEST_DETAIL = 500
_ROOM_FOR_NOTES = 300
_LONGEST_FAILURE = 2000
_LEAST_ROOM = 3000  # For one table's rows.
_FEW_COLUMNS = 8  # With more, the changed cells may be off the screen, so the others start hidden.


def write_markdown(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    sink.write("\n\n".join(_blocks_of(Report.of(rows), _MOST_BYTES, _MARKDOWN_ROWS)).encode() + b"\n")


def _blocks_of(report: Report, room: int, most_rows: int) -> list[str]:
    blocks = [f"### {_code(report.title, _WIDEST_DETAIL)}" if report.title else "", report.summary]
    blocks.append("\n".join(f"- {label}: {_code(text, _WIDEST_DETAIL)}" for label, text in report.details.items()))
    counts = (line([_cell(name), f"{count:,}"]) for name, count in islice(report.columns.items(), _MOST_COLUMNS))
    table, shown = _table(["Column", "Updates"], [False, True], counts, _MOST_BYTES // 5)
    left_out = len(report.columns) - shown
    blocks += [table, f"*{left_out:,} more column(s) changed.*" if left_out else ""]
    sections = report.sections(most_rows)
    for number, section in enumerate(sections):
        blocks += _section(section, (room - sum(map(_size_of, blocks))) // (len(sections) - number), most_rows)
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
            f"and the report at most {_MOST_BYTES:,} bytes.*"
        )
    if section.sign and not section.key and len(telling) > len(fields):
        yield "*With `--key`, an update shows the columns that changed.*"


def _table(titles: list[str], are_numbers: list[bool], lines: Iterable[str], room: int) -> tuple[str, int]:
    """As many of the lines as there is room for, and how many those are."""
    head = [line(titles), line("--:" if each else "---" for each in are_numbers)]
    kept = _fitting([*head, *lines], room)
    return ("\n".join(kept), len(kept) - len(head)) if len(kept) > len(head) else ("", 0)


def _fitting(blocks: list[str], room: int) -> list[str]:
    return blocks[: bisect_right(list(accumulate(map(_size_of, blocks))), room)]


def _size_of(text: str) -> int:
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


_Cell = tuple[str, tuple[str | None, ...]]
"""Its CSS classes, and its value, or the old and the new one."""


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"legible": legible, "grouped": "{:,}".format, "laid_out": _HtmlTable}
    return environment.get_template(template).render(values)


def write_html(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    sink.write(render("rows.html", title=report.title or "Rows", report=report, most_rows=_HTML_ROWS).encode())


class _HtmlTable:
    """The cells of a section, with the key's columns first."""

    def __init__(self, section: Section) -> None:
        schema, telling = section.schema, section.telling_columns()
        self.unchanged, self.shows_unchanged = len(schema) - len(telling), len(schema) <= _FEW_COLUMNS
        self._classes: dict[int, str] = {}
        for number in dict.fromkeys([*telling[: len(section.key)], *range(len(schema))]):
            holds = {"number": is_number(schema.field(number).type), "same": number not in telling}
            self._classes[number] = " ".join(filter(holds.get, holds))
        self.titles, self.rows = self._cells(Row(schema.names)), map(self._cells, section.rows)

    def _cells(self, row: Row) -> list[_Cell]:
        changed = {number: contrasted(old, row.values[number]) for number, old in row.was.items()}
        return [(classes, changed.get(number, (row.values[number],))) for number, classes in self._classes.items()]


class Preview:
    """What a transaction would do, or did: first what breaks, then each table that changes."""

    def __init__(self, path: FilePath) -> None:
        """Checks the name at once, so that a night's work is not done in vain."""
        self._place = place = locate(path)
        if (kind := by_extension(place.label, PAGES)) is None:
            raise UsageError(f"--report {place}: the name does not tell the format.", hint="End it in .md or .html.")
        place.require_writable()
        self._page = _preview_html if kind.name == "html" else _preview_markdown

    def write(self, summary: str, failures: list[str], tables: list[tuple[str, str]], details: list[Report]) -> None:
        """`tables` has each one's name, and our own words for what happens to it."""
        with recording_undo(None):
            self._place.write(self._page(summary, failures, tables, details).encode())


def _preview_markdown(summary: str, failures: list[str], tables: list[tuple[str, str]], details: list[Report]) -> str:
    """The most urgent comes first, so what does not fit is cut from the end."""
    blocks = [f"## {summary}"]
    if failures:
        blocks += ["### What breaks", *map(_fenced, failures)]
    if tables:  # No table's name has a backtick.
        blocks += ["### What changes", "\n".join(f"- `{name}`: {words}" for name, words in tables)]
    room = _MOST_BYTES - _ROOM_FOR_NOTES
    share = max((room - sum(map(_size_of, blocks))) // max(len(details), 1), _LEAST_ROOM)
    blocks += ["\n\n".join(_blocks_of(report, share, _PREVIEW_MARKDOWN_ROWS)) for report in details]
    if (kept := _fitting(blocks, room)) != blocks:
        kept.append("*The rest is left out, to fit a comment. An HTML report has it all.*")
    return "\n\n".join(kept) + "\n"


def _fenced(text: str) -> str:
    text = visible(text if len(text) <= _LONGEST_FAILURE else f"{text[:_LONGEST_FAILURE]}…", keep_layout=True)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _preview_html(summary: str, failures: list[str], tables: list[tuple[str, str]], details: list[Report]) -> str:
    shown = [visible(text, keep_layout=True) for text in failures]
    return render(
        "preview.html", title=summary, failures=shown, tables=tables, details=details, most_rows=_PREVIEW_HTML_ROWS
    )
