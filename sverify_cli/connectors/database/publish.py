"""Writing a version to a database table exactly once: rows, constraints and contract in one transaction.

The table is locked before its contract is read, so a second publisher waits and then decides on what the first wrote.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Literal

import pyarrow as pa

from sverify_cli.connectors.base import DatabasePublication, Decision, Existing, VersionToPublish
from sverify_cli.connectors.database.connect import transaction
from sverify_cli.connectors.database.ledger import LEDGER, Receipt, file_receipt, receipt_of, require_text
from sverify_cli.connectors.database.session import DatabaseSession, turned_down
from sverify_cli.connectors.database.shape import Constraint, TableName, TableShape
from sverify_cli.connectors.database.writing import STAGE, TableWriting
from sverify_cli.contracts.found import Found, no_record
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import InvalidContract, Refused, UsageError, listed
from sverify_cli.events import committed, notice
from sverify_cli.locations.database import Database
from sverify_cli.rows.buffers import is_nested
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import repeated_rows
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique
from sverify_cli.store.locks import lock_timeout
from sverify_cli.values.render import row_lines

Mode = Literal["append", "merge", "overwrite"]
_PAST_POLICIES = "Publish as a role with BYPASSRLS, or as the table's owner without FORCE ROW LEVEL SECURITY."


def publish_to_database(version: VersionToPublish, database: Database) -> DatabasePublication:
    """With no key, the one that the table was last published with is taken."""
    schema, contract, force = version.rows.schema, version.contract, version.force
    key = require_columns(version.key, schema.names, "--key")
    typed = require_text(version.name if database.table is None else database.table)
    # The key's block ends last, because only the transaction's end makes a refusal of the database's error.
    with ExitStack() as outer, transaction(database, writes=True, patience=lock_timeout()) as session:
        if (table := session.resolve(typed)).name.lower() in (LEDGER, STAGE):
            raise UsageError(f"the name {table.name} is taken for our own use.", hint="Choose another --table.")
        session.lock(table)
        present = session.columns(table)
        exists, lost = present is not None, [name for name in present or () if name not in schema.names]
        if session.hides_rows(table):
            raise turned_down(database, f"row-level security may hide rows of {table} from this role.", _PAST_POLICIES)
        receipt = receipt_of(session, table) if exists else None
        decision = _decide(version, session, table, receipt, lost) if exists else version.decide(None)
        key = outer.enter_context(_publishing_key(version, key, receipt.key if receipt else [], decision))
        new_receipt = Receipt(contract.to_json(), len(version.rows), key, schema, is_watched=True)

        shape, left_out = _shape_for(session, table, schema, contract, key)
        with session.keeping_attachments(table):
            if decision.write != "nothing":
                session.pause_watching(table)
            cleared = session.loosen(shape, _not_null_in(receipt))
            has_rows = exists and not cleared
            change = _change_for(decision, version) if has_rows else None
            writing = TableWriting(session, shape, key, version, has_rows=has_rows)
            inserted, updated, deleted = writing.everything() if change is None else writing.change(change)
            added = _rules_named(writing.tighten(), shape)
        if (mode := _mode_of(decision, change)) or receipt != new_receipt:
            file_receipt(session, table, new_receipt)
    if mode or added:
        committed(f"{version} in {database.name}, table {table}")
    if force and lost:
        notice(f"dropped the column(s) {listed(lost)} of {table}, which {version} does not have.")
    for rule in left_out if mode == "overwrite" else ():
        notice(
            f"{rule} may not mean the same in {session.product}, so it is no constraint there. The contract keeps it."
        )
    return DatabasePublication(
        version.name,
        version.number,
        "published" if mode else "unchanged",
        mode,
        inserted + updated,
        added,
        database.name,
        str(table),
        inserted,
        updated,
        cleared + deleted,
    )


def record_of(session: DatabaseSession, table: TableName, receipt: Receipt | None) -> Found:
    location = f"{session.database.name}, table {table}"
    if receipt is None:
        raise no_record(location, f"{LEDGER} has no row for it")
    return Found(location, "database", receipt.contract, location, stale=receipt.edit_to(session, table))


def _decide(
    version: VersionToPublish, session: DatabaseSession, table: TableName, receipt: Receipt | None, lost: list[str]
) -> Decision:
    """A refusal that --force overrides also names the columns that would be `lost` by it."""
    existing = Existing(partial(record_of, session, table, receipt), lambda: session.count(table.sql) > 0)
    try:
        decision = version.decide(existing)
    except Refused as refusal:
        if lost and refusal.code in ("foreign-table", "history-differs"):
            refusal.hint = f"{refusal.hint} That also drops the column(s) {listed(lost)}, with their values.".strip()
        raise
    # --force also mends edits that were made while no trigger watched.
    return Decision("everything") if version.force else decision


def _not_null_in(receipt: Receipt | None) -> list[str]:
    with suppress(InvalidContract):
        return Contract.from_json(receipt.contract).not_null if receipt else []
    return []


def _change_for(decision: Decision, version: VersionToPublish) -> Change | None:
    """None if everything is to be written. A column that was just added is NULL in the rows that are there."""
    if decision.write == "nothing":
        return Change.none(version.rows.schema)
    if decision.earlier is not None and set(decision.earlier.schema) <= set(version.rows.schema):
        from sverify_cli.compare.difference import Recast

        return Change.between(Recast(decision.earlier, version.rows.schema), version.rows)
    return decision.change


def _mode_of(decision: Decision, change: Change | None) -> Mode | None:
    if change is None:
        return "overwrite"
    return None if decision.write == "nothing" else "merge" if change.deletes else "append"


def _rules_named(names: set[str], shape: TableShape) -> list[str]:
    rules = [str(NotNull(column)) for column in shape.not_null if column in names]
    return list(dict.fromkeys([*rules, *(each.rule for each in (*shape.indexes, *shape.checks) if each.name in names)]))


@contextmanager
def _publishing_key(
    version: VersionToPublish, given: list[str], earlier: list[str], decision: Decision
) -> Iterator[list[str]]:
    """The `earlier` key stays while it can, since foreign keys may rest on its index.

    Where that index will refuse a repeat, the version is scanned only to explain a refusal.
    """
    earlier = earlier if set(earlier) <= set(version.rows.schema.names) else []
    key = given or earlier
    if key and key == earlier and _index_suffices(decision, key):
        try:
            yield key
        except Refused:
            _require_unique(version, key, is_given=bool(given))
            raise
    elif version.force and not given:
        yield key if key and not len(repeated_rows(version.rows, key)) else []
    else:
        _require_unique(version, key, is_given=bool(given))
        yield key


def _index_suffices(decision: Decision, key: list[str]) -> bool:
    """Whether the key's index will refuse any repeat. It lets one with a NULL pass."""
    if decision.change is None:
        return decision.write == "nothing"
    return not any(column.null_count for batch in decision.change.inserts.batches(key) for column in batch.columns)


