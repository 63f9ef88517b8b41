"""Rows and columns that are read without fault, but probably not as their writer meant."""

from collections.abc import Sequence
from itertools import islice

import pyarrow as pa

from sverify_cli.formats.column_doubts import Doubt, doubts_about
from sverify_cli.formats.columns import Column
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import Block, Telltale
from sverify_cli.formats.misfits import cells_of
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.rows.types import plain_type
from sverify_cli.values.date_formats import EXCEL
from sverify_cli.values.locale import Locale
from sverify_cli.words import as_list


class Doubts:
    """Watches one pass over a delivery whose types are settled."""

    def __init__(
        self, columns: Sequence[Column], target: Target, options: ReadOptions, locale: Locale, findings: Findings
    ) -> None:
        self._options = options
        self._findings = findings
        self._last: Block | None = None
        self._currencies = dict(options.habits.get("currencies", {}))
        self._of_columns: list[Doubt] = []
        for column in columns:
            stored = target.field(column.name)
            is_new = stored is None or plain_type(stored.type) != column.type
            self._of_columns += doubts_about(column, locale, self._currencies, is_new=is_new)
        expects_serials = target.layout is None and EXCEL in as_list(options.date_format)
        self._lacks_dates = expects_serials and not any(pa.types.is_temporal(column.type) for column in columns)

    def watch(self, block: Block) -> None:
        if not len(block):
            return
        last, self._last = self._last, block
        for row, stray in islice(block.strays.items(), 1):
            self._findings.note("stray", f"{block.place(row)} {stray}. For now it is read as a row.")
        if last is not None and _ends_in_total(last) and last.place(0).label != block.place(0).label:
            self._note_total(last)
        for doubt in self._of_columns:
            if not doubt.is_settled:
                doubt.watch(block, cells_of(block, doubt.column))

    @property
    def telltales(self) -> set[Telltale] | None:
        """Of the doubts about columns that are not settled yet. None if no line can be passed over."""
        found = {doubt.telltale for doubt in self._of_columns if not doubt.is_settled}
        return None if None in found else set(filter(None, found))

    def finish(self) -> None:
        if self._last is not None and _ends_in_total(self._last):
            self._note_total(self._last)
        for doubt in self._of_columns:
            if doubt.text:
                self._findings.note(doubt.text, doubt.text)
        if self._currencies:
            self._findings.learned["currencies"] = self._currencies
        if self._lacks_dates:
            self._findings.note(
                "serials", "--date-format excel reads only columns that hold dates. Name one with --type COLUMN=date."
            )

    def _note_total(self, block: Block) -> None:
        if self._options.skip_footer != 0 and (count := block.footer_from(len(block) - 1)):
            self._findings.note(
                "total",
                f"{block.place(len(block) - 1)} looks like a line of totals, and is read as a row. "
                f"Pass --skip-footer {count} to leave it out, or --skip-footer 0 if it is a row.",
            )


def _ends_in_total(block: Block) -> bool:
    return len(block) > 1 and is_total(block.texts(len(block) - 1))
