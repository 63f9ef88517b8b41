"""The difference between two bags whose schemas may differ."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from sverify_cli.errors import UsageError, listed
from sverify_cli.rows.bag import Bag, Columns, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.types import named_types, require_columns
from sverify_cli.values.cast import padded_cast, same_kind, with_fields_of
from sverify_cli.values.render import as_text


def net_change(old: Bag, new: Bag) -> Change:
    return Change.between(*in_common_schema(old, new))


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
