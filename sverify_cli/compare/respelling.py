"""A column that one cell keeps text, beside a column of numbers or dates: only that cell should differ."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.misfits import misfit_rows
from sverify_cli.formats.spool import held
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.stream import Stream
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, replaced_where
from sverify_cli.values.parse import parse
from sverify_cli.values.readings import Reading
from sverify_cli.values.render import as_text


def respelled(rows: Bag, types: Mapping[str, pa.DataType], *, points_may_group: bool) -> Bag:
    """In the text columns that have one of `types`, each value of that type is spelled as the type renders it."""
    types = {f.name: types[f.name] for f in rows.schema if f.type == pa.string() and _spelling(types.get(f.name))}
    if not types:
        return rows

    def respell(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = (
            _respelled(text, types[name], points_may_group) if name in types else text
            for name, text in zip(rows.schema.names, batch.columns, strict=True)
        )
        return pa.record_batch(list(columns), rows.schema)

    return held(Stream(rows.schema, map(respell, rows.batches())))


def _spelling(kind: pa.DataType | None) -> str | None:
    """A pattern that few misfits match, since each of those takes a search."""
    if kind is None:
        return None
    if pa.types.is_floating(kind):
        return f"{numbers.FINITE}|{numbers.NOT_FINITE}"
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return rf"{numbers.WHOLE}(?:\.\d{{0,{getattr(kind, 'scale', 0)}}}0*)?"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return times.ISO_TIMESTAMP
    return "(?i:true|false|t|f|yes|no|y|n|1|0)" if kind == pa.bool_() else None


def _respelled(text: pa.Array, kind: pa.DataType, points_may_group: bool) -> pa.Array:
    bare = Cells(text).bare
    in_doubt = numbers.CODE_LIKE + f"|{numbers.MAYBE_GROUPED}" * (points_may_group or pa.types.is_integer(kind))
    fits = as_mask(pc.and_not(matches(bare, _spelling(kind) or ""), matches(bare, in_doubt))).copy()
    reading = Reading(kind, partial(parse, kind=kind))
    fits[np.flatnonzero(fits)[misfit_rows((reading,), Cells(bare.filter(fits)))]] = False
    with suppress(ConversionError):  # It is the column that does not fit.
        chosen = pa.array(fits | as_mask(bare.is_null()))
        return replaced_where(text, chosen, lambda some: as_text(reading.parse(Cells(some))))
    return text
