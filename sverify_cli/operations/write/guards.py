"""Conditions on a write."""

from collections.abc import Sequence
from dataclasses import dataclass

from sverify_cli.compare.difference import Recast, describe_schema_change
from sverify_cli.errors import Refused
from sverify_cli.formats.options import exceeds, require_share
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import repeated_rows, rows_with_keys
from sverify_cli.rows.types import named_types, require_columns
from sverify_cli.rules.check import Tables, no_tables, require
from sverify_cli.rules.model import parse_rules
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.values.render import row_lines
from sverify_cli.words import keep_as_list


@dataclass(frozen=True, kw_only=True)
class Guards:
    """Conditions on a write. Each is the command-line flag of the same name."""

    dry_run: bool = False
    require: Sequence[str] = ()
    max_delete: int | str | None = None
    expect_version: int | None = None
    if_changed: bool = False
    idempotent: bool = False
    key: Sequence[str] = ()
    allow_schema_change: bool = False
    allow_empty: bool = False
    any_order: bool = False
    allow_new_columns: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        for name in ("require", "key"):
            keep_as_list(self, name)
        if self.max_delete is not None:
            require_share(self.max_delete, "--max-delete")
        parse_rules(self.require)

    def check_expected_version(self, name: str, head: Entry | None) -> None:
        """Refuse unless the table is at `expect_version`."""
        if self.expect_version is not None and (head is None or head.version != self.expect_version):
            actual = "does not exist" if head is None else f"is at v{head.version}"
            raise Refused(
                f"{name} {actual}, but --expect-version is {self.expect_version}. Read it again, then retry.",
                "unexpected-version",
            )

    def check_delivery(self, name: str, head: Entry, contents: Contents) -> None:
        """Refuse a replacement that is empty or has another schema, unless that is allowed."""
        if head.contents.rows and not contents.rows and not self.allow_empty:
            raise Refused(
                f"the delivery has no rows, while {name} has {head.contents.rows:,}: it probably failed. "
                "To empty the table, pass --allow-empty.",
                "empty-delivery",
            )
        difference = describe_schema_change(head.contents.types, contents.types)
        if difference and not (self.allow_schema_change or self.allow_new_columns):
            raise Refused(
                f"the schema differs: {difference}. If this is meant, pass --allow-schema-change.", "schema-change"
            )

    def check_unique_key(self, rows: Bag, among: str) -> None:
        """Refuse rows that share a `key`."""
        key = require_columns(self.key, rows.schema.names, "--key")
        if key and len(repeated := repeated_rows(rows, key)):
            raise Refused(
                f"the key ({', '.join(key)}) repeats in {among}. Correct the rows, or add columns to --key:"
                + row_lines(rows.select(repeated)),
                "repeated-key",
            )

    def check_outcome(
        self, name: str, head: Entry | None, change: Change, after: Bag, tables: Tables = no_tables
    ) -> None:
        """Refuse a write that loses more than `max_delete` or breaks a rule of `require`."""
        if head is not None and self.max_delete is not None:
            self._check_deletes(name, head, self.max_delete, change.deletes, after)
        require(after, parse_rules(self.require), f"{name} would break a rule, so nothing was changed:", tables)

    def _check_deletes(self, name: str, head: Entry, limit: int | str, deletes: Bag, after: Bag) -> None:
        had, count, what = head.contents.rows, len(deletes), "row(s)"
        if exceeds(count, limit, had) and (key := require_columns(self.key, after.schema.names, "--key")):
            gone = MemoryBag(deletes.table(key))
            remaining = Recast(after, gone.schema)
            still_there = remaining.select(rows_with_keys(remaining, gone)).loaded()
            count, what = count - len(rows_with_keys(gone, still_there)), "key(s)"
        if exceeds(count, limit, had):
            cure = "Check that the delivery is whole, or raise the limit."
            if not self.key and head.contents.types != named_types(after.schema):
                cure = "The rows changed because the columns did. Pass --key COLS to count only the keys that are gone."
            raise Refused(
                f"{name} would lose {count:,} {what} of {had:,} ({count / had:.1%}), more than --max-delete {limit}. "
                + cure,
                "too-many-deletes",
            )
