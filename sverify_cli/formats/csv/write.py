"""Rows as CSV and TSV."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.options import WriteOptions, expects_decimal_commas
from sverify_cli.formats.text_out import unmistakable, write_lines
from sverify_cli.rows.buffers import is_nested
from sverify_cli.rows.stream import Stream
from sverify_cli.values.cells import replaced_where
from sverify_cli.values.render import as_text, concat

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"


def write_csv(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    _CsvWriter(",", options).write(rows.layout.names, rows.batches, sink)


def write_tsv(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    _CsvWriter("\t", options).write(rows.layout.names, rows.batches, sink)


class _CsvWriter:
    def __init__(self, delimiter: str, options: WriteOptions) -> None:
        if set(options.null_as) & set(f'"\r\n{delimiter}'):
            raise UsageError("--null-as cannot hold a quote, a line end or the separator.")
        self._delimiter = delimiter
        self._options = options
        self._reserved = pa.array(["", options.null_as, *options.remembered.get("null", ())], pa.string())
        self._defused = False
        # Quotes show a reader that remembers --escape or --comment that this is plain text.
        comment = options.remembered.get("comment")
        self._misleading = r"|\\" * (options.remembered.get("escape") == "backslash")
        self._misleading += "|^" + "".join(rf"\x{{{ord(letter):x}}}" for letter in comment) if comment else ""

    def write(self, names: list[str], batches: Iterable[pa.RecordBatch], sink: IO[bytes]) -> None:
        # Any separator in a header or a lone column is quoted, or a reader could take it for the file's.
        header = self._quoted(pa.array(names), r'[,;|\t"\r\n\x00]|^[\s<{\[\x{feff}]|\s$|^sep=')
        sink.write(b"\xef\xbb\xbf" * self._options.excel + f"{self._delimiter.join(header.to_pylist())}\n".encode())
        gaps = r",;|\t" if len(names) == 1 else self._delimiter
        ends_in_nulls = False

        def watched() -> Iterator[pa.RecordBatch]:
            nonlocal ends_in_nulls
            for batch in batches:
                ends_in_nulls = not any(column[-1].is_valid for column in batch.columns)
                yield batch

        write_lines(watched(), partial(self._lines, special=rf'[{gaps}"\r\n\x00\x1a]|^ | $'), sink)
        if ends_in_nulls and not self._options.null_as:
            notice(
                "the last row is all NULL, which a new table read from CSV would lack. Pass --null-as TEXT to keep it."
            )
        if self._defused:
            notice("text that starts like a formula got a leading ', which stays in the text if this is read back.")

    def _lines(self, batch: pa.RecordBatch, special: str) -> pa.Array:
        fields, remembered = [], self._options.remembered
        markers, points_mislead = remembered.get("null", ()), expects_decimal_commas(remembered)
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            text = unmistakable(as_text(column), column.type, markers, points_mislead=points_mislead)
            if column.type == pa.string() or is_nested(column.type):
                text = self._quoted(text, special)
            elif self._options.null_as and pc.any(pc.equal(text, self._options.null_as)).as_py():
                raise UsageError(
                    f"--null-as {self._options.null_as!r} is also a value of column {name!r}. Choose another."
                )
            fields.append(text.fill_null(self._options.null_as))
        return pc.binary_join_element_wise(*fields[:-1], concat(fields[-1], "\n"), self._delimiter)

    def _quoted(self, text: pa.Array, special: str) -> pa.Array:
        if self._options.excel and (is_formula := pc.match_substring_regex(text, _FORMULA_START)).true_count:
            self._defused = True
            text = replaced_where(text, is_formula, lambda formulas: concat("'", formulas))
        needs_quotes = pc.or_(
            pc.match_substring_regex(text, special + self._misleading), pc.is_in(text, self._reserved)
        )
        return replaced_where(text, needs_quotes, lambda some: concat('"', pc.replace_substring(some, '"', '""'), '"'))
