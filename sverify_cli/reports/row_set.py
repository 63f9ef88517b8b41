"""Rows on their way out. Whatever is written here for programs, `read` reads back."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import IO

import pyarrow as pa

from sverify_cli.errors import UsageError, listed
from sverify_cli.formats.catalog import FORMATS, WRITABLE, Format, by_extension, by_name
from sverify_cli.formats.options import WriteOptions
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Location
from sverify_cli.reports.report import Report
from sverify_cli.rows.layout import all_laid_out, bounded
from sverify_cli.rows.stream import Stream, started
from sverify_cli.words import FilePath


class RowSet(ABC):
    """The rows that a command gives. They are read only when they are asked for.

    Members with an underscore are for this package, which prints them, and give its internal types.
    """

    @abstractmethod
    def _stream(self) -> Stream:
        """One pass over the rows, in plain types."""

    @property
    def _write_options(self) -> WriteOptions:
        """What a file of these rows must carry or allow for, beyond what the caller asks."""
        return WriteOptions()

    def _report(self, *, for_people: bool) -> Report:
        """One pass over the rows, with what a report says of them. No program reads back one that is `for_people`."""
        rows = self._stream()
        return Report(rows.layout, rows.batches, title=self.title)

    @property
    def title(self) -> str:
        """What a report of these rows is headed with."""
        return ""

    def batches(self) -> pa.RecordBatchReader:
        """The rows, a batch at a time."""
        rows = self._stream()
        return pa.RecordBatchReader.from_batches(rows.layout, all_laid_out(rows.batches, rows.layout))

    @property
    def table(self) -> pa.Table:
        """All the rows, in memory."""
        return self.batches().read_all()

    def write(self, location: FilePath, *, format: str | None = None, null_as: str = "", excel: bool = False) -> None:
        """Write a file atomically, as `-o` does. Without `format`, its extension decides."""
        place = locate(location)
        kind = output_format(place, format, excel=excel)
        with place.replacing() as file:
            self._write_to(file, kind, null_as=null_as, excel=excel)

    def _write_to(self, sink: IO[bytes], kind: Format, *, null_as: str = "", excel: bool = False) -> None:
        """`write`, to a file that is open."""
        rows = self._report(for_people=kind.is_for_people) if kind.is_report else self._stream()
        options = replace(self._write_options, null_as=null_as, excel=excel)
        kind.write(replace(rows, batches=started(bounded(rows.batches))), sink, options)


def output_format(place: Location, name: str | None, *, excel: bool) -> Format:
    kind = by_name(name, WRITABLE, "--format") if name else by_extension(place.label, WRITABLE)
    if kind is None and not place.is_stream:
        known = listed(extension for each in WRITABLE for extension in FORMATS[each].extensions)
        raise UsageError(
            f"the name {place} does not tell the format.", hint=f"End it in one of {known}, or pass --format."
        )
    if place.label.lower().endswith(".xlsm") and not name:
        raise UsageError(
            f"Excel would not open {place}, since .xlsm is for workbooks with macros.", hint="End it in .xlsx."
        )
    kind = kind or FORMATS["csv"]
    require_excel_fits(kind.name, excel=excel)
    return kind


def require_excel_fits(name: str, *, excel: bool) -> None:
    if excel and name not in ("csv", "tsv"):
        raise UsageError("--excel writes CSV.", hint="Leave out --format, and give -o a name that ends in .csv.")
