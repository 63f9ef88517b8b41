"""`--format` and `-o` for a command that prints a few records. Without them it loads no pyarrow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from sverify_cli.cli.options import OutputFormat, Writing
from sverify_cli.cli.output import Output
from sverify_cli.cli.text import Line, lines_of, unstyled
from sverify_cli.locations.locate import STANDARD_STREAM, locate


@dataclass
class Listing(Writing):
    format: Annotated[OutputFormat | None, Option(help="Default: by the extension of -o, else a table.")] = None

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
            from sverify_cli.cli.rows_out import RowsOut
            from sverify_cli.reports.records import Records

            out = RowsOut(self, output)
            out.send(Records(records, kinds), facts)
            out.summarise(facts, f"{len(records):,} row(s)")
