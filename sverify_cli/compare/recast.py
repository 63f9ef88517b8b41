"""Bags of different schemas, brought into one."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa

from sverify_cli.rows.bag import Bag, Columns, projected
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.values.cast import padded_cast, same_kind, with_fields_of
from sverify_cli.values.render import as_text


def in_common_schema(old: Bag, new: Bag) -> tuple[Bag, Bag]:
    """Both bags, with the columns of both."""
    if old.schema == new.schema:
        return old, new
    schema = common_schema(old, new)
    before, after = (bag if bag.schema == schema else Recast(bag, schema) for bag in (old, new))
    return before, after


def common_schema(old: Bag, new: Bag) -> pa.Schema:
    """The columns of both, each in the one of its types that holds all values exactly, or else as text."""
    holders: dict[str, list[Bag]] = {}
    for bag in (new, old):
        for name in bag.schema.names:
            holders.setdefault(name, []).append(bag)
    return pa.schema([(name, _common_type(name, bags)) for name, bags in holders.items()])


def _common_type(name: str, bags: list[Bag]) -> pa.DataType:
    kinds = [bag.schema.field(name).type for bag in bags]
    for kind in (with_fields_of(one, other) for one, other in zip(kinds, reversed(kinds), strict=True)):
        with suppress(ConversionError):
            for bag, own in zip(bags, kinds, strict=True):
                for batch in bag.batches([name]) if own != kind else ():
                    padded_cast(batch.column(0), kind)
            return kind
    return pa.string()


def recast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return as_text(array) if kind == pa.string() and not same_kind(array.type, kind) else padded_cast(array, kind)


class Recast(Bag):
    """A bag in another schema, which must hold its values. Columns and fields that it lacks are NULL."""

    def __init__(self, bag: Bag, schema: pa.Schema, cast: Callable[[pa.Array, pa.DataType], pa.Array] = recast) -> None:
        super().__init__(schema, len(bag))
        self._bag, self._cast = bag, cast

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        schema, own = projected(self.schema, columns), set(self._bag.schema.names)
        for batch in self._bag.batches([name for name in schema.names if name in own] or self._bag.schema.names[:1]):
            arrays = [
                self._cast(batch[f.name], f.type) if f.name in own else pa.nulls(len(batch), f.type) for f in schema
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)
