"""A view that picks columns of one table, and keeps the rows that meet a plain condition."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import is_nested
from sverify_cli.rows.layout import bounded
from sverify_cli.sql.canonical import canonical_batch
from sverify_cli.sql.linearity import Linearity
from sverify_cli.sql.plain.condition import ParsedCondition, PlainCondition
from sverify_cli.sql.plain.tokens import NotPlain, Tokens, column_of, require
from sverify_cli.sql.query import FindTable, Plan, Query
from sverify_cli.words import unquoted_name

_HEADER = re.compile(r"\A(?:[ \t\n]|--[^\r\n]*\n)*")


class PlainQuery(Query):
    """Raises `NotPlain` for other SQL. Its table's columns may still show that it has to run `on_engine`."""

    def __init__(self, sql: str, find_table: FindTable, on_engine: Callable[[], Query]) -> None:
        self._on_engine = on_engine
        tokens = Tokens.of(_HEADER.sub("", sql))
        require(tokens.takes("SELECT"))
        self._selected = [] if tokens.takes("*") else [tokens.take_name()]
        while self._selected and tokens.takes(","):
            self._selected.append(tokens.take_name())
        require(tokens.takes("FROM"))
        if (table := find_table(unquoted_name(tokens.take_name()))) is None:
            raise NotPlain
        self.occurrences = [table]
        self._where = ParsedCondition(tokens) if tokens.takes("WHERE") else None
        require(not tokens)

    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        schema = schemas[self.occurrences[0]]
        with suppress(NotPlain):
            fields = [column_of(name, schema) for name in self._selected] or list(schema)
            require(len({field.name.lower() for field in fields}) == len(fields))
            require(not any(map(is_nested, schema.types)))
            condition = self._where.bind(schema) if self._where else None
            return _Plan(self.occurrences, pa.schema(fields), condition)
        return self._on_engine().plan(schemas)


class _Plan(Plan):
    def __init__(self, occurrences: list[str], schema: pa.Schema, condition: PlainCondition | None) -> None:
        super().__init__()
        self.occurrences, self.schema, self._condition = occurrences, schema, condition

    @property
    def linearity(self) -> Linearity:
        return Linearity.scan([0])

    def run(self, tables: Mapping[str, Bag]) -> Iterator[pa.RecordBatch]:
        return self.run_occurrences(list(tables.values()))

    def run_occurrences(self, rows: Sequence[Bag]) -> Iterator[pa.RecordBatch]:
        read = dict.fromkeys([*self.schema.names, *(self._condition.columns if self._condition else ())])
        return bounded(map(self._result, rows[0].batches(list(read))))

    def _result(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        chosen = batch.select(self.schema.names)
        return canonical_batch(chosen.filter(self._condition.test(batch)) if self._condition else chosen, self.schema)
