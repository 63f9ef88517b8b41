"""The table that a version should have in a database: its columns, its key, and the promises that can hold there."""

from collections.abc import Sequence

import pyarrow as pa

from sverify_cli.contracts.record import Contract
from sverify_cli.contracts.rules import Condition, Rule, Unique
from sverify_cli.databases.ledger import require_text
from sverify_cli.databases.session import Session
from sverify_cli.databases.shape import Constraint, Shape, TableName
from sverify_cli.rows.nested import is_nested


def shape_for(
    session: Session, table: TableName, schema: pa.Schema, contract: Contract, key: Sequence[str]
) -> tuple[Shape, list[Rule]]:
    """The shape, and the promises that it leaves out."""
    left_out: list[Rule] = []
    indexes, checks = [key_index(session, table, key)] if key else [], []
    for columns in contract.unique:
        nullable = [name for name in columns if name not in contract.not_null]
        is_flat = columns and not any(is_nested(schema.field(name).type) for name in columns)
        rule = Unique(tuple(columns))
        if definition := is_flat and session.unique_definition(columns, nullable):
            indexes.append(Constraint.on(table, definition, str(rule), columns))
        else:
            left_out.append(rule)
    for condition in contract.checks.values():
        from sverify_cli.publishing.database_checks import check_for

        if definition := check_for(condition, schema, session):
            checks.append(Constraint.on(table, definition, condition))
        else:
            left_out.append(Condition(condition))
    declared = {require_text(field.name): session.declared_type(field.type) for field in schema}
    return Shape(table, declared, contract.not_null, _distinct(checks), _distinct(indexes)), left_out


def key_index(session: Session, table: TableName, key: Sequence[str]) -> Constraint:
    """A plain index on the columns, which finds rows and which a foreign key can refer to."""
    return Constraint.on(table, session.unique_definition(key, ()) or "", str(Unique(tuple(key))), key)


def _distinct(constraints: list[Constraint]) -> list[Constraint]:
    return list({each.name: each for each in constraints}.values())
