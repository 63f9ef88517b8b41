"""Writing a version to a database table exactly once: rows, constraints and contract in one transaction.

The table is locked before its contract is read, so a second publisher waits and then decides on what the first wrote.
"""

from collections.abc import Sequence
from functools import partial

from sverify_cli.connectors.database.session import Constraint, DatabaseSession, Shape, TableName
from sverify_cli.connectors.database.tables import LEDGER, Receipt, existing_table, require_text, transaction
from sverify_cli.connectors.database.writing import STAGE, RowWriter
from sverify_cli.connectors.publication import DatabasePublication, Decision, Mode, VersionToPublish
from sverify_cli.contracts.record import Found, no_record
from sverify_cli.errors import NotFound, Refused, UsageError, listed
from sverify_cli.events import committed, notice
from sverify_cli.locations.location import Absent, Database
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import repeated_rows
from sverify_cli.rows.types import is_nested, require_columns
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.model import NotNull, Unique
from sverify_cli.store.locks import lock_timeout
from sverify_cli.values.render import row_lines

_PAST_POLICIES = "Publish as a role with BYPASSRLS, or as the table's owner without FORCE ROW LEVEL SECURITY."


def record(database: Database) -> Found:
    try:
        with transaction(database) as session:
            table = existing_table(session)
            session.hold(f"SELECT 1 FROM {table.sql}")
            return _record_in(Receipt.read(session, table), session, table)
    except Absent as error:
        raise NotFound(error.problem, "no-location", hint=error.hint) from None


def _record_in(receipt: Receipt | None, session: DatabaseSession, table: TableName) -> Found:
    location = f"{session.database.name}, table {table}"
    if receipt is None:
        raise no_record(location, f"{LEDGER} has no row for it")
    return Found(location, "database", receipt.contract, location, stale=receipt.edit_to(session, table))


def publish(version: VersionToPublish, database: Database) -> DatabasePublication:
    """If no table is named, it has the version's own name."""
    rows, name, key = version.rows, version.table.name, list[str]()
    try:
        with transaction(database, writes=True, lock_seconds=lock_timeout()) as session:
            table = session.resolve(require_text(name if database.table is None else database.table))
            if table.name.lower() in (LEDGER, STAGE):
                raise UsageError(f"the name {table.name} is taken for our own use.", hint="Choose another --table.")
            session.lock(table)
            if (before := session.describe(table)).hides_rows:
                reason = f"row-level security may hide rows of {table} from this role."
                raise database.refusal(reason, _PAST_POLICIES)
            lost = [column for column in before.columns if column not in rows.schema.names]
            receipt = Receipt.read(session, table) if before.columns else None
            change, is_current = _decide(version, session, table, receipt, lost) if before.columns else Decision()
            key = _key_for(version, receipt.key if receipt else [], change)
            shape, left_out = _shape_for(version, session, table, key)
            if not is_current:
                session.pause_watching(table)
            with session.reshaping(shape, receipt.not_null if receipt else []) as cleared:
                change = None if cleared else change
                writer = RowWriter(session, shape, is_whole=change is None)
                inserted, updated, deleted = writer.everything(rows) if change is None else writer.change(change)
            writer.require_size(len(rows))
            new_receipt = Receipt(version.contract.to_json(), len(rows), key, rows.schema)
            if (mode := _mode_of(change, is_current)) or receipt != new_receipt:
                new_receipt.write(session, table)
    except Refused:
        _require_unique(version, key)  # It may have been left to the key's index, which explains less.
        raise

    had = {*before.own_checks, *before.own_indexes}
    added = [str(NotNull(column)) for column in shape.not_null if column not in before.not_null]
    added += dict.fromkeys(each.rule for each in (*shape.indexes, *shape.checks) if each.name not in had)
    if mode or added:
        committed(f"{version} in {database.name}, table {table}")
    if version.force and lost:
        notice(f"dropped the column(s) {listed(lost)} of {table}, which {version} does not have.")
    for rule in left_out if mode == "overwrite" else ():
        product = session.product
        notice(f"{rule} may not mean the same in {product}, so it is no constraint there. The contract keeps it.")
    where, counts = (database.name, str(table)), (inserted, updated, cleared + deleted)
    return DatabasePublication(name, version.entry.version, mode, inserted + updated, added, *where, *counts)


