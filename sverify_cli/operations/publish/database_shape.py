"""The table that a version should have in a database: its columns, its key, and the promises that can hold there."""

from collections.abc import Sequence

import pyarrow as pa

from sverify_cli.connectors.database.ledger import require_text
from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.database.shape import Constraint, Shape, TableName
from sverify_cli.contracts.record import Contract
from sverify_cli.rows.buffers import is_nested
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.model import Condition, Rule, Unique


def shape_for(
    session: Session, table: TableName, schema: pa.Schema, contract: Contract, key: Sequence[str]
) -> tuple[Shape, list[Rule]]:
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
    return Shape(table, declared, contract.not_null, _distinct(checks), _distinct(indexes)), left_out


def _is_flat(schema: pa.Schema, columns: Sequence[str]) -> bool:
    return bool(columns) and not any(is_nested(schema.field(name).type) for name in columns)


def _shares_index(session: Session, table: TableName, contract: Contract, key: Sequence[str]) -> bool:
    """Whether the key uses the index of a `unique` promise. It keeps the one that it has, for foreign keys' sake."""
    if not (session.any_index_serves_a_key and session.unique_definition(key, key)):
        return False
    plain, shared = (_key_index(session, table, key, nulls_are_equal=each) for each in (False, True))
    is_needed = list(key) in map(list, contract.unique) and not set(key) <= set(contract.not_null)
    return not session.has_index(table, plain) and (is_needed or session.has_index(table, shared))


def _key_index(session: Session, table: TableName, key: Sequence[str], *, nulls_are_equal: bool) -> Constraint:
    """It finds rows, and a foreign key can refer to it."""
    definition = session.unique_definition(key, key if nulls_are_equal else ())
    return Constraint.on(table, definition or "", str(Unique(tuple(key))), key)


def _distinct(constraints: list[Constraint]) -> list[Constraint]:
    return list({each.name: each for each in constraints}.values())
