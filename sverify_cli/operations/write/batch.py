"""A proposal from a batch, as `apply` makes it: rows to insert, to delete and to upsert."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli.connectors.lookup import as_input
from sverify_cli.errors import Refused, UnreadableInput, UsageError
from sverify_cli.formats.change_file import load_change
from sverify_cli.formats.delivery import Delivery, EmptyInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import OP_COLUMN, ReadOptions
from sverify_cli.formats.read import load_line, read_grid, read_rows, table_rows
from sverify_cli.formats.target import Target
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.locations.seekable import Receipt
from sverify_cli.operations.read import Changes
from sverify_cli.operations.write.guards import require_unique_key
from sverify_cli.operations.write.origin import Origin, Write, spared_rows
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows, rows_with_keys
from sverify_cli.rows.placement import all_but
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import find_column, plain_schema, require_columns
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.proposal import Proposal
from sverify_cli.values.cast import Row, table_of
from sverify_cli.values.render import row_lines
from sverify_cli.words import FilePath

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class BatchFiles:
    """A batch as the command line takes it, opened."""

    changes: Sequence[Delivery] = ()
    inserts: Sequence[Delivery] = ()
    deletes: Sequence[Delivery] = ()
    upserts: Sequence[Delivery] = ()
    insert_rows: Sequence[str] = ()
    delete_rows: Sequence[str] = ()
    op_column: str = OP_COLUMN
    findings: Findings = field(default_factory=Findings)


@dataclass(frozen=True)
class Batch:
    deletes: MemoryBag
    inserts: MemoryBag
    upserts: MemoryBag
    deleted_keys: MemoryBag
    key: list[str]
    partial_upserts: Sequence[MemoryBag] = ()
    """Upserts that have only some of the columns."""

    @property
    def identity(self) -> str:
        """Stored in the log, so it must stay the same from release to release."""
        parts = (self.deletes, self.inserts, self.upserts, self.deleted_keys, *self.partial_upserts)
        return hashlib.sha256("".join(part.digest for part in parts).encode()).hexdigest()

    def resolve(self, name: str, rows: Bag) -> Change:
        """The net change that the batch makes to `rows`. Refuses what it cannot do."""
        if missing := rows.lacking(self.deletes):
            raise Refused(
                f"cannot delete {len(missing):,} row(s) that {name} does not hold, or holds fewer copies of:"
                + row_lines(missing),
                "row-not-found",
                hint=f"Compare with `sverify-cli snapshot {name}`.",
            )
        displaced = [self._displaced(name, rows)] if self.key else []
        completed = [self._completed(upserts, displaced[0]) for upserts in self.partial_upserts]
        deletes = MemoryBag.concat([self.deletes, *displaced])
        return Change.between(deletes, MemoryBag.concat([self.inserts, self.upserts, *completed])).loaded()

    def _completed(self, upserts: MemoryBag, displaced: MemoryBag) -> MemoryBag:
        """Whole rows: the columns that these upserts lack keep their values, and are NULL for a new key."""
        old, new = paired_rows(displaced, upserts, self.key)
        partners = np.full(len(upserts), -1)
        partners[new] = old
        given, kept = upserts.table(), displaced.table().take(pa.array(partners, mask=partners < 0))
        columns = [(given if name in given.schema.names else kept)[name] for name in kept.schema.names]
        return MemoryBag(pa.table(columns, schema=kept.schema))

    def _displaced(self, name: str, rows: Bag) -> MemoryBag:
        """The rows that upserts replace and that deletes by key remove."""
        inserted, *upserted = (
            MemoryBag(bag.table(self.key)) for bag in (self.inserts, self.upserts, *self.partial_upserts)
        )
        named = MemoryBag.concat([inserted, *upserted, self.deleted_keys])
        require_unique_key(named, self.key, "the batch")
        found = rows.select(rows_with_keys(rows, named)).loaded()
        found = self.deletes.lacking(found)
        require_unique_key(found, self.key, name)
        if taken := found.select(rows_with_keys(found, inserted)):
            raise Refused(
                f"{name} already has these keys:{row_lines(taken)}",
                "key-taken",
                hint="Use --upsert to replace their rows.",
            )
        if missing := MemoryBag(found.table(self.key)).lacking(self.deleted_keys):
            raise Refused(
                f"cannot delete {len(missing):,} key(s) that {name} does not hold:{row_lines(missing)}", "row-not-found"
            )
        return found


class FromBatch(Origin):
    operation = "apply"

    def __init__(self, given: Changes | BatchFiles, options: ReadOptions | None = None) -> None:
        self.options = options or ReadOptions()
        if isinstance(given, Changes):  # A rerun reads the batch twice, which an iterator does not allow.
            once = {side: list(rows) for side, rows in vars(given).items() if isinstance(rows, Iterator)}
            given = replace(given, **once)
        self._given = given

    def has_made(self, write: Write, entry: Entry) -> bool:
        return entry.batch == self._loaded(write, entry, layout_of(entry.contents)).identity

    def propose(self, write: Write) -> Proposal:
        head = write.head
        assert head is not None
        if write.guards.where is not None:
            raise UsageError("`where` is for `replace`. A batch names its own rows.")
        layout = self._layout(write, head)
        batch = self._loaded(write, head, layout)
        # The options describe this batch alone: only a whole delivery tells the source how its files look.
        write.details["batch"], write.checked_key = batch.identity, batch.key
        return write.changing(_grown(layout, batch.inserts.schema), partial(batch.resolve, write.table.name))

    def _layout(self, write: Write, head: Entry) -> pa.Schema:
        """The table's, with the columns that upserts may add."""
        layout = layout_of(head.contents)
        if isinstance(self._given, BatchFiles) and write.guards.allow_new_columns:
            for delivery in self._given.upserts:
                target = Target(layout, may_grow=True, is_batch=True, is_patch=True, key=write.key)
                with suppress(EmptyInput), self._given.findings.on_trial():
                    for part in read_rows(delivery, target, self.options_at(head)).patches():
                        layout = _grown(layout, part.schema)
        return layout

    def _loaded(self, write: Write, like: Entry, layout: pa.Schema) -> Batch:
        key = require_columns(write.guards.key, layout.names, "--key")
        target = Target(layout, required=key, is_batch=True, key=write.key, rows=partial(write.table.rows, like))
        if isinstance(given := self._given, Changes):
            target = replace(target, may_type_empty=False)
            deletes, inserts = (_python_rows(getattr(given, side), side, target) for side in ("deletes", "inserts"))
            nothing = MemoryBag.empty(plain_schema(layout))
            return Batch(deletes, inserts, nothing, MemoryBag(nothing.table(key)), key)
        reader = _BatchReader(given, self.options_at(like), write.guards.allow_empty)
        # A key changes what a batch's other parts mean, so a standing one applies only where one is needed.
        if not key and (given.upserts or reader.deletes_only_name(write.settings.key, target)):
            key = list(write.settings.key)
        if given.upserts and not key:
            raise UsageError("--upsert needs --key or a standing key, to know which row each one replaces.")
        with given.findings.reading(reader.options, strict=write.guards.strict):
            batch = reader.batch(replace(target, required=key), layout, key)
        if batch.deletes and (rejected := given.findings.rejected_keys()):
            spared = spared_rows(batch.deletes, batch.inserts, rejected)
            return replace(batch, deletes=batch.deletes.select(np.flatnonzero(all_but(spared, len(batch.deletes)))))
        return batch


