"""Rows as a JSON array, and as JSON Lines."""

import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.options import WriteOptions
from sverify_cli.formats.text_out import unmistakable, write_lines
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.stream import Stream
from sverify_cli.values.render import as_json, concat, json_objects


def write_json(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    write_json_array(rows.batches, sink, options.remembered)
    sink.write(b"\n")


def write_json_lines(rows: Stream, sink: IO[bytes], options: WriteOptions) -> None:
    write_lines(rows.batches, lambda batch: concat(_json_rows(batch, options.remembered), "\n"), sink)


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
        values.append(unmistakable(text, column.type, remembered.get("null", ()), points_mislead=False))
    return json_objects(batch.schema.names, values)