def _require_unique(version: VersionToPublish, key: list[str], *, is_given: bool) -> None:
    if key and len(repeated := repeated_rows(version.rows, key)):
        otherwise = "" if is_given else ", or --force to go on without one"
        raise Refused(
            f"the key ({', '.join(key)}) repeats in {version}:{row_lines(version.rows.select(repeated))}",
            "repeated-key",
            hint=f"Correct the rows, or pass another --key{otherwise}.",
        )


def _shape_for(
    session: DatabaseSession, table: TableName, schema: pa.Schema, contract: Contract, key: Sequence[str]
) -> tuple[TableShape, list[Rule]]:
    """The shape, and the promises that it leaves out."""
    left_out: list[Rule] = []
    is_shared = _is_flat(schema, key) and _shares_index(session, table, contract, key)
    indexes, checks = [_key_index(session, table, key, nulls_are_equal=is_shared)] if key else [], []
    for columns in contract.unique:
        if is_shared and list(columns) == list(key):
            continue
        nullable = [name for name in columns if name not in contract.not_null]
        rule = Unique(tuple(columns))
        if definition := _is_flat(schema, columns) and session.unique_definition(columns, nullable):
            indexes.append(Constraint.on(table, definition, str(rule), columns))
        else:
            left_out.append(rule)
    for condition in contract.checks.values():
        from sverify_cli.rules.export import export

        try:  # NULL breaks a rule but passes a CHECK, so this asks for TRUE.
            definition = f"{export(condition, session.dialect, schema)} IS {session.true}"
            checks.append(Constraint.on(table, definition, condition))
        except Unexportable:
            left_out.append(Condition(condition))
    declared = {require_text(field.name): session.declared_type(field.type) for field in schema}
    return TableShape(table, declared, contract.not_null, _distinct(checks), _distinct(indexes)), left_out


def _is_flat(schema: pa.Schema, columns: Sequence[str]) -> bool:
    return bool(columns) and not any(is_nested(schema.field(name).type) for name in columns)


def _shares_index(session: DatabaseSession, table: TableName, contract: Contract, key: Sequence[str]) -> bool:
    """Whether the key uses the index of a `unique` promise. It keeps the one that it has, for foreign keys' sake."""
    if not (session.any_index_serves_a_key and session.unique_definition(key, key)):
        return False
    plain, shared = (_key_index(session, table, key, nulls_are_equal=each) for each in (False, True))
    is_needed = list(key) in map(list, contract.unique) and not set(key) <= set(contract.not_null)
    return not session.has_index(table, plain) and (is_needed or session.has_index(table, shared))


def _key_index(session: DatabaseSession, table: TableName, key: Sequence[str], *, nulls_are_equal: bool) -> Constraint:
    """It finds rows, and a foreign key can refer to it."""
    definition = session.unique_definition(key, key if nulls_are_equal else ())
    return Constraint.on(table, definition or "", str(Unique(tuple(key))), key)


def _distinct(constraints: list[Constraint]) -> list[Constraint]:
    return list({each.name: each for each in constraints}.values())
