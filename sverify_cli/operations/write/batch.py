"""A proposal from a batch, as `apply` makes it: rows to insert, to delete and to upsert."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UnreadableInput, UsageError, listed
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import load_change, load_line, read_grid, read_rows, table_rows
from sverify_cli.formats.target import Target
from sverify_cli.formats.text import EmptyInput
from sverify_cli.locations.parts import received
from sverify_cli.operations.write.delivery_guards import require_accepted
from sverify_cli.operations.write.guards import require_unique_key
from sverify_cli.operations.write.origin import Origin, Write, delivery_of, spared_rows
from sverify_cli.rows.bag import Bag, MemoryBag, Stream, projected
from sverify_cli.rows.buffers import all_but
from sverify_cli.rows.change import Change, paired_rows, rows_with_keys
from sverify_cli.rows.types import find_column, plain_schema, require_columns
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.proposal import Proposal
from sverify_cli.values.convert import Row, table_of
from sverify_cli.values.render import row_lines
from sverify_cli.words import FilePath

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Batch:
    deletes: MemoryBag
    inserts: MemoryBag
    upserts: MemoryBag
    deleted_keys: MemoryBag
    key: list[str]
    partial_upserts: Sequence[MemoryBag]
    """Upserts that have only some of the columns."""
    possible_patches: Sequence[MemoryBag]
    """Those of `upserts` that are JSON objects without some keys, in only the columns that they have."""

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
        for patch in self.possible_patches:
            stored = displaced[0].select(rows_with_keys(displaced[0], MemoryBag(patch.table(self.key)))).table()
            lacking = stored.drop_columns(patch.schema.names)
            if erased := [each for each in lacking.column_names if lacking[each].null_count < len(lacking)]:
                raise Refused(
                    f"some upserts lack {listed(erased)}, where {name} has a value, so nothing was changed.",
                    "emptied",
                    hint="Pass --fill-missing to keep those values, or --accept emptied to make them NULL.",
                )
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


@dataclass
class FromBatch(Origin):
    """Rows in files, in lines of CSV, or as Python gives them."""

    files: Mapping[str, Sequence[FilePath]] = field(default_factory=dict)
    """By their role: "changes", "inserts", "deletes" or "upserts"."""
    insert_rows: Sequence[str] = ()
    delete_rows: Sequence[str] = ()
    op_column: str = "_op"
    options: ReadOptions = field(default_factory=ReadOptions)
    python_rows: Mapping[str, pa.Table | Iterable[Row] | None] = field(default_factory=dict)
    """The "inserts" and the "deletes"."""
    operation = "apply"

    def __post_init__(self) -> None:
        if not any((*self.files.values(), self.insert_rows, self.delete_rows, self.python_rows)):
            hint = "Give a change file, --insert, --delete, --upsert, --insert-row or --delete-row."
            raise UsageError("nothing to apply.", hint=hint)
        self._findings = Findings()
        self.receipts = received(list(chain(*self.files.values())))
        self._roles = [role for role, paths in self.files.items() for _ in paths]
        # A rerun reads the batch twice, which an iterator does not allow.
        self._given = {side: list(it) if isinstance(it, Iterator) else it for side, it in self.python_rows.items()}

    def open(self) -> None:
        self._deliveries = [delivery_of([receipt], self._findings) for receipt in self.receipts]

    def has_made(self, write: Write, entry: Entry) -> bool:
        return entry.batch == self._read(write, entry).identity

    def propose(self, write: Write) -> Proposal:
        head = write.head
        assert head is not None
        if write.guards.where is not None:
            raise UsageError("`where` is for `replace`. A batch names its own rows.")
        batch = self._read(write, head)
        # The options describe this batch alone: only a whole delivery tells the source how its files look.
        write.details["batch"], write.checked_key = batch.identity, batch.key
        layout = _grown(layout_of(head.contents), batch.inserts.schema)
        return write.changing(layout, partial(batch.resolve, write.table.name))

    def _read(self, write: Write, like: Entry) -> Batch:
        """In the types of a version. The target's `required` columns are the batch's key."""
        layout, options = layout_of(like.contents), self.options_at(like)
        key = require_columns(write.guards.key, layout.names, "--key")
        target = Target(layout, required=key, is_batch=True, key=write.key, rows=partial(write.table.rows, like))
        for delivery in self._files("upserts") if write.guards.allow_new_columns else ():
            growing = Target(target.layout, may_grow=True, is_batch=True, is_patch=True, key=write.key)
            with suppress(EmptyInput), self._findings.on_trial():
                schema = read_rows(delivery, growing, options).feed(Stream.loaded).schema
                target = replace(target, layout=_grown(target.layout, schema))
        has_upserts, standing = "upserts" in self._roles, write.settings.key
        # A key changes what a batch's other parts mean, so a standing one applies only where one is needed.
        if standing and not target.required and (has_upserts or self._deletes_are_keys(write, target, options)):
            target = replace(target, required=standing)
        if has_upserts and not target.required:
            raise UsageError("--upsert needs --key or a standing key, to know which row each one replaces.")
        with self._findings.reading(options, strict=write.guards.strict):
            batch = self._batch(write, target, options)
        if reasons := [reason for delivery in self._deliveries for reason in delivery.partial]:
            write.details["accepted"] = require_accepted(write.table.name, {"partial": " ".join(reasons)}, write.guards)
        if batch.deletes and (rejected := self._findings.rejected_keys()):
            spared = spared_rows(batch.deletes, batch.inserts, rejected)
            return replace(batch, deletes=batch.deletes.select(np.flatnonzero(all_but(spared, len(batch.deletes)))))
        return batch

    def _batch(self, write: Write, target: Target, options: ReadOptions) -> Batch:
        def rows(role: str, target: Target) -> list[MemoryBag]:
            return self._each(write, role, lambda file: read_rows(file, target, options).feed(Stream.loaded))

        def inline(side: str, flag: str, lines: Sequence[str]) -> list[MemoryBag]:
            if (given := self._given.get(side)) is not None:
                return [_python_rows(given, side, replace(target, may_type_empty=False))]
            return [load_line(text, flag, target, options, self._findings) for text in lines]

        layout, schema, key = target.layout, plain_schema(target.layout), list(target.required)
        changes = self._each(write, "changes", lambda file: load_change(file, target, options, self.op_column))
        deletes = [change.deletes.loaded() for change in changes] + inline("deletes", "--delete-row", self.delete_rows)
        inserts = [change.inserts.loaded() for change in changes] + rows("inserts", target)
        inserts += inline("inserts", "--insert-row", self.insert_rows)
        upserts, patches = list[MemoryBag](), list[MemoryBag]()

        def read_upserts(file: Delivery) -> None:
            reader = read_rows(file, replace(target, is_patch=True), options)
            parts = reader.patches(whole := reader.feed(Stream.loaded))
            upserts.extend(parts if options.fill_missing else [whole])
            patches.extend(() if options.fill_missing or "emptied" in write.guards.accept else parts)

        self._each(write, "upserts", read_upserts)
        deleted_keys = []
        if key:
            others = [name for name in schema.names if name not in key]
            only_keys = replace(target, layout=projected(layout, key), ignored=others, may_type_empty=False)
            deleted_keys = rows("deletes", only_keys)
        else:
            deletes += rows("deletes", replace(target, is_deletion=True))
        # A column that never had a value takes the type of its first ones, and then has it in every part.
        columns = (column for rows in (*deletes, *inserts, *upserts) for column in rows.schema)
        if typed := [each for each in columns if each.type not in (pa.string(), schema.field(each.name).type)]:
            return self._batch(write, replace(target, layout=_grown(layout, pa.schema(typed[:1]))), options)
        nothing = MemoryBag.empty(schema)
        return Batch(
            MemoryBag.concat([nothing, *deletes]),
            MemoryBag.concat([nothing, *inserts]),
            MemoryBag.concat([nothing, *(rows for rows in upserts if rows.schema == schema)]),
            MemoryBag.concat([MemoryBag.empty(projected(schema, key)), *deleted_keys]),
            key,
            [rows for rows in upserts if rows and rows.schema != schema],
            [rows for rows in patches if rows.schema != schema],
        )

    def _deletes_are_keys(self, write: Write, target: Target, options: ReadOptions) -> bool:
        """Whether a file of rows to delete has the columns of the standing key and no others."""
        with self._findings.on_trial():
            grids = self._each(write, "deletes", lambda file: read_grid(file, target, options))
        columns = ({find_column(name, target.names) for name in grid.names} for grid in grids)
        return any(each == set(write.settings.key) for each in columns)

    def _files(self, role: str) -> list[Delivery]:
        return [delivery for delivery, its in zip(self._deliveries, self._roles, strict=True) if its == role]

    def _each(self, write: Write, role: str, load: Callable[[Delivery], Loaded]) -> list[Loaded]:
        loaded = []
        for delivery in self._files(role):
            try:
                loaded.append(load(delivery))
            except EmptyInput as error:
                if not write.guards.allow_empty:
                    hint = "If this is a night with no rows, pass --allow-empty."
                    raise UnreadableInput(str(error), hint=hint) from None
        return loaded


def _grown(layout: pa.Schema, read: pa.Schema) -> pa.Schema:
    """With the columns that were read besides, and the types that were read otherwise."""
    known = plain_schema(layout)
    for column in read:
        if column.name not in known.names:
            layout = layout.append(column)
        elif column.type != known.field(column.name).type:
            layout = layout.set(known.names.index(column.name), column)
    return layout


def _python_rows(rows: pa.Table | Iterable[Row], label: str, target: Target) -> MemoryBag:
    if isinstance(rows, pa.RecordBatch):
        rows = pa.Table.from_batches([rows])
    table = rows if isinstance(rows, pa.Table) else table_of(rows, target.layout)
    return table_rows(table, label, target, ReadOptions(), Findings()).feed(Stream.loaded)
