"""Sending a difference where the options say, as rows, as counts or as a report."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.options import Writing
from sverify_cli.cli.output import Output
from sverify_cli.cli.rows_out import RowsOut
from sverify_cli.cli.text import Line, aligned
from sverify_cli.compare.changed_rows import ChangedRows
from sverify_cli.errors import UsageError
from sverify_cli.events import notice

if TYPE_CHECKING:
    from rich.console import RenderableType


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
