"""Web pages. The templates escape all that they are given, and a page loads and runs nothing.

Signs, strokes and weight say all that colour does.
"""

from typing import IO, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.report import Report, Row, Section, contrasted, legible
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number

_MOST_ROWS = 5000
_FEW_COLUMNS = 8  # With more, the changed cells may be off the screen, so the others start hidden.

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
    environment.filters |= {"legible": legible, "grouped": "{:,}".format, "laid_out": _Table}
    return environment.get_template(template).render(values)


def write_html(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    report = Report.of(rows)
    sink.write(render("rows.html", title=report.title or "Rows", report=report, most_rows=_MOST_ROWS).encode())


class _Table:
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
