"""Rows out, in every format but the terminal's. Whatever is written here, `read` reads back."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.formats.cells import matches, replaced_where
from sverify_cli.formats.numbers import MAYBE_GROUPED
from sverify_cli.formats.options import OutputFormat, expects_decimal_commas
from sverify_cli.formats.spell import as_json, as_text, concat, json_objects
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.layout import bounded, laid_out, regrouped
from sverify_cli.rows.nested import is_nested, leaf_types
from sverify_cli.rows.stream import Stream, started
from sverify_cli.rows.types import is_number

_OUR_KEYS = b"sverify."
_FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"


@dataclass(frozen=True)
class WriteOptions:
    null_as: str = ""
    excel: bool = False
    remembered: Mapping[str, Any] = field(default_factory=dict)
    """The read options of the table's source. Values are spelled so that those cannot misread them."""
    footer: Mapping[str, str] = field(default_factory=dict)
    """Keys for a Parquet file's footer."""


def write_rows(rows: Stream, sink: IO[bytes], kind: OutputFormat, options: WriteOptions) -> None:
    batches = started(bounded(rows.batches))
    if kind in ("parquet", "arrow"):
        # A contract that came in with a file says nothing of the rows that go out.
        metadata = {key: value for key, value in (rows.layout.metadata or {}).items() if not key.startswith(_OUR_KEYS)}
        layout = rows.layout.with_metadata(metadata | dict(options.footer if kind == "parquet" else {}))
        (_write_parquet if kind == "parquet" else _write_arrow)(layout, _in_layout(batches, layout), sink)
    elif kind == "json":
        write_json_array(batches, sink, options.remembered)
        sink.write(b"\n")
    elif kind == "jsonl":
        _write_lines(batches, lambda batch: concat(_json_rows(batch, options.remembered), "\n"), sink)
    else:
        _CsvWriter("\t" if kind == "tsv" else ",", options).write(rows.layout.names, batches, sink)


def _in_layout(batches: Iterable[pa.RecordBatch], layout: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (part for batch in batches for part in laid_out(batch, layout))


def _write_parquet(layout: pa.Schema, batches: Iterable[pa.RecordBatch], sink: IO[bytes]) -> None:
    writer = pq.ParquetWriter(sink, layout)
    try:
        for group in regrouped(batches):
            writer.write_table(group)
    except BaseException:
        writer.is_open = False  # Closing would add the footer that makes half a table look whole.
        raise
    writer.close()


def _write_arrow(layout: pa.Schema, batches: Iterable[pa.RecordBatch], sink: IO[bytes]) -> None:
    if any(pa.types.is_dictionary(leaf) for kind in layout.types for leaf in leaf_types(kind)):
        # The file format allows one dictionary per column.
        batches = pa.Table.from_batches(batches, layout).unify_dictionaries().to_batches()
    writer = pa.ipc.new_file(sink, layout)
    for batch in batches:
        writer.write_batch(batch)
    writer.close()


def _write_lines(
    batches: Iterable[pa.RecordBatch], spell: Callable[[pa.RecordBatch], pa.Array], sink: IO[bytes]
) -> None:
    for lines in ordered_map(spell, batches):
        sink.write(offsets_and_bytes(lines)[1].data)


def write_json_array(batches: Iterable[pa.RecordBatch], sink: IO[bytes], remembered: Mapping[str, Any]) -> None:
    sink.write(b"[")
    skip = 1  # The first row has no comma before it.
    for lines in ordered_map(lambda batch: concat(",\n", _json_rows(batch, remembered)), batches):
        sink.write(offsets_and_bytes(lines)[1][skip:].data)
        skip = 0
    sink.write(b"]" if skip else b"\n]")


def _json_rows(batch: pa.RecordBatch, remembered: Mapping[str, Any]) -> pa.Array:
    values = []
    for column in batch.columns:
        text = as_json(column)
        for marker in filter(None, remembered.get("null", ())) if column.type == pa.string() else ():
            escaped = f'"\\u{ord(marker[0]):04X}{json.dumps(marker[1:])[1:]}'
            text = pc.if_else(pc.equal(column, marker).fill_null(False), escaped, text)
        values.append(_unmistakable(text, column.type, remembered.get("null", ()), points_mislead=False))
    return json_objects(batch.schema.names, values)


def _unmistakable(text: pa.Array, kind: pa.DataType, markers: Sequence[str], *, points_mislead: bool) -> pa.Array:
    """Gives one more decimal to a number that would pass for a NULL marker, or for thousands as 1.234 does."""
    if not is_number(kind) or not (markers or points_mislead):
        return text
    misleads = pc.and_(pc.is_in(text, pa.array(markers, pa.string())), matches(text, r"-?[\d.]+"))
    if points_mislead:
        misleads = pc.or_(misleads, matches(text, MAYBE_GROUPED))
    return replaced_where(
        text, misleads, lambda some: concat(some, pc.if_else(pc.match_substring(some, "."), "0", ".0"))
    )


class _CsvWriter:
    def __init__(self, delimiter: str, options: WriteOptions) -> None:
        if set(options.null_as) & set(f'"\r\n{delimiter}'):
            raise UsageError("--null-as cannot hold a quote, a line end or the separator.")
        self._delimiter = delimiter
        self._options = options
        self._reserved = pa.array(["", options.null_as, *options.remembered.get("null", ())], pa.string())
        self._defused = False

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

        _write_lines(watched(), partial(self._lines, special=rf'[{gaps}"\r\n\x00\x1a]|^ | $'), sink)
        if ends_in_nulls and not self._options.null_as:
            notice("the last row is all NULL, and readers drop such a row from CSV. Pass --null-as TEXT to keep it.")
        if self._defused:
            notice("text that starts like a formula got a leading ', which stays in the text if this is read back.")

    def _lines(self, batch: pa.RecordBatch, special: str) -> pa.Array:
        fields, remembered = [], self._options.remembered
        markers, points_mislead = remembered.get("null", ()), expects_decimal_commas(remembered)
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            text = _unmistakable(as_text(column), column.type, markers, points_mislead=points_mislead)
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
        needs_quotes = pc.or_(pc.match_substring_regex(text, special), pc.is_in(text, self._reserved))
        return replaced_where(text, needs_quotes, lambda some: concat('"', pc.replace_substring(some, '"', '""'), '"'))
