"""What `diff` gives."""

import shlex

from sverify_cli.compare.changed_rows import ChangedRows, Showing
from sverify_cli.compare.difference import Difference, compared_columns
from sverify_cli.compare.key_guess import likely_key
from sverify_cli.compare.pairing import repeated_keys
from sverify_cli.compare.recast import in_common_schema
from sverify_cli.compare.repeating import Repeating
from sverify_cli.compare.twins import without_known_twins, without_twins
from sverify_cli.errors import NotFound
from sverify_cli.events import notice
from sverify_cli.formats.options import WriteOptions
from sverify_cli.operations.sides import Side
from sverify_cli.rows.bag import MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import find_column, named_types, require_columns
from sverify_cli.words import quoted


class TableDiff(ChangedRows):
    """What makes one file or version of another. Its rows are those of a `ChangeSet`."""

    def __init__(self, old: Side, new: Side, showing: Showing, *, by_standing_key: bool) -> None:
        self.old, self.new = old.label, new.label
        """Each side's path, or its name and version."""
        self._sides = old, new
        rows = in_common_schema(old.rows, new.rows)
        schema = projected(rows[0].schema, compared_columns(rows[0].schema, showing.ignore))
        old_types, new_types = named_types(old.rows.schema), named_types(new.rows.schema)
        self.added_columns = [name for name in schema.names if name not in old_types]
        self.removed_columns = [name for name in schema.names if name not in new_types]
        if by_standing_key:
            shared = [name for name in schema.names if name in old_types and name in new_types]
            showing = showing.by_standing_key(new.key or old.key, shared)
        key = require_columns(showing.key, schema.names, "--key")
        for side in self._sides:
            _require_key(side, key)
        if isinstance(new.rows, Repeating) and new.rows.earlier is old.rows:
            rows = without_known_twins(new.rows, key or schema.names)
        elif isinstance(old.rows, MemoryBag) and isinstance(new.rows, MemoryBag):
            rows = without_twins(*rows, key or schema.names, schema.names)
        difference = Difference(Change.between(*rows), old_types, new_types).ignoring(showing.ignore).in_any_order()
        # A key that an unchanged row has too is no less in doubt, so more than the change is searched.
        labelled = [(f"the rows of {side.label}", bag) for side, bag in zip(self._sides, rows, strict=True)]
        super().__init__(difference, schema, showing, repeated_keys(labelled, key) if key else None)
        if self.schema_change:
            notice(f"the columns differ: {self.schema_change}.{self._column_advice()}")

    def _column_advice(self) -> str:
        if alike := {old: new for old in self.removed_columns if (new := find_column(old, self.added_columns))}:
            flags = " ".join(f"--rename {shlex.quote(f'{old}={new}')}" for old, new in alike.items())
            return f" To match the names that differ only in case or spaces, pass {flags}."
        lone = [quoted(name) if "," in name else name for name in self.added_columns + self.removed_columns]
        if 0 < len(lone) < len(self._layout) and self.change:
            return f" To compare only the others, pass --ignore {shlex.quote(','.join(lone))}."
        return ""

    def _details(self) -> dict[str, str | None]:
        dropped = dict.fromkeys(name for side in self._sides for name in side.dropped)
        return super()._details() | {"Dropped": ", ".join(dropped)}

    @property
    def title(self) -> str:
        """Both sides."""
        return f"{self.old} → {self.new}"

    @property
    def write_options(self) -> WriteOptions:
        entry = self._sides[0].entry or self._sides[1].entry
        return WriteOptions(remembered=entry.read_options if entry else {})

    def suggested_key(self) -> str | None:
        """A column that is unique on both sides, and would pair some of the deletes and inserts as updates."""
        return likely_key(self.change, [side.rows for side in self._sides])


def _require_key(side: Side, key: list[str]) -> None:
    names = side.rows.schema.names
    if lacking := [name for name in key if name not in names]:
        theirs = find_column(lacking[0], names) or "NAME"
        raise NotFound(
            f"--key: {side.label} has no column {lacking[0]!r}. If it has another name there, "
            f"pass --rename {shlex.quote(f'{theirs}={lacking[0]}')}.",
            "no-column",
        )
