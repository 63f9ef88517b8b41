"""Sending a command's rows where the options say: a file, a pipe, a terminal, or into its JSON object."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING, Any, cast

import pyarrow as pa

from sverify_cli.cli.options import Writing
from sverify_cli.cli.output import Output
from sverify_cli.cli.text import Line, aligned, console, visible
from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.catalog import Format
from sverify_cli.formats.json.write import write_json_array
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.locate import STANDARD_STREAM, locate
from sverify_cli.operations.diff import ChangedRows
from sverify_cli.operations.read import TableRows
from sverify_cli.reports.row_set import RowSet, output_format, require_excel_fits
from sverify_cli.rows.stream import started

if TYPE_CHECKING:
    from rich.console import RenderableType

Draw = Callable[[int | None], "RenderableType"]
"""Draws rows to fit a terminal of this width; for None, draws all of them."""

_UNLIMITED_WIDTH = 1_000_000


class RowsOut:
    """Checks the options when it is made, so that a command can fail before it does any work."""

    def __init__(self, options: Writing, output: Output) -> None:
        self._options, self._output = options, output
        self.place = locate(options.path or STANDARD_STREAM)
        self.place.require_writable()
        self.to_stdout = isinstance(self.place, StandardStream)
        self.in_json = output.as_json and self.to_stdout
        self.to_terminal = self.to_stdout and sys.stdout.isatty()
        self._format = self._chosen_format()
        """None for the table that people read."""
        if self.in_json and options.format not in (None, "json"):
            raise UsageError("--json prints one JSON object. For the rows in another format, add -o FILE.")
        if self.to_terminal and self._format:
            if not self._format.is_text:
                raise UsageError(f"{self._format.name} is not for a terminal. Add -o FILE, or pipe it.")
            output.shows_progress = False

    @property
    def is_for_people(self) -> bool:
        return not self.in_json and (self._format is None or self._format.is_for_people)

    def _chosen_format(self) -> Format | None:
        name, excel = self._options.format, self._options.excel
        if name == "table" or (name is None and self.to_terminal and not excel):
            require_excel_fits("table", excel=excel)
            return None
        return output_format(self.place, name, excel=excel)

    def send(self, result: TableRows, facts: Mapping[str, Any]) -> None:
        def draw(width: int | None) -> "RenderableType":
            from sverify_cli.cli.drawing import draw_rows

            return draw_rows(result.rows, result.layout.names, width)

        if self.in_json:
            self.write_json(facts, {"data": result.stream().batches}, result)
        else:
            self.write(result, draw)

    def write(self, rows: RowSet, draw: Draw) -> None:
        if self._format is None and self.to_terminal:
            terminal = console(sys.stdout)
            terminal.print(draw(terminal.width))
            return
        with self._sink() as sink:
            if self._format is None:
                sink.write(_as_plain_text(draw))
            else:
                rows.write_to(sink, self._format, null_as=self._options.null_as or "", excel=self._options.excel)

    def write_json(
        self,
        facts: Mapping[str, Any],
        arrays: Mapping[str, Iterable[pa.RecordBatch]],
        of: RowSet,
        later: Callable[[], Mapping[str, Any]] = dict,
    ) -> None:
        """The command's JSON object with its rows, streamed. `later` gives the facts that are known only after them."""
        primed = {key: started(batches) for key, batches in arrays.items()}
        with self._sink() as sink:
            sink.write(json.dumps(facts)[:-1].encode())
            for key, batches in primed.items():
                sink.write(f', "{key}": '.encode())
                write_json_array(batches, sink, of.write_options.remembered)
            sink.write("".join(f', "{key}": {json.dumps(value)}' for key, value in later().items()).encode() + b"}\n")

    def summarise(self, facts: Mapping[str, Any], text: str) -> None:
        """Unless the rows themselves are the output."""
        if not self.to_stdout:
            self._output.summary(facts, [] if self.place.is_stream else f"{text}; written to {self.place}")

    def _sink(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(cast(IO[bytes], _Defanged())) if self.to_terminal else self.place.replacing()


class _Defanged:
    """CSV or JSON on a terminal, where an escape sequence in a value must not act."""

    def write(self, data: bytes | memoryview) -> None:
        sys.stdout.write(visible(bytes(data).decode(), keep_layout=True))


def _as_plain_text(draw: Draw) -> bytes:
    text = io.StringIO()
    console(text, width=_UNLIMITED_WIDTH).print(draw(None))
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines()).encode()


class ChangesOut(RowsOut):
    def __init__(self, options: Writing, output: Output, *, stat: bool, prefers_table: bool = False) -> None:
        if prefers_table and not (options.format or options.excel or output.as_json):
            options = replace(options, format="table")
        super().__init__(options, output)
        self._stat = stat
        self._page = self._format if self._format and self._format.is_for_people else None
        if stat and not (self.to_stdout or self._page):
            raise UsageError("--stat gives no rows for -o to write. Leave out one of them.")

    @property
    def is_table(self) -> bool:
        return self._format is None and not self.in_json

    def send_change(
        self, result: ChangedRows, facts: Mapping[str, Any], summary: str, *, pipes_lines: bool = False
    ) -> None:
        """`pipes_lines` is as `draw_change` takes it."""
        facts = {**facts, **self._counts(result)}
        if self._stat and self._page:
            with self._sink() as sink:
                self._page.write(replace(result.report(self._page), shows_rows=False), sink, result.write_options)
            self.summarise(facts, summary)
        elif self._stat:
            self._output.result(facts, [[summary], *_column_lines(result)])
        elif self.in_json and result.showing.cells:
            self.write_json(facts, {"cells": result.stream().batches}, result)
        elif self.in_json:
            change = result.change
            self.write_json(facts, {"inserts": change.inserts.batches(), "deletes": change.deletes.batches()}, result)
        else:
            self.write(result, partial(_draw, result, summary, pipes_lines))
            self.summarise(facts, summary)
            if result.hidden and self._format and not self._format.is_report and self.place.is_stream:
                notice(f"{result.hidden:,} update(s) are hidden by {result.showing.leeway}.")

    def _counts(self, result: ChangedRows) -> dict[str, Any]:
        names = ["inserted", "deleted", "schema_change"]
        names += ["updated", *["columns"] * self._stat] if result.key else []
        names += ["hidden"] if result.showing.leeway else []
        return {name: getattr(result, name) for name in names}


def _column_lines(result: ChangedRows) -> list[Line]:
    counts: list[Line] = [[name, str(count)] for name, count in (result.columns or {}).items() if count]
    return [[], *aligned([[("column", "bold"), ("updates", "bold")], *counts])] if counts else []


def _draw(result: ChangedRows, summary: str, pipes_lines: bool, width: int | None) -> "RenderableType":
    from sverify_cli.cli.drawing import draw_change, draw_stream

    if result.showing.cells:
        return draw_stream(result.stream(), width, summary)
    return draw_change(result.paired, summary, width, pipes_lines=pipes_lines)
