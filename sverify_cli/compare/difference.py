"""The difference between two bags whose schemas may differ."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UsageError, listed
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import ConversionError, checked_cast, is_number, named_types, require_columns
from sverify_cli.values import numbers, times
from sverify_cli.values.candidates import Locale, stored_candidates
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.convert import padded_cast, same_kind, with_fields_of
from sverify_cli.values.readings import unfit_rows
from sverify_cli.values.render import as_text

Spellings = Mapping[str, Callable[[pa.Array], pa.Array]]
Era = tuple[pa.Schema, Callable[[], Iterable[Bag]]]
"""A schema, and what opens its rows. They are read only for a column that has another type elsewhere."""
_SAMPLE = 50
_MOST_STRAYS = 1000  # Finding each takes a search.


def net_change(old: Bag, new: Bag) -> Change:
    return Change.between(*in_common_schema(old, new))


def followed_by(rows: Bag, more: Bag | None) -> Bag:
    """Nothing is copied."""
    return Change(MemoryBag.empty(rows.schema), more).applied_to(rows) if more else rows


def in_columns(change: Change, columns: Sequence[str]) -> Change:
    """What is left of a change within one schema, if only these columns count."""
    schema = projected(change.inserts.schema, columns)
    if schema == change.inserts.schema:
        return change
    return Change.between(Recast(change.deletes, schema), Recast(change.inserts, schema))


def compared_columns(schema: pa.Schema, ignore: str | Sequence[str]) -> list[str]:
    """Those that `--ignore` leaves."""
    ignored = require_columns(ignore, schema.names, "--ignore")
    if not (kept := [name for name in schema.names if name not in ignored]):
        raise UsageError("--ignore leaves no column to compare.", hint="Ignore fewer.")
    return kept


def types_of(schema: pa.Schema, columns: Sequence[str]) -> dict[str, str]:
    """The types of those of `columns` that the schema has, in its own order."""
    return {name: kind for name, kind in named_types(schema).items() if name in columns}


def describe_schema_change(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    """Each schema is its column types by name. None if they are the same."""
    added, removed = [name for name in new if name not in old], [name for name in old if name not in new]
    parts = [f"{verb} {listed(names)}" for verb, names in (("added", added), ("removed", removed)) if names]
    parts += [f"{name!r} went from {old[name]} to {kind}" for name, kind in new.items() if old.get(name, kind) != kind]
    if not parts and list(old) != list(new):
        return "the columns were reordered"
    return "; ".join(parts) or None


def in_common_schema(old: Bag, new: Bag) -> tuple[Bag, Bag]:
    """Both bags, with the columns of both."""
    if old.schema == new.schema:
        return old, new
    schema = common_schema(old, new)
    before, after = (
        bag if bag.schema == schema else Recast(bag, schema, spellings=spellings_in(other, bag.schema))
        for bag, other in ((old, new), (new, old))
    )
    return before, after


def spellings_in(rows: Bag, typed: pa.Schema) -> Spellings:
    """For each column that is text in `rows` and not in `typed`, what writes its values as they are spelled there.

    If one stray word keeps a column of numbers or dates text, only that cell should differ.
    """
    texts = {field.name for field in rows.schema if field.type == pa.string()}
    fields = (field for field in typed if field.name in texts and field.type != pa.string())
    return {field.name: _as_spelled_in(rows, field) for field in fields}


def common_schema(old: Bag, new: Bag) -> pa.Schema:
    return schema_of_all([(old.schema, lambda: [old]), (new.schema, lambda: [new])])


def schema_of_all(eras: Sequence[Era]) -> pa.Schema:
    """All columns, newest first, each in the one of its types that holds all values exactly, or else as text."""
    holders: dict[str, list[Era]] = {}
    for era in reversed(eras):
        for name in era[0].names:
            holders.setdefault(name, []).append(era)
    return pa.schema([(name, _common_type(name, own)) for name, own in holders.items()])


def _common_type(name: str, eras: list[Era]) -> pa.DataType:
    kinds = [schema.field(name).type for schema, _ in eras]
    for kind in dict.fromkeys(reduce(with_fields_of, kinds, each) for each in dict.fromkeys(kinds)):
        with suppress(ConversionError):
            for bag in (bag for own, (_, bags) in zip(kinds, eras, strict=True) if own != kind for bag in bags()):
                for batch in bag.batches([name]):
                    _widened(batch.column(0), kind)
            return kind
    return pa.string()


def recast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return as_text(array) if kind == pa.string() and not same_kind(array.type, kind) else _widened(array, kind)


def _widened(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """A date is its midnight, as it would be when read into a column of timestamps."""
    if pa.types.is_date(array.type) and pa.types.is_timestamp(kind) and not kind.tz:
        return checked_cast(array, kind)
    return padded_cast(array, kind)


class Recast(Bag):
    """A bag in another schema, which must hold its values. Columns and fields that it lacks are NULL."""

    def __init__(
        self,
        bag: Bag,
        schema: pa.Schema,
        cast: Callable[[pa.Array, pa.DataType], pa.Array] = recast,
        spellings: Spellings | None = None,
    ) -> None:
        super().__init__(schema, len(bag))
        self._bag, self._cast, self._spellings = bag, cast, spellings or {}

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        schema, own = projected(self.schema, columns), set(self._bag.schema.names)
        for batch in self._bag.batches([name for name in schema.names if name in own] or self._bag.schema.names[:1]):
            arrays = [self._column(batch[f.name], f) if f.name in own else pa.nulls(len(batch), f.type) for f in schema]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _column(self, array: pa.Array, field: pa.Field) -> pa.Array:
        if field.name in self._spellings and array.type != field.type == pa.string():
            return self._spellings[field.name](array)
        return self._cast(array, field.type)


def _value_pattern(kind: pa.DataType) -> str | None:
    """It leaves out the words among the values."""
    if is_number(kind):
        return rf"[^\pL\d]*(?:{numbers.WITH_POINT}|{numbers.WITH_COMMA})[^\pL\d]*"
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return f"{times.ISO_TIMESTAMP}|{times.YEAR_FIRST_OR_NAMED}|{times.YEAR_LAST}"
    return "(?i:true|false|t|f|yes|no|y|n|1|0)" if kind == pa.bool_() else None


def _as_spelled_in(rows: Bag, field: pa.Field) -> Callable[[pa.Array], pa.Array]:
    """What writes values of the field's type as the text column of that name spells them: 7.5 as `7.50`."""
    if (pattern := _value_pattern(kind := field.type)) is None:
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
