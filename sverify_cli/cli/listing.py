"""`--format` and `-o` for a command that prints a few records. Without them it loads nothing about formats."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from sverify_cli.cli.output import Output
from sverify_cli.cli.text import Line, lines_of, unstyled
from sverify_cli.locations.locate import STANDARD_STREAM, locate


def _complete_format(incomplete: str) -> list[str]:
    from sverify_cli.formats.catalog import WRITABLE

    return [name for name in ("table", *WRITABLE) if name.startswith(incomplete)]


@dataclass
class Listing:
    heading = "Output options"

    path: Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write the lines to this file.")] = None
    format: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Any that `snapshot` writes, such as csv or markdown. Default: by the extension of -o, else a table.",
            autocompletion=_complete_format,
        ),
    ] = None
    null_as: Annotated[str | None, Option(metavar="TEXT", help="How CSV spells NULL. Default: an empty field.")] = None
    excel: Annotated[
        bool, Option("--excel", help="CSV for a spreadsheet: a byte-order mark, and no live formulas.")
    ] = False

    def send(
        self,
        output: Output,
        facts: Mapping[str, Any],
        page: Iterable[Line] | str,
        records: Sequence[object],
        kinds: Sequence[type],
    ) -> None:
        """`kinds` are the dataclasses of the records, whose fields are the columns."""
        to_stdout = self.path in (None, STANDARD_STREAM)
        own_formats = (None, "json" if output.as_json else "table")
        if to_stdout and self.format in own_formats and not self.excel:
            output.result(facts, page)
        elif self.path and not to_stdout and self.format == "table":
            locate(self.path).write("".join(map(unstyled, lines_of(page) if isinstance(page, str) else page)).encode())
            output.summary(facts, [])
        else:
            from sverify_cli.cli.options import Writing
            from sverify_cli.cli.rows_out import RowsOut
            from sverify_cli.reports.records import Records

            out = RowsOut(Writing(**vars(self)), output)
            out.send(Records(records, kinds), facts)
            out.summarise(facts, f"{len(records):,} row(s)")
