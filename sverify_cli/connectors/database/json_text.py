"""Nested values as JSON that a database can compare: equal values get the same text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import assemble, elements, with_children
from sverify_cli.rows.hashes import encode_rows
from sverify_cli.rows.types import is_nested
from sverify_cli.values.cells import Cells, require
from sverify_cli.values.convert import parse
from sverify_cli.values.render import as_text


def comparable_json(array: pa.Array) -> pa.Array:
    """Rows are equal whatever the sign of a zero and the order of a map, so a deleted row may differ in those."""
    return as_text(_canonical(array, array.type))


def parse_json(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """The inverse of `comparable_json`."""
    values = parse(Cells(text), kind)
    require(pc.equal(values.is_null(), text.is_null()))
    return values


def _canonical(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(kind):
        return pc.if_else(pc.equal(array.cast(pa.float64()), 0), pa.scalar(0.0).cast(kind), array)
    if not pa.types.is_map(kind):
        return with_children(array, kind, _canonical) if is_nested(kind) else array
    offsets, entries = elements(with_children(array, kind, _canonical))
    keys = pa.table({"map": np.repeat(np.arange(len(array)), np.diff(offsets)), "entry": encode_rows([entries])})
    order = pc.sort_indices(keys, [("map", "ascending"), ("entry", "ascending")])
    return assemble(kind, offsets, entries.take(order), array.is_null())
