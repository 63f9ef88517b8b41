"""Rows as CSV, TSV, JSON and JSON Lines, spelled so that the source's own read options cannot misread them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.options import MIXED, WriteOptions, markers_of
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Stream
from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.types import is_nested, is_number
from sverify_cli.values.cells import concat, matches, replaced_where
from sverify_cli.values.numbers import MAYBE_GROUPED
from sverify_cli.values.render import as_json, as_text, json_objects

_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"


def write_csv(rows: Stream, sink: IO[bytes], options: WriteOptions, delimiter: str = ",") -> None:
    _CsvWriter(delimiter, options).write(rows, sink)


write_tsv = partial(write_csv, delimiter="\t")


class _CsvWriter:
    def __init__(self, delimiter: str, options: WriteOptions) -> None:
        if set(options.null_as) & set(f'"\r\n{delimiter}'):
            raise UsageError("--null-as cannot hold a quote, a line end or the separator.")
        self._delimiter = delimiter
        self._options = options
        self._reserved = pa.array(["", options.null_as, *options.remembered.get("null", ())], pa.string())
        self._defused = False
        # Quotes show a reader that this is plain text, and no escape or comment.
        comment = options.remembered.get("comment")
        escapes = r"|^\\N$|\\[\\tnr]" if delimiter == "\t" else r"|^\\N$"
        self._misleading = r"|\\" if options.remembered.get("escape") == "backslash" else escapes
        self._misleading += "|^" + "".join(rf"\x{{{ord(letter):x}}}" for letter in comment) if comment else ""

    def write(self, rows: Stream, sink: IO[bytes]) -> None:
        names, encoding = rows.layout.names, "utf-8-sig" if self._options.excel else "utf-8"
        # Any separator in a header or a lone column is quoted, or a reader could take it for the file's.
        header = self._quoted(pa.array(names), r'[,;|\t"\r\n\x00]|^[\s<{`\[\x{feff}]|\s$|^sep=')
        sink.write(f"{self._delimiter.join(header.to_pylist())}\n".encode(encoding))
        gaps = r",;|\t" if len(names) == 1 else self._delimiter
        last_line = ""
        for lines in ordered_map(partial(self._lines, special=rf'[{gaps}"\r\n\x00\x1a]|^ | $'), rows.batches):
            sink.write(offsets_and_bytes(lines)[1].data)
            last_line = lines[-1].as_py()
        if last_line == self._delimiter * (len(names) - 1) + "\n":
            notice("the last row is all NULL, which a new table read from CSV would lack. --null-as TEXT keeps it.")
        if self._defused:
            notice("text that starts like a formula got a leading ', which stays in the text if this is read back.")

    def _lines(self, batch: pa.RecordBatch, special: str) -> pa.Array:
        fields, remembered = [], self._options.remembered
        points_mislead = not {",", MIXED}.isdisjoint(remembered.get("decimal_marks", {}).values())
        for field, column in zip(batch.schema, batch.columns, strict=True):
            text = _unmistakable(as_text(column), field, remembered.get("null", ()), points_mislead=points_mislead)
            if column.type == pa.string() or is_nested(column.type):
                text = self._quoted(text, special)
            elif self._options.null_as and pc.any(pc.equal(text, self._options.null_as)).as_py():
                problem = f"--null-as {self._options.null_as!r} is also a value of column {field.name!r}."
                raise UsageError(problem, hint="Choose another.")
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


def write_json(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    write_json_array(rows.batches, sink, options.remembered)
    sink.write(b"\n")


def write_json_lines(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    for lines in ordered_map(lambda batch: concat(_json_rows(batch, options.remembered), "\n"), rows.batches):
        sink.write(offsets_and_bytes(lines)[1].data)


def write_json_array(batches: Iterable[pa.RecordBatch], sink: IO[bytes], remembered: Mapping[str, Any]) -> None:
    sink.write(b"[")
    skip = 1  # The first row has no comma before it.
    for lines in ordered_map(lambda batch: concat(",\n", _json_rows(batch, remembered)), batches):
        sink.write(offsets_and_bytes(lines)[1][skip:].data)
        skip = 0
    sink.write(b"]" if skip else b"\n]")


def _json_rows(batch: pa.RecordBatch, remembered: Mapping[str, Any]) -> pa.Array:
    values, null = [], remembered.get("null", ())
    for field, column in zip(batch.schema, batch.columns, strict=True):
        text = as_json(column)
        for marker in filter(None, null) if column.type == pa.string() else ():
            escaped = f'"\\u{ord(marker[0]):04X}{json.dumps(marker[1:])[1:]}'
            text = pc.if_else(pc.equal(column, marker).fill_null(False), escaped, text)
        values.append(_unmistakable(text, field, null, points_mislead=False))
    return json_objects(batch.schema.names, values)


def _unmistakable(text: pa.Array, field: pa.Field, null: Sequence[str], *, points_mislead: bool) -> pa.Array:
    """Gives one more decimal to a number that would pass for a NULL marker, or for thousands as 1.234 does."""
    if not is_number(field.type) or not (null or points_mislead):
        return text
    markers = [*null, *markers_of(field.name, null)]
    misleads = pc.and_(pc.is_in(text, pa.array(markers, pa.string())), matches(text, r"-?[\d.]+"))
    if points_mislead:
        misleads = pc.or_(misleads, matches(text, MAYBE_GROUPED))
    return replaced_where(
        text, misleads, lambda some: concat(some, pc.if_else(pc.match_substring(some, "."), "0", ".0"))
    )
