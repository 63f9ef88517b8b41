"""What makes one bag of another, also across a change of schema or without some columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from sverify_cli.compare.recast import Recast, in_common_schema
from sverify_cli.compare.schema_change import describe_schema_change
from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import Bag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import named_types, require_columns


@dataclass(frozen=True)
class Difference:
    change: Change
    """Both sides have the columns of both bags."""
    old_types: Mapping[str, str]
    new_types: Mapping[str, str]

    @classmethod
    def between(cls, old: Bag, new: Bag) -> Self:
        return cls(net_change(old, new), named_types(old.schema), named_types(new.schema))

    @classmethod
    def of(cls, change: Change) -> Self:
        """A change that is known already, within one schema."""
        types = named_types(change.inserts.schema)
        return cls(change, types, types)

    def __bool__(self) -> bool:
        return bool(self.change or self.schema_change)

    @property
    def schema_change(self) -> str | None:
        return describe_schema_change(self.old_types, self.new_types)

    def in_any_order(self) -> Self:
        """The same, where the order of the columns is no difference."""
        shared = {name: self.old_types[name] for name in self.new_types if name in self.old_types}
        return replace(self, old_types=shared | dict(self.old_types))

    def ignoring(self, columns: str | Sequence[str]) -> "Difference":
        schema = self.change.inserts.schema
        if (kept := compared_columns(schema, columns)) == schema.names:
            return self
        sides = (Recast(side, projected(schema, kept)) for side in (self.change.deletes, self.change.inserts))
        old, new = ({name: types[name] for name in types if name in kept} for types in (self.old_types, self.new_types))
        return Difference(Change.between(*sides), old, new)


def net_change(old: Bag, new: Bag) -> Change:
    return Change.between(*in_common_schema(old, new))


def compared_columns(schema: pa.Schema, ignore: str | Sequence[str]) -> list[str]:
    """Those that `--ignore` leaves."""
    ignored = require_columns(ignore, schema.names, "--ignore")
    if not (kept := [name for name in schema.names if name not in ignored]):
        raise UsageError("--ignore leaves no column to compare. Ignore fewer.")
    return kept
