"""Sending a command's rows where the options say: a file, a pipe, a terminal, or into its JSON object."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, cast

import pyarrow as pa

from sverify_cli.cli.options import Writing
from sverify_cli.cli.output import Output, console, visible
from sverify_cli.contracts.record import FOOTER_KEY, Contract
from sverify_cli.errors import UsageError, listed
from sverify_cli.formats.destination import is_stream, replacing, require_writable
from sverify_cli.formats.options import EXTENSIONS, OutputFormat
from sverify_cli.formats.write import WriteOptions, write_json_array, write_rows
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream, started
from sverify_cli.store.entry import Entry

if TYPE_CHECKING:
    from rich.console import RenderableType

Draw = Callable[[int | None], "RenderableType"]
"""Draws rows to fit a terminal of this width; for None, draws all of them."""

_UNLIMITED_WIDTH = 1_000_000


class RowsOut:
    """Checks the options when it is made, so that a command can fail before it does any work."""

    def __init__(self, options: Writing, output: Output) -> None:
        self._options, self._output = options, output
        self.path = options.path
        self.in_json = output.as_json and self.path is None
        if self.path is not None:
            require_writable(self.path)
        self._format = options.format or self._default_format()
        if options.excel and self._format not in ("csv", "tsv"):
            raise UsageError("--excel writes CSV. Leave out --format, and give -o a name that ends in .csv.")
        if self.in_json and options.format not in (None, "json"):
            raise UsageError("--json prints one JSON object. For the rows in another format, add -o FILE.")
        self._to_terminal = self.path is None and sys.stdout.isatty()
        if self._to_terminal:
            if self._format in ("parquet", "arrow"):
                raise UsageError(f"{self._format} is not for a terminal. Add -o FILE, or pipe it.")
            output.shows_progress = output.shows_progress and self._format == "table"

    def _default_format(self) -> OutputFormat:
        if self.path is None:
            return "table" if sys.stdout.isatty() and not self._options.excel else "csv"
        known = {extension: kind for extension, kind in EXTENSIONS.items() if kind != "xlsx"}
        if self.path.suffix.lower() not in known and not is_stream(self.path):
            raise UsageError(
                f"the name {self.path} does not tell the format. End it in one of {listed(known)}, or pass --format."
            )
        return known.get(self.path.suffix.lower(), "csv")

    def send(
        self, rows: Bag, layout: pa.Schema, entry: Entry, facts: Mapping[str, Any], *, with_contract: bool = False
    ) -> None:
        """The columns of `rows` that `layout` has."""

        def draw(width: int | None) -> "RenderableType":
            from sverify_cli.cli.drawing import draw_rows

            return draw_rows(rows, layout.names, width)

        if self.in_json:
            self.write_json(facts, {"data": rows.batches(layout.names)}, entry)
        else:
            self.write(Stream(layout, rows.batches(layout.names)), draw, entry, with_contract=with_contract)

    def write(self, rows: Stream, draw: Draw, entry: Entry, *, with_contract: bool = False) -> None:
        footer = (
            {FOOTER_KEY: Contract.from_record(entry.contract).to_json()} if with_contract and entry.contract else {}
        )
        options = WriteOptions(self._options.null_as or "", self._options.excel, entry.read_options, footer)
        if self.path is not None:
            with replacing(self.path) as file:
                if self._format == "table":
                    file.write(_as_plain_text(draw))
                else:
                    write_rows(rows, file, self._format, options)
        elif self._format != "table":
            write_rows(rows, self._stdout(), self._format, options)
        elif self._to_terminal:
            terminal = console(sys.stdout)
            terminal.print(draw(terminal.width))
        else:
            sys.stdout.buffer.write(_as_plain_text(draw))

    def write_json(
        self, facts: Mapping[str, Any], arrays: Mapping[str, Iterable[pa.RecordBatch]], entry: Entry
    ) -> None:
        """The command's JSON object with its rows, streamed."""
        sink, primed = self._stdout(), {key: started(batches) for key, batches in arrays.items()}
        sink.write(json.dumps(facts)[:-1].encode())
        for key, batches in primed.items():
            sink.write(f', "{key}": '.encode())
            write_json_array(batches, sink, entry.read_options)
        sink.write(b"}\n")

    def summarise(self, facts: Mapping[str, Any], text: str) -> None:
        """Unless the rows themselves are the output."""
        if self.path is not None:
            self._output.summary(facts, [] if is_stream(self.path) else f"{text}; written to {self.path}")

    def _stdout(self) -> IO[bytes]:
        sys.stdout.flush()
        return cast(IO[bytes], _Defanged()) if self._to_terminal else sys.stdout.buffer


class _Defanged:
    """CSV or JSON on a terminal, where an escape sequence in a value must not act."""

    def write(self, data: bytes | memoryview) -> None:
        sys.stdout.write(visible(bytes(data).decode(), keep_layout=True))


def _as_plain_text(draw: Draw) -> bytes:
    text = io.StringIO()
    console(text, width=_UNLIMITED_WIDTH).print(draw(None))
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines()).encode()
