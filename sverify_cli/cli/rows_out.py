"""Sending a command's rows where the options say: a file, a pipe, a terminal, or into its JSON object.

`log` and `status` take these options too, so what handles rows is imported only once there are some.
"""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from typing import IO, TYPE_CHECKING, Literal, cast

from sverify_cli.cli.main import switch, takes
from sverify_cli.cli.output import Facts, Line, Output, console, unstyled
from sverify_cli.errors import UsageError
from sverify_cli.formats.catalog import WRITABLE
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.locate import STANDARD_STREAM, locate
from sverify_cli.words import visible

if TYPE_CHECKING:
    import pyarrow as pa

    from sverify_cli.reports.report import RowSet

    Batches = Iterable[pa.RecordBatch]
    OutputFormat = str
else:
    OutputFormat = Literal[("table", *WRITABLE)]


@dataclass
class Writing:
    heading = "Output options"

    path: str | None = takes("FILE", "Write to this file, atomically.", "--output", "-o")
    format: OutputFormat | None = takes(
        None, "Default: by the extension of -o. Otherwise a table, or CSV where rows go into a pipe."
    )
    null_as: str | None = takes("TEXT", "How CSV spells NULL. Default: an empty field.")
    excel: bool = switch("--excel", "CSV for a spreadsheet: a byte-order mark, and no live formulas.")

    def send_records(
        self, output: Output, facts: Facts, page: Sequence[Line], records: Sequence[object], *kinds: type
    ) -> None:
        """For a listing, which is `page` unless a format is asked for. The fields of `kinds` are then its columns."""
        own_formats = (None, "json" if output.as_json else "table")
        if self.path in (None, STANDARD_STREAM) and self.format in own_formats and not self.excel:
            output.result(facts, page)
            return
        from sverify_cli.reports.report import Records

        out = RowsOut(self, output)
        if out.format:
            out.write(Records(records, kinds), facts)
        else:
            out.write_page(page)
        out.summarise(facts, f"{len(records):,} row(s)")


class RowsOut:
    """Checks the options when it is made, so that a command can fail before it does any work."""

    def __init__(self, options: Writing, output: Output) -> None:
        from sverify_cli.reports.report import output_format, require_excel_fits

        self._options, self.output = options, output
        self.place = locate(options.path or STANDARD_STREAM)
        self.place.require_writable()
        self.to_stdout = isinstance(self.place, StandardStream)
        self.in_json = output.as_json and self.to_stdout
        self.to_terminal = self.to_stdout and sys.stdout.isatty()
        is_table = options.format == "table" or (self.to_terminal and not (options.format or options.excel))
        require_excel_fits("table", excel=is_table and options.excel)
        self.format = None if is_table else output_format(self.place, options.format, excel=options.excel)
        """None for the table that people read."""
        self.is_for_people = not self.in_json and (self.format is None or self.format.is_for_people)
        if self.in_json and options.format not in (None, "json"):
            raise UsageError("--json prints one JSON object.", hint="For the rows in another format, add -o FILE.")
        if self.to_terminal and self.format:
            if not self.format.is_text:
                raise UsageError(f"{self.format.name} is not for a terminal.", hint="Add -o FILE, or pipe it.")
            output.shows_progress = False

    def send(self, rows: "RowSet", facts: Facts, summary: str) -> None:
        self.write(rows, facts)
        self.summarise(facts, summary)

    def write(self, rows: "RowSet", facts: Facts, later: Callable[[], Facts] = dict, caption: str = "") -> None:
        """`later` gives the facts that are known only after the rows. `caption` goes below a table, for its count."""
        if self.in_json:
            self.write_json(rows, facts, {"data": rows._stream().batches}, later)
        elif self.format:
            with self.sink() as sink:
                rows._write_to(sink, self.format, null_as=self._options.null_as or "", excel=self._options.excel)
        else:
            from sverify_cli.cli.drawing import draw

            width = console(sys.stdout).width if self.to_terminal else None
            self.write_page(draw(rows._report(for_people=True), width, caption))

    def write_page(self, page: Iterable[Line]) -> None:
        if self.to_terminal:
            self.output.page(page)
        else:
            with self.sink() as sink:
                sink.write("".join(map(unstyled, page)).encode())

    def write_json(
        self, of: "RowSet", facts: Facts, arrays: Mapping[str, "Batches"], later: Callable[[], Facts] = dict
    ) -> None:
        """The command's JSON object with its rows, streamed."""
        from sverify_cli.formats.text_writers import write_json_array
        from sverify_cli.rows.bag import started

        primed = {key: started(batches) for key, batches in arrays.items()}
        with self.sink() as sink:
            sink.write(json.dumps(facts, default=asdict)[:-1].encode())
            for key, batches in primed.items():
                sink.write(f', "{key}": '.encode())
                write_json_array(batches, sink, of._write_options.remembered)
            sink.write("".join(f', "{key}": {json.dumps(value)}' for key, value in later().items()).encode() + b"}\n")

    def summarise(self, facts: Facts, text: str) -> None:
        """Unless the rows themselves are the output."""
        if not self.to_stdout:
            self.output.summary(facts, [] if self.place.is_stream else f"{text}; written to {self.place}")

    def sink(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(cast(IO[bytes], _TerminalSink())) if self.to_terminal else self.place.replacing()


class _TerminalSink:
    """CSV or JSON on a terminal, where an escape sequence in a value must not act."""

    def write(self, data: bytes | memoryview) -> None:
        sys.stdout.write(visible(bytes(data).decode(), keep_layout=True))
