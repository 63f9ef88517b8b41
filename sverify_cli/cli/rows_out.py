"""Sending a command's rows where the options say: a file, a pipe, a terminal, or into its JSON object."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, cast

import pyarrow as pa

from sverify_cli.cli.options import Writing
from sverify_cli.cli.output import Output
from sverify_cli.cli.text import Line, aligned, console, unstyled
from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.catalog import Format
from sverify_cli.formats.text_writers import write_json_array
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.locate import STANDARD_STREAM, locate
from sverify_cli.reports.report import RowSet, output_format, require_excel_fits
from sverify_cli.rows.stream import started
from sverify_cli.words import visible

if TYPE_CHECKING:
    from sverify_cli.operations.diff import ChangedRows

Facts = Mapping[str, Any]
"""The keys of a command's JSON object."""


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
            raise UsageError("--json prints one JSON object.", hint="For the rows in another format, add -o FILE.")
        if self.to_terminal and self._format:
            if not self._format.is_text:
                raise UsageError(f"{self._format.name} is not for a terminal.", hint="Add -o FILE, or pipe it.")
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

    def send(
        self,
        rows: RowSet,
        facts: Facts,
        *,
        later: Callable[[], Facts] = dict,
        for_more_columns: str = "pick some with --columns",
    ) -> None:
        """`later` gives the facts that are known only after the rows."""
        if self.in_json:
            self._write_json(facts, {"data": rows._stream().batches}, rows, later)
        else:
            self._write(rows, None, for_more_columns)

    def _write(self, rows: RowSet, summary: str | None, for_more_columns: str) -> None:
        if self._format is not None:
            with self._sink() as sink:
                rows._write_to(sink, self._format, null_as=self._options.null_as or "", excel=self._options.excel)
            return
        from sverify_cli.cli.drawing import draw

        width = console(sys.stdout).width if self.to_terminal else None
        lines = draw(rows._report(for_people=True), width, summary, for_more_columns)
        if self.to_terminal:
            self._output.page(lines)
        else:
            with self._sink() as sink:
                sink.write("".join(map(unstyled, lines)).encode())

    def _write_json(
        self,
        facts: Facts,
        arrays: Mapping[str, Iterable[pa.RecordBatch]],
        of: RowSet,
        later: Callable[[], Facts] = dict,
    ) -> None:
        """The command's JSON object with its rows, streamed."""
        primed = {key: started(batches) for key, batches in arrays.items()}
        with self._sink() as sink:
            sink.write(json.dumps(facts)[:-1].encode())
            for key, batches in primed.items():
                sink.write(f', "{key}": '.encode())
                write_json_array(batches, sink, of._write_options.remembered)
            sink.write("".join(f', "{key}": {json.dumps(value)}' for key, value in later().items()).encode() + b"}\n")

    def summarise(self, facts: Facts, text: str) -> None:
        """Unless the rows themselves are the output."""
        if not self.to_stdout:
            self._output.summary(facts, [] if self.place.is_stream else f"{text}; written to {self.place}")

    def _sink(self) -> AbstractContextManager[IO[bytes]]:
        return nullcontext(cast(IO[bytes], _TerminalSink())) if self.to_terminal else self.place.replacing()


class _TerminalSink:
    """CSV or JSON on a terminal, where an escape sequence in a value must not act."""

    def write(self, data: bytes | memoryview) -> None:
        sys.stdout.write(visible(bytes(data).decode(), keep_layout=True))


class ChangesOut(RowsOut):
    """For `diff` and `changes`, whose rows are a change, and which may give only its counts."""

    def __init__(self, options: Writing, output: Output, *, stat: bool, prefers_table: bool = False) -> None:
        if prefers_table and not (options.format or options.excel or output.as_json):
            options = replace(options, format="table")
        super().__init__(options, output)
        self._stat = stat
        self._page = self._format if self._format and self._format.is_for_people else None
        if stat and not (self.to_stdout or self._page):
            raise UsageError("--stat gives no rows for -o to write.", hint="Leave out one of them.")

    @property
    def is_table(self) -> bool:
        return self._format is None and not self.in_json

    def send_change(self, result: "ChangedRows", facts: Facts, summary: str) -> None:
        facts, options = {**facts, **self._counts(result)}, result._options
        if self._stat and self._page:
            report = replace(result._report(for_people=True), shows_rows=False)
            with self._sink() as sink:
                self._page.write(report, sink, result._write_options)
            self.summarise(facts, summary)
        elif self._stat:
            changed = {name: count for name, count in (result.columns or {}).items() if count}
            self._output.result(facts, [[summary], *column_count_lines(changed)])
        elif self.in_json and options.cells:
            self._write_json(facts, {"cells": result._stream().batches}, result)
        elif self.in_json:
            change = result._paired.change
            self._write_json(facts, {"inserts": change.inserts.batches(), "deletes": change.deletes.batches()}, result)
        else:
            self._write(result, summary, "pipe it or use -o")
            self.summarise(facts, summary)
            if result.hidden and self._format and not self._format.is_report and self.place.is_stream:
                notice(f"{result.hidden:,} update(s) are hidden by {options.tolerance}.")

    def _counts(self, result: "ChangedRows") -> Facts:
        names = ["inserted", "deleted", "schema_change"]
        if result.key:
            names += ["updated", "columns"] if self._stat else ["updated"]
        if result._options.tolerance:
            names.append("hidden")
        return {name: getattr(result, name) for name in names}


def column_count_lines(columns: Mapping[str, int] | None) -> list[Line]:
    """The updates by column, as `--stat` prints them below its other counts."""
    counts: list[Line] = [[name, str(count)] for name, count in (columns or {}).items()]
    return [[], *aligned([[("column", "bold"), ("updates", "bold")], *counts])] if counts else []
