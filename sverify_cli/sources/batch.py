"""What `apply` is given, and how that becomes plain deletes and inserts."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Self

import pyarrow as pa

from sverify_cli.errors import Refused, UsageError
from sverify_cli.formats.change_file import OP_COLUMN, load_change
from sverify_cli.formats.columns import Target
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import load_line, load_table, read_rows
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import plain_schema, require_columns
from sverify_cli.sources.guards import Guards
from sverify_cli.sources.results import Changes
from sverify_cli.values.python_rows import Row, table_of
from sverify_cli.values.render import row_lines
from sverify_cli.words import FilePath


@dataclass(frozen=True)
class BatchFiles:
    """A batch as the command line takes it."""

    changes: Sequence[Delivery] = ()
    inserts: Sequence[Delivery] = ()
    deletes: Sequence[Delivery] = ()
    upserts: Sequence[Delivery] = ()
    insert_rows: Sequence[str] = ()
    delete_rows: Sequence[str] = ()
    op_column: str = OP_COLUMN

    @classmethod
    @contextmanager
    def opened(
        cls, files: Sequence[Sequence[FilePath]], lines: Sequence[Sequence[str]], op_column: str
    ) -> Iterator[Self]:
        """`files` and `lines` are in the order of the fields. Pipes are drained here, before any lock is taken."""
        if not any((*files, *lines)):
            raise UsageError(
                "nothing to apply. Give a change file, --insert, --delete, --upsert, --insert-row or --delete-row."
            )
        require_stdin_once(chain(*files))
        with ExitStack() as closing:
            changes, inserts, deletes, upserts = (
                [closing.enter_context(Delivery.open(locate(file))) for file in group] for group in files
            )
            yield cls(changes, inserts, deletes, upserts, lines[0], lines[1], op_column)


@dataclass(frozen=True)
class Batch:
    deletes: MemoryBag
    inserts: MemoryBag
    upserts: MemoryBag
    deleted_keys: MemoryBag
    key: list[str]

    @property
    def identity(self) -> str:
        """Stored in the log, so it must stay the same from release to release."""
        parts = (self.deletes, self.inserts, self.upserts, self.deleted_keys)
        return hashlib.sha256("".join(part.digest for part in parts).encode()).hexdigest()

    def resolve(self, name: str, rows: Bag, guards: Guards) -> Change:
        """The net change that the batch makes to `rows`. Refuses what it cannot do."""
        if missing := rows.lacking(self.deletes):
            raise Refused(
                f"cannot delete {len(missing):,} row(s) that {name} does not hold, or holds fewer copies of. "
                f"Compare with `sverify-cli snapshot {name}`:{row_lines(missing)}",
                "row-not-found",
            )
        deletes = MemoryBag.concat([self.deletes, self._displaced(name, rows, guards)]) if self.key else self.deletes
        return Change.between(deletes, MemoryBag.concat([self.inserts, self.upserts])).loaded()

    def _displaced(self, name: str, rows: Bag, guards: Guards) -> MemoryBag:
        """The rows that upserts replace and that deletes by key remove."""
        inserted, upserted = MemoryBag(self.inserts.table(self.key)), MemoryBag(self.upserts.table(self.key))
        named = MemoryBag.concat([inserted, upserted, self.deleted_keys])
        guards.check_unique_key(named, "the batch")
        found = rows.select(rows_with_keys(rows, named)).loaded()
        found = self.deletes.lacking(found)
        guards.check_unique_key(found, name)
        if taken := found.select(rows_with_keys(found, inserted)):
            raise Refused(
                f"{name} already has these keys. Use --upsert to replace their rows:{row_lines(taken)}", "key-taken"
            )
        if missing := MemoryBag(found.table(self.key)).lacking(self.deleted_keys):
            raise Refused(
                f"cannot delete {len(missing):,} key(s) that {name} does not hold:{row_lines(missing)}", "row-not-found"
            )
        return found


def load_batch(given: Changes | BatchFiles, layout: pa.Schema, options: ReadOptions, key: Sequence[str]) -> Batch:
    schema, target = plain_schema(layout), Target(layout)
    key = require_columns(key, schema.names, "--key")
    nothing, no_keys = MemoryBag.empty(schema), MemoryBag.empty(projected(schema, key))
    if isinstance(given, Changes):
        return Batch(
            _python_rows(given.deletes, "deletes", layout),
            _python_rows(given.inserts, "inserts", layout),
            nothing,
            no_keys,
            key,
        )
    if given.upserts and not key:
        raise UsageError("--upsert needs --key, to know which row each one replaces.")

    def files(deliveries: Sequence[Delivery], shape: Target = target) -> list[MemoryBag]:
        return [read_rows(delivery, shape, options).feed(Stream.loaded) for delivery in deliveries]

    def lines(texts: Sequence[str], option: str) -> list[MemoryBag]:
        return [load_line(text, option, target, options) for text in texts]

    changes = [load_change(delivery, layout, options, given.op_column) for delivery in given.changes]
    key_target = Target(projected(layout, key), ignored=[name for name in schema.names if name not in key])
    deletes = [*(change.deletes.loaded() for change in changes), *lines(given.delete_rows, "--delete-row")]
    inserts = [
        *(change.inserts.loaded() for change in changes),
        *files(given.inserts),
        *lines(given.insert_rows, "--insert-row"),
    ]
    return Batch(
        MemoryBag.concat([nothing, *deletes, *files(() if key else given.deletes)]),
        MemoryBag.concat([nothing, *inserts]),
        MemoryBag.concat([nothing, *files(given.upserts)]),
        MemoryBag.concat([no_keys, *files(given.deletes if key else (), key_target)]),
        key,
    )


def _python_rows(rows: pa.Table | Iterable[Row] | None, label: str, layout: pa.Schema) -> MemoryBag:
    if isinstance(rows, pa.RecordBatch):
        rows = pa.Table.from_batches([rows])
    table = rows if isinstance(rows, pa.Table) else table_of(() if rows is None else rows, layout)
    return load_table(table, label, Target(layout))