def _decide(
    version: VersionToPublish, session: DatabaseSession, table: TableName, receipt: Receipt | None, lost: list[str]
) -> Decision:
    """A refusal that --force overrides also names the columns that would be `lost` by it."""
    found = partial(_record_in, receipt, session, table)
    try:
        decision = version.decide(found, has_rows=session.has_rows(table), adds_columns=not version.force)
    except Refused as refusal:
        if lost and refusal.code in ("foreign-table", "history-differs"):
            refusal.hint = f"{refusal.hint} That also drops the column(s) {listed(lost)}, with their values.".strip()
        raise
    return Decision() if version.force else decision  # --force also mends edits that were made while nothing watched.


def _mode_of(change: Change | None, is_current: bool) -> Mode | None:
    if change is None:
        return "overwrite"
    return None if is_current else "merge" if change.deletes else "append"


def _key_for(version: VersionToPublish, earlier: list[str], change: Change | None) -> list[str]:
    """If none is given, the `earlier` one stays while it can, since foreign keys may rest on its index."""
    rows = version.rows
    earlier = earlier if set(earlier) <= set(rows.schema.names) else []
    if not (key := require_columns(version.key, rows.schema.names, "--key") or earlier):
        return []
    if version.force and not version.key:
        return [] if len(repeated_rows(rows, key)) else key
    # That index saves a scan of the version, but it lets a repeat with a NULL pass.
    if key != earlier or change is None or any(c.null_count for b in change.inserts.batches(key) for c in b.columns):
        _require_unique(version, key)
    return key


def _require_unique(version: VersionToPublish, key: list[str]) -> None:
    if key and len(repeated := repeated_rows(version.rows, key)):
        problem = f"the key ({', '.join(key)}) repeats in {version}:{row_lines(version.rows.select(repeated))}"
        otherwise = "" if version.key else ", or --force to go on without one"
        raise Refused(problem, "repeated-key", hint=f"Correct the rows, or pass another --key{otherwise}.")


def _shape_for(
    version: VersionToPublish, session: DatabaseSession, table: TableName, key: list[str]
) -> tuple[Shape, list[str]]:
    """The shape, and the promises that it leaves out."""
    schema, contract = version.rows.schema, version.contract

    def index(columns: Sequence[str], nullable: Sequence[str]) -> Constraint | None:
        sql = session.unique_definition(columns, nullable)
        return Constraint(table.own_name(sql), sql, str(Unique(tuple(columns))), columns) if sql else None

    def promised(columns: Sequence[str]) -> Constraint | None:
        is_flat = not any(is_nested(schema.field(name).type) for name in columns)
        return index(columns, [name for name in columns if name not in contract.not_null]) if is_flat else None

    indexes = {str(Unique(tuple(columns))): promised(columns) for columns in contract.unique}
    if key and (of_key := index(key, ())):
        # In PostgreSQL a promise's index serves the key too. The key keeps the one that it has, for foreign keys' sake.
        present, shared = session.describe(table).own_indexes, index(key, key)
        at_hand = {*present, *(each.name for each in indexes.values() if each)}
        if session.dialect == "postgresql" and shared and shared.name in at_hand and of_key.name not in present:
            indexes, of_key = indexes | {of_key.rule: shared}, shared
        indexes = {"key": of_key} | indexes
    left_out, checks = [rule for rule, each in indexes.items() if each is None], {}
    for condition in contract.checks.values():
        from sverify_cli.rules.export import export

        try:  # NULL breaks a rule but passes a CHECK, so this asks for TRUE.
            sql = f"{export(condition, session.dialect, schema)} IS {session.true}"
            checks[sql] = Constraint(table.own_name(sql), sql, condition)
        except Unexportable:
            left_out.append(condition)
    declared = {require_text(field.name): session.declared_type(field.type) for field in schema}
    distinct = {each.name: each for each in indexes.values() if each}
    return Shape(table, declared, key, contract.not_null, list(checks.values()), list(distinct.values())), left_out
