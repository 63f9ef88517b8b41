"""A report of rows as a web page. Signs, strokes and weight say all that colour does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, NamedTuple

from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.pages import render
from sverify_cli.reports.report import ADDED, REMOVED, UPDATED, Report, Row, Section, contrasted
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number

_MOST_ROWS = 5000
_FEW_COLUMNS = 8  # With more, the changed cells may be off the screen, so the others start hidden.
_KINDS = {REMOVED: "removed", UPDATED: "updated", ADDED: "added", "": "rows"}


def write_html(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    sink.write(render("rows.html", title=report.title or "Rows", body=Body(report, _MOST_ROWS)).encode())


class Cell(NamedTuple):
    classes: str
    value: str | None
    is_changed: bool = False
    was: str | None = None


@dataclass(frozen=True)
class Body:
    """A report, as the templates take it."""

    report: Report
    most_rows: int

    @property
    def tables(self) -> list["_Table"]:
        return list(map(_Table, self.report.sections(self.most_rows)))


class _Table:
    def __init__(self, section: Section) -> None:
        schema, telling = section.schema, section.telling_columns()
        self.section, self.kind = section, _KINDS[section.sign]
        self.unchanged = set(range(len(schema))) - set(telling)
        self.shows_unchanged = len(schema) <= _FEW_COLUMNS
        order = dict.fromkeys([*telling[: len(section.key)], *range(len(schema))])
        classes = {number: self._classes(number) for number in order}
        self.titles = [Cell(names, schema.field(number).name) for number, names in classes.items()]
        self.rows = (_cells(row, classes) for row in section.rows)

    def _classes(self, number: int) -> str:
        holds = {"number": is_number(self.section.schema.field(number).type), "same": number in self.unchanged}
        return " ".join(filter(holds.get, holds))


def _cells(row: Row, classes: Mapping[int, str]) -> Iterator[Cell]:
    for number, names in classes.items():
        if number in row.was:
            old, new = contrasted(row.was[number], row.values[number])
            yield Cell(f"{names} changed".lstrip(), new, True, old)
        else:
            yield Cell(names, row.values[number])
