"""A proposal from a batch, as `apply` makes it: rows to insert, to delete and to upsert."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UnreadableInput, UsageError
from sverify_cli.formats.change_file import load_change
from sverify_cli.formats.delivery import Delivery, EmptyInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import OP_COLUMN, ReadOptions
from sverify_cli.formats.read import load_line, read_rows, table_rows
from sverify_cli.formats.target import Target
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.operations.results import Changes
from sverify_cli.operations.settings import Guards
from sverify_cli.operations.write.guards import require_unique_key
from sverify_cli.operations.write.write import Origin, Write
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows, rows_with_keys
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import plain_schema, require_columns
from sverify_cli.store.entry import Entry
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.proposal import Proposal
from sverify_cli.values.python_rows import Row, table_of
from sverify_cli.values.render import row_lines
from sverify_cli.words import FilePath

Loaded = TypeVar("Loaded")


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
    findings: Findings = field(default_factory=Findings)

    @classmethod
    def opened(cls, files: Sequence[Sequence[FilePath]], lines: Sequence[Sequence[str]], op_column: str) -> Self:
        """`files` and `lines` are in the order of the fields. Pipes are drained here, before any lock is taken."""
        if not any((*files, *lines)):
            raise UsageError(
                "nothing to apply. Give a change file, --insert, --delete, --upsert, --insert-row or --delete-row."
            )
        require_stdin_once(chain(*files))
        findings = Findings()
        changes, inserts, deletes, upserts = ([Delivery([locate(file)], findings) for file in group] for group in files)
        return cls(changes, inserts, deletes, upserts, lines[0], lines[1], op_column, findings)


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
                f"cannot delete {len(missing):,} row(s) that {name} does not hold, or holds fewer copies of. "
                f"Compare with `sverify-cli snapshot {name}`:{row_lines(missing)}",
                "row-not-found",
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
                f"{name} already has these keys. Use --upsert to replace their rows:{row_lines(taken)}", "key-taken"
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
        return entry.batch == self._loaded(write, entry).identity

    def propose(self, write: Write) -> Proposal:
        head, name = write.head, write.table.name
        assert head is not None
        before, batch = write.table.rows(head), self._loaded(write, head)
        # The options describe this batch alone: only a whole delivery tells the source how its files look.
        write.details["batch"] = batch.identity
        proposal = Proposal.of_change(head, before, batch.resolve(name, before))
        return replace(proposal, checked_key=batch.key)

    def _loaded(self, write: Write, like: Entry) -> Batch:
        guards = write.guards
        # A key changes what a batch's other parts mean, so a standing one applies only where one is needed.
        if isinstance(self._given, BatchFiles) and self._given.upserts and not guards.key:
            guards = replace(guards, key=write.settings.key)
        return _load(self._given, layout_of(like.contents), self.options_at(like), guards)


def _load(given: Changes | BatchFiles, layout: pa.Schema, options: ReadOptions, guards: Guards) -> Batch:
    schema = plain_schema(layout)
    key = require_columns(guards.key, schema.names, "--key")
    target = Target(layout, required=key, is_batch=True)
    nothing, no_keys = MemoryBag.empty(schema), MemoryBag.empty(projected(schema, key))
    if isinstance(given, Changes):
        return Batch(
            _python_rows(given.deletes, "deletes", target),
            _python_rows(given.inserts, "inserts", target),
            nothing,
            no_keys,
            key,
        )
    if given.upserts and not key:
        raise UsageError("--upsert needs --key or a standing key, to know which row each one replaces.")

    def each(deliveries: Sequence[Delivery], load: Callable[[Delivery], Loaded]) -> Iterator[Loaded]:
        for delivery in deliveries:
            try:
                yield load(delivery)
            except EmptyInput as error:
                if not guards.allow_empty:
                    raise UnreadableInput(f"{error} If this is a night with no rows, pass --allow-empty.") from None

    def files(deliveries: Sequence[Delivery], shape: Target = target) -> list[MemoryBag]:
        return list(each(deliveries, lambda delivery: read_rows(delivery, shape, options).feed(Stream.loaded)))

    def lines(texts: Sequence[str], option: str) -> list[MemoryBag]:
        return [load_line(text, option, target, options, given.findings) for text in texts]

    with given.findings.reading(options, strict=guards.strict):
        changes = list(each(given.changes, lambda delivery: load_change(delivery, layout, options, given.op_column)))
        others = [name for name in schema.names if name not in key]
        key_target = replace(target, layout=projected(layout, key), ignored=others)
        deletes = [*(change.deletes.loaded() for change in changes), *lines(given.delete_rows, "--delete-row")]
        inserts = [
            *(change.inserts.loaded() for change in changes),
            *files(given.inserts),
            *lines(given.insert_rows, "--insert-row"),
        ]
        patch = replace(target, is_patch=True)
        upserts = list(chain(*each(given.upserts, lambda delivery: read_rows(delivery, patch, options).patches())))
        return Batch(
            MemoryBag.concat(
                [nothing, *deletes, *files(() if key else given.deletes, replace(target, is_deletion=True))]
            ),
            MemoryBag.concat([nothing, *inserts]),
            MemoryBag.concat([nothing, *(rows for rows in upserts if rows.schema == schema)]),
            MemoryBag.concat([no_keys, *files(given.deletes if key else (), key_target)]),
            key,
            [rows for rows in upserts if rows and rows.schema != schema],
        )


def _python_rows(rows: pa.Table | Iterable[Row] | None, label: str, target: Target) -> MemoryBag:
    if isinstance(rows, pa.RecordBatch):
        rows = pa.Table.from_batches([rows])
    table = rows if isinstance(rows, pa.Table) else table_of(() if rows is None else rows, target.layout)
    return table_rows(table, label, target, ReadOptions(), Findings()).feed(Stream.loaded)