class FromFiles(FromBatch):
    def __init__(
        self,
        files: Sequence[Sequence[FilePath]],
        lines: Sequence[Sequence[str]],
        op_column: str,
        options: ReadOptions | None,
    ) -> None:
        """`files` and `lines` are in the order of the fields of `BatchFiles`."""
        if not any((*files, *lines)):
            raise UsageError(
                "nothing to apply.",
                hint="Give a change file, --insert, --delete, --upsert, --insert-row or --delete-row.",
            )
        require_stdin_once(chain(*files))
        self._unopened = BatchFiles(insert_rows=lines[0], delete_rows=lines[1], op_column=op_column)
        super().__init__(self._unopened, options)
        self._groups = [[Receipt(locate(file)) for file in group] for group in files]
        self.receipts = list(chain(*self._groups))

    def open(self) -> None:
        changes, inserts, deletes, upserts = (
            [Delivery([as_input(each.location)], self._unopened.findings, [each]) for each in group]
            for group in self._groups
        )
        self._given = replace(self._unopened, changes=changes, inserts=inserts, deletes=deletes, upserts=upserts)


@dataclass(frozen=True)
class _BatchReader:
    files: BatchFiles
    options: ReadOptions
    allow_empty: bool

    def batch(self, target: Target, layout: pa.Schema, key: list[str]) -> Batch:
        files, options, schema = self.files, self.options, plain_schema(layout)
        changes = list(self._each(files.changes, lambda file: load_change(file, target, options, files.op_column)))
        deletes = [
            *(change.deletes.loaded() for change in changes),
            *self._lines(files.delete_rows, "--delete-row", target),
        ]
        inserts = [
            *(change.inserts.loaded() for change in changes),
            *self._rows(files.inserts, target),
            *self._lines(files.insert_rows, "--insert-row", target),
        ]
        patch = replace(target, is_patch=True)
        upserts = list(chain(*self._each(files.upserts, lambda file: read_rows(file, patch, options).patches())))
        deleted_keys = []
        if key:
            others = [name for name in schema.names if name not in key]
            deleted_keys = self._rows(
                files.deletes, replace(target, layout=projected(layout, key), ignored=others, may_type_empty=False)
            )
        else:
            deletes += self._rows(files.deletes, replace(target, is_deletion=True))
        # A column that never had a value takes the type of its first ones, and then has it in every part.
        fields = (field for rows in (*deletes, *inserts, *upserts) for field in rows.schema)
        if typed := [field for field in fields if field.type not in (pa.string(), schema.field(field.name).type)]:
            layout = _grown(layout, pa.schema(typed[:1]))
            return self.batch(replace(target, layout=layout), layout, key)
        nothing = MemoryBag.empty(schema)
        return Batch(
            MemoryBag.concat([nothing, *deletes]),
            MemoryBag.concat([nothing, *inserts]),
            MemoryBag.concat([nothing, *(rows for rows in upserts if rows.schema == schema)]),
            MemoryBag.concat([MemoryBag.empty(projected(schema, key)), *deleted_keys]),
            key,
            [rows for rows in upserts if rows and rows.schema != schema],
        )

    def deletes_only_name(self, key: Sequence[str], target: Target) -> bool:
        """Whether a file of rows to delete has the columns of a key and no others."""
        with self.files.findings.on_trial():
            grids = list(
                self._each(self.files.deletes if key else (), lambda file: read_grid(file, target, self.options))
            )
        return any({find_column(name, target.names) for name in grid.names} == set(key) for grid in grids)

    def _each(self, deliveries: Sequence[Delivery], load: Callable[[Delivery], Loaded]) -> Iterator[Loaded]:
        for delivery in deliveries:
            try:
                yield load(delivery)
            except EmptyInput as error:
                if not self.allow_empty:
                    raise UnreadableInput(
                        str(error), hint="If this is a night with no rows, pass --allow-empty."
                    ) from None

    def _rows(self, deliveries: Sequence[Delivery], target: Target) -> list[MemoryBag]:
        return list(self._each(deliveries, lambda file: read_rows(file, target, self.options).feed(Stream.loaded)))

    def _lines(self, texts: Sequence[str], option: str, target: Target) -> list[MemoryBag]:
        return [load_line(text, option, target, self.options, self.files.findings) for text in texts]


def _grown(layout: pa.Schema, read: pa.Schema) -> pa.Schema:
    """With the columns that were read besides, and the types that were read otherwise."""
    known = plain_schema(layout)
    for column in read:
        if column.name not in known.names:
            layout = layout.append(column)
        elif column.type != known.field(column.name).type:
            layout = layout.set(known.names.index(column.name), column)
    return layout


def _python_rows(rows: pa.Table | Iterable[Row] | None, label: str, target: Target) -> MemoryBag:
    if isinstance(rows, pa.RecordBatch):
        rows = pa.Table.from_batches([rows])
    table = rows if isinstance(rows, pa.Table) else table_of(() if rows is None else rows, target.layout)
    return table_rows(table, label, target, ReadOptions(), Findings()).feed(Stream.loaded)
