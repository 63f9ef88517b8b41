"""A column of numbers or dates, beside the same column that one stray word keeps text: only that cell should differ."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.types import ConversionError, is_number
from sverify_cli.values import numbers, times
from sverify_cli.values.candidates import Locale, stored_candidates
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.readings import unfit_rows
from sverify_cli.values.render import as_text

_SAMPLE = 50
_MOST_STRAYS = 1000  # Finding each takes a search.


def _pattern(kind: pa.DataType) -> str | None:
    """It leaves out the words among the values."""
    if is_number(kind):
        return rf"[^\pL\d]*(?:{numbers.WITH_POINT}|{numbers.WITH_COMMA})[^\pL\d]*"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return f"{times.ISO_TIMESTAMP}|{times.YEAR_FIRST_OR_NAMED}|{times.YEAR_LAST}"
    return "(?i:true|false|t|f|yes|no|y|n|1|0)" if kind == pa.bool_() else None


def as_spelled_in(rows: Bag, field: pa.Field) -> Callable[[pa.Array], pa.Array]:
    """What writes values of the field's type as the text column of that name spells them: 7.5 as `7.50`."""
    if (pattern := _pattern(kind := field.type)) is None:
        return as_text
    column = (batch.column(0) for batch in rows.batches([field.name]))
    found = (text.filter(matches(Cells(text).bare, pattern)) for text in column)
    texts = pc.unique(pa.chunked_array(list(map(pc.unique, found)), pa.string()))
    texts = texts.filter(pc.invert(matches(texts, numbers.CODE_LIKE)))
    sample = Cells(texts[:_SAMPLE])
    reading = min(stored_candidates(kind, Locale()), key=lambda each: len(unfit_rows((each,), sample)))
    texts = texts.take(np.delete(np.arange(len(texts)), unfit_rows((reading,), Cells(texts), _MOST_STRAYS)))
    with suppress(ConversionError):
        if reading.spelling and (is_ambiguous := reading.spelling.ambiguous(Cells(texts))) is not None:
            texts = texts.filter(pc.invert(is_ambiguous))  # 1.500 may not be the 1.5 that it is compared with.
        standard = as_text(reading.parse(Cells(texts)))
        # Sorted for a search, since a hash table would be built anew for every batch.
        # Of 2.10 and 2.1 the exact one comes first, and so is the one that is found.
        keys = pa.table({"value": standard, "is_inexact": pc.not_equal(standard, texts)})
        order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
        return partial(_respelled, standard=standard.take(order), spelled=texts.take(order)) if len(order) else as_text
    return as_text


def _respelled(values: pa.Array, standard: pa.Array, spelled: pa.Array) -> pa.Array:
    text = as_text(values)
    places = pc.min_element_wise(pc.search_sorted(standard, text.fill_null("")), len(standard) - 1)
    return pc.if_else(pc.equal(standard.take(places), text), spelled.take(places), text)
