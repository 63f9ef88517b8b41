"""Writing a version to a Delta table exactly once: rows, contract and `txn` in one commit.

deltalake does not enforce `txn` versions. We decide from the contract in the table, and commit without retries on
the very snapshot that we inspected, so a racing writer makes the commit fail instead of doubling rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Literal

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError

from sverify_cli.connectors.base import Decision, Existing, Publication, VersionToPublish
from sverify_cli.connectors.delta import constraints
from sverify_cli.connectors.delta import log as delta_log
from sverify_cli.connectors.delta.commit import Obstacle, checkpoint_if_due, commit_change
from sverify_cli.connectors.delta.files import lacks_files
from sverify_cli.connectors.delta.rows import (
    delta_address,
    delta_batches,
    delta_errors,
    delta_schema,
    delta_snapshot,
    reason_of,
)
from sverify_cli.connectors.delta.table import (
    ALTERATION,
    FEED_ON,
    app_id,
    declare_invariants,
    has_feed,
    has_rows,
    require_holdable,
    require_removable,
    require_room_at,
    require_room_for_feed,
    require_room_in_partitions,
    require_unshared,
    require_writable,
    write_rows,
)
from sverify_cli.connectors.lake import in_types
from sverify_cli.contracts.record import FOOTER_KEY
from sverify_cli.errors import Refused, SverifyError, UnreadableInput
from sverify_cli.events import committed, notice
from sverify_cli.locations.location import TreeLocation
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import spooled
from sverify_cli.rows.types import plain_schema
from sverify_cli.store.entry import MAX_VERSION

Mode = Literal["append", "overwrite"]


class DeltaPublisher:
    """One publication to one table. Making it inspects the table and the rows, and commits nothing."""

    def __init__(self, version: VersionToPublish, place: TreeLocation) -> None:
        self._uri, self._options = delta_address(place)
        require_room_at(place)
        if version.contract.epoch > MAX_VERSION:
            raise Refused(
                f"the source versions add up to more than Delta's txn can hold, {MAX_VERSION}.", "delta-cannot-hold"
            )
        self._version, self._place = version, place
        with delta_errors(UnreadableInput, f"cannot open the Delta table {place}"):
            self._table = table = self._open() if DeltaTable.is_deltatable(self._uri, self._options) else None
            self._lacks_files = table is not None and lacks_files(table, place)
        if table is None:
            require_unshared(place, force=version.force)
            self._decision = version.decide(None)
        else:
            record = partial(delta_log.newest_record, place, table.version())
            self._decision = version.decide(Existing(record, partial(has_rows, table)))
        if self._lacks_files:
            notice(f"the Delta table {place} has lost a data file, so all of it is rewritten.")
            self._decision = Decision("everything")
        self._schema = schema = delta_schema(version.rows, version.contract.not_null)
        self._feeds = version.change_feed or (table is not None and has_feed(table))
        if self._feeds:
            require_room_for_feed(schema)
        if table is not None and self._decision.write != "nothing":
            require_writable(table, place, keeps_columns=self._has_our_columns(table))
            require_room_in_partitions(table, place, version.rows)
            if self._decision.write == "everything" and not self._feeds:  # Before any constraint is dropped for it.
                require_removable(table, place)
        require_holdable(pa.Table.from_batches(delta_batches(version.rows.head(1), schema), schema))
        self._checks = constraints.enforceable(version.contract.checks, schema, version.rows.schema)

    def publish(self) -> Publication:
        with self._committing():
            if (table := self._table) is not None and self._feeds and not has_feed(table):
                table.alter.set_table_properties(FEED_ON, **ALTERATION)
                committed(f"the change feed of the Delta table {self._place}")
            with nullcontext() if table is None else constraints.without_outdated(table, self._checks):
                mode, written = (None, 0) if self._decision.write == "nothing" else self._write()
            if mode:
                committed(f"{self._version} in the Delta table {self._place}")
            # Opened anew: a writer may have come since, and constraints must not be added to its table.
            self._table = table = self._open()
            if mode:
                checkpoint_if_due(table)
            is_ours = delta_log.newest_record(self._place, table.version()).contract == self._version.contract
            added = constraints.add_missing(table, self._checks if is_ours else {})
            if is_ours:
                declare_invariants(table)
        name, number, kept = self._version.name, self._version.number, len(self._version.rows) - written
        return Publication(
            name, number, "published" if mode else "unchanged", mode, written, table.version(), added, kept
        )

    def _open(self) -> DeltaTable:
        return DeltaTable(self._uri, storage_options=self._options)

    def _write(self) -> tuple[Mode, int]:
        table, change = self._table, self._decision.change
        if table is not None:
            try:
                if change is not None:
                    return self._write_change(table, change)
                if self._feeds and not self._lacks_files and self._has_our_columns(table):
                    # Overwriting would tell the feed's readers that every row has changed.
                    return self._write_change(table, self._change_from(table))
            except Obstacle as why:
                notice(f"the Delta table {self._place} {why}, so all of it is rewritten.")
            require_removable(table, self._place)
        breaks_feed = table is not None and self._feeds and (self._lacks_files or not self._keeps_columns_of(table))
        done = self._write_all("overwrite", self._version.rows)
        if breaks_feed:
            notice(
                f"the change feed of {self._place} cannot give the old rows as they were, since a column or a file is "
                "gone or altered. Its readers must load the table afresh, and go on from the version after this one."
            )
        return done

    def _write_change(self, table: DeltaTable, change: Change) -> tuple[Mode, int]:
        if not change.deletes:
            return self._write_all("append", change.inserts)
        change = Change(in_types(change.deletes, self._schema), in_types(change.inserts, self._schema))
        return "overwrite", commit_change(table, self._place, change, self._schema, self._version.contract)

    def _change_from(self, table: DeltaTable) -> Change:
        try:
            held = spooled(delta_snapshot(self._place, table.version()).stream())
        except UnreadableInput as error:
            if self._version.force:
                raise Obstacle("cannot be read") from None
            raise UnreadableInput(error.problem, hint="To overwrite them, pass --force.") from None
        return Change.between(in_types(held, self._schema), in_types(self._version.rows, self._schema))

    def _has_our_columns(self, table: DeltaTable) -> bool:
        theirs, ours = (
            (plain_schema(schema), [field.nullable for field in schema])
            for schema in (pa.schema(table.schema().to_arrow()), self._schema)
        )
        return bool(theirs == ours)

    def _keeps_columns_of(self, table: DeltaTable) -> bool:
        return set(plain_schema(pa.schema(table.schema().to_arrow()))) <= set(plain_schema(self._schema))

    def _write_all(self, mode: Mode, rows: Bag) -> tuple[Mode, int]:
        contract = self._version.contract
        properties = CommitProperties(
            custom_metadata={FOOTER_KEY: contract.to_json()},
            max_commit_retries=0,
            app_transactions=[Transaction(app_id(contract), contract.epoch)],
        )
        write = partial(write_rows, schema=self._schema, commit_properties=properties)
        batches = delta_batches(rows, self._schema)
        if self._table is None:
            feed = FEED_ON if self._feeds else None
            write(self._uri, batches=batches, mode="error", configuration=feed, storage_options=self._options)
        else:
            schema_mode = None if mode == "append" or self._has_our_columns(self._table) else "overwrite"
            write(self._table, batches=batches, mode=mode, schema_mode=schema_mode)
        return mode, len(rows)

    @contextmanager
    def _committing(self) -> Iterator[None]:
        try:
            yield
        except (SverifyError, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            if self._lost_a_race(error):
                raise Refused(
                    f"another writer committed to {self._place} meanwhile.", "conflict", hint="Publish again."
                ) from None
            # deltalake names neither a constraint that a row breaks, nor one whose column is gone.
            theirs = "" if self._table is None else ", ".join(constraints.foreign_constraints(self._table))
            hint = f"If one of its constraints {theirs} is in the way, drop that one." if theirs else ""
            raise SverifyError(f"cannot write the Delta table {self._place}: {reason_of(error)}", hint=hint) from None

    def _lost_a_race(self, error: BaseException) -> bool:
        """deltalake's errors do not tell a race from a denied request, but the log does."""
        if self._table is not None and not isinstance(error, CommitFailedError | FileExistsError):
            return False
        attempted = 0 if self._table is None else self._table.version() + 1
        with suppress(SverifyError, OSError):
            return bool(delta_log.commit_file(self._place, attempted).held_now(1))
        return False
