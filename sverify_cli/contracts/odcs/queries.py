"""Quality rules of `type: sql`."""

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import pyarrow as pa

from sverify_cli.contracts.odcs.rules import OdcsRule, Step
from sverify_cli.contracts.odcs.scalars import exact
from sverify_cli.contracts.odcs.subjects import Missing, Subject, Unsupported
from sverify_cli.contracts.odcs.tables import Tables, parsed
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import is_number
from sverify_cli.rules.evaluate import POSITION, ROWS, Check, Numbered
from sverify_cli.sql.conditions import Binder
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.session import FEW_ROWS, Session
from sverify_cli.sql.statement import Statement
from sverify_cli.words import quoted

_PLACEHOLDER = re.compile(r"""(["'`]?)\$?\{(?:(object|table|model)|property|column|field)\}\1""")
_OBJECT = "checked$rows"  # No table of a project can have this name.
_COUNTING = re.compile(rf"\s*SELECT\s+count\(\*\)\s+FROM\s+{re.escape(quoted(_OBJECT))}\s+WHERE\b(.*)", re.I | re.S)


class Queries:
    def __init__(self, tables: Tables) -> None:
        self._tables, self._own = tables, tables.root.element

    def as_check(self, rule: OdcsRule, binder: Binder) -> Check | None:
        """Most queries count the rows that meet a condition. As checks they share one pass, and can show those rows."""
        if counting := _COUNTING.fullmatch(self._sql(rule, _OBJECT)):
            with suppress(SqlError):
                return Check(self._source, binder.condition(counting[1]).sql)
        return None

    def measure(self, rule: OdcsRule) -> Fraction | float | None:
        """The one value that the query of a rule gives."""
        statement, tables = self._statement(rule)
        with Session(is_small=sum(map(len, tables.values())) <= FEW_ROWS) as session:
            own = {name: rows for name, rows in tables.items() if name == _OBJECT or self._tables.is_own(name)}
            session.show({f"{name}$raw": Numbered(rows) for name, rows in own.items()})
            session.show({name: rows for name, rows in tables.items() if name not in own})
            with session.errors():
                for name, rows in own.items():
                    typed = f"SELECT {self._typed_columns(rows)} FROM {quoted(f'{name}$raw')}"
                    session.connection.execute(f"CREATE TEMP VIEW {quoted(name)} AS {typed}")
            return _one_value(session.run(statement.sql))

    def _statement(self, rule: OdcsRule) -> tuple[Statement, dict[str, Bag]]:
        """With the tables that it reads.

        Beside `{object}`, the table's own name means its stored rows, so that a rule can compare with them. Alone it
        means the checked rows, or a rule that was written without the placeholder would guard nothing.
        """
        statement = _parsed_query(self._sql(rule, _OBJECT))
        names = _table_names(statement)
        if _OBJECT in names and any(map(self._tables.is_own, names)):
            stored = {name: self._tables.stored(name) for name in sorted(names - {_OBJECT})}
            return statement, stored | {_OBJECT: self._tables.rows}
        statement = _parsed_query(self._sql(rule, self._own["name"]))  # A column may be qualified by that name.
        return statement, {name: self._tables.find(name) for name in sorted(_table_names(statement))}

    def _sql(self, rule: OdcsRule, table: str) -> str:
        def meaning(placeholder: re.Match[str]) -> str:
            is_text = placeholder[1] == "'"
            if placeholder[2]:
                names = [self._own["name"] if is_text else table]
            elif not rule.path or any(step.is_inner for step in rule.path):
                raise Unsupported(f"{placeholder[0]} stands for no column here")
            else:
                names = [self._tables.root.field_name(rule.path[0]), *(step.names[0] for step in rule.path[1:])]
            return "'" + ".".join(names).replace("'", "''") + "'" if is_text else ".".join(map(quoted, names))

        return _PLACEHOLDER.sub(meaning, rule.value["query"])

    @cached_property
    def _source(self) -> str:
        return f"(SELECT {POSITION}, {self._typed_columns(self._tables.rows)} FROM {ROWS})"

    def _typed_columns(self, rows: Bag) -> str:
        """A select list over `Numbered` rows, which gives each column its own name and its logical type."""
        root, elements = Subject.of(rows.schema, self._own), {}
        for element in self._own.get("properties", ()):
            with suppress(Missing):
                elements[root.field_name(Step.to(element))] = element
        subjects = {name: replace(root.enter(Step(name)), element=elements.get(name, {})) for name in rows.schema.names}
        return ", ".join(f"{parsed(subject).sql} AS {quoted(name)}" for name, subject in subjects.items())


def _parsed_query(sql: str) -> Statement:
    statement = Statement(sql, "its query")
    statement.require_parameters({})
    if statement.tree is None:
        raise Unsupported("its query is a PIVOT that does not list its columns")
    return statement


def _table_names(statement: Statement) -> set[str]:
    """Each in only one of its spellings."""
    return set({typed.lower(): typed for typed, _ in statement.tables(lambda typed: typed)}.values())


def _one_value(result: Stream) -> Fraction | float | None:
    values = []
    for batch in result.batches:
        values += batch.column(0).slice(0, 2)
        if len(values) > 1:
            break
    kind = result.layout.types[0]
    if len(result.layout) > 1 or len(values) > 1 or not (is_number(kind) or kind in (pa.bool_(), pa.null())):
        raise Unsupported("its query must give one number or truth value")
    if not values or (value := values[0].as_py()) is None or value != value:
        return None
    return value if value in (float("inf"), float("-inf")) else exact(int(value) if kind == pa.bool_() else value)
