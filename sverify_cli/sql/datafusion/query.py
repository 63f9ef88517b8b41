"""A view's query on DataFusion."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa
from datafusion import DataFrame, LogicalPlan
from sqlglot import exp

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.layout import bounded, plain_array
from sverify_cli.rows.types import plain_type
from sverify_cli.sql.datafusion.constructs import is_in_expression
from sverify_cli.sql.datafusion.engine import DataFusion, sql_errors, sql_schema, sql_type
from sverify_cli.sql.datafusion.feed import Feed
from sverify_cli.sql.datafusion.linearity import linearity_of, step_of
from sverify_cli.sql.datafusion.review import Reviewed, reviewed
from sverify_cli.sql.datafusion.text import recased, require_repeatable, words_of
from sverify_cli.sql.datafusion.tree import DIALECT, Node, as_sql, parse, stored_tables
from sverify_cli.sql.errors import SqlError, deep_trees
from sverify_cli.sql.linearity import INDISTINCT, OCCURRENCE, SUBQUERY, Linearity
from sverify_cli.sql.query import FindTable, Plan, Query, found_table, storable
from sverify_cli.values.cast import exact_cast
from sverify_cli.words import quoted, unquoted_name


class DataFusionQuery(Query):
    def __init__(self, sql: str, label: str, find_table: FindTable) -> None:
        self.label = label
        words = words_of(recased(sql, label, ()))
        if not words or words[0].upper() not in ("SELECT", "WITH", "VALUES", "(") or ";" in words:
            raise SqlError(f"{label}: a view is exactly one SELECT query.")
        require_repeatable(sql, label)
        with deep_trees(label):
            tree = parse(sql, {word for word in words if word.lower() in ("order", "values")})
            self._places = list(_table_places(sql, tree, find_table))
        self.occurrences = [found_table(unquoted_name(sql[place]), find_table, label) for place in self._places]
        self._typed = sql

    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        columns = {name for schema in schemas.values() for name in schema.names}
        sql = recased(self._typed, self.label, columns, schemas)
        with deep_trees(self.label):
            names = _typed_aliases(parse(sql, columns), sql, self._typed)
            for place, name in reversed(list(zip(self._places, self.occurrences, strict=True))):
                sql = sql[: place.start] + quoted(name) + sql[place.stop :]
            return _Plan(self, schemas, reviewed(sql, self.label, schemas), names)


def _table_places(sql: str, tree: Node | None, find_table: FindTable) -> Iterator[slice]:
    """Where the text names a table. Without a tree, any table's name that is in a fitting place counts."""
    if tree is not None:
        places = (slice(table.this.meta["start"], table.this.meta["end"] + 1) for table in stored_tables(tree))
        yield from (place for place in places if sql[place][0] != "'")
        return
    for before, token in pairwise(DIALECT.tokenize(sql)):
        place = slice(token.start, token.end + 1)
        if before.text.upper() in ("FROM", "JOIN", ",", "(") and find_table(unquoted_name(sql[place])):
            yield place


def _typed_aliases(tree: Node | None, sql: str, typed: str) -> dict[str, str]:
    """A name that the outermost select list gives with AS gets back the case that it was typed in."""
    while isinstance(tree, exp.SetOperation):
        tree = tree.left
    aliases = [each.args["alias"] for each in tree.expressions if isinstance(each, exp.Alias)] if tree else []
    return {
        alias.name: unquoted_name(typed[alias.meta["start"] : alias.meta["end"] + 1])
        for alias in aliases
        if "start" in alias.meta and re.search(r"(?i)\bAS\s*$", sql[: alias.meta["start"]]) and not alias.quoted
    }


class _Plan(Plan):
    def __init__(
        self, query: DataFusionQuery, schemas: Mapping[str, pa.Schema], review: Reviewed, names: Mapping[str, str]
    ) -> None:
        super().__init__()
        self._label, self.occurrences, self._schemas, self._review = query.label, query.occurrences, schemas, review
        self.untested, self.ordered_columns = review.untested, review.ordered_columns
        self.constructs, self.is_repaired = review.constructs, review.is_repaired
        self._feed = self.enter_context(Feed())
        engine = DataFusion.with_empty(schemas, review.optimiser)
        with sql_errors(self._label):
            frame = engine.plan(review.sql)
            result = engine.result_schema(frame)
            _require_runnable(frame, self._label)
        with suppress(SqlError), sql_errors(""):
            frame = frame if review.typed_sql == review.sql else engine.plan(review.typed_sql)
        # A repair must not rename a column, though that of a star may move some.
        kept = set(frame.schema().names) & set(result.names)
        renamed = (name for name in frame.schema().names if name not in kept)
        shown = [name if name in kept else next(renamed, name) for name in result.names]
        kinds = self._own_types(frame.logical_plan(), shown, result.types)
        self.schema = storable(
            pa.schema(zip((names.get(name, name) for name in shown), kinds, strict=True)), self._label
        )

    def _own_types(self, plan: LogicalPlan, names: list[str], kinds: list[pa.DataType]) -> Iterator[pa.DataType]:
        """A column that only passes through gets back the type that `sql_type` widened."""
        steps = list(_steps(plan))
        computed = {
            column.schema_name()
            for kind, step in steps
            for column in (step.projections() if kind == "Projection" else ())
            if column.variant_name() == "Alias"
        }
        # A union's column is named after its first branch, but must hold the other branches' values too.
        has_union = any(kind in ("Union", "RecursiveQuery") for kind, _ in steps) or bool(
            self._review.tree and self._review.tree.find(exp.Union)
        )
        stored: dict[str, set[pa.DataType]] = {}
        for column in chain(*self._schemas.values()):
            stored.setdefault(column.name, set()).add(column.type)
        for name, kind in zip(names, kinds, strict=True):
            own = stored.get(name, set())
            passes_through = not has_union and name not in computed and len(own) == 1 and sql_type(*own) == kind
            yield next(iter(own)) if passes_through else kind

    @cached_property
    def linearity(self) -> Linearity:
        everything, tree = Linearity.scan(range(len(self.occurrences))), self._review.tree
        if tree is not None and any(map(is_in_expression, tree.walk())):
            return everything.blocked(SUBQUERY)  # Such plans are hidden from `linearity_of`.
        engine = DataFusion(self._review.optimiser)
        for number, name in enumerate(self.occurrences):
            engine.add_rows(name, sql_schema(self._schemas[name]), [], f"{OCCURRENCE}{number}")
        with suppress(SqlError), sql_errors(""), deep_trees(""):
            if tree is not None:
                return Linearity.union([everything, linearity_of(engine.plan(self._tagged_sql).logical_plan())])
        return everything.blocked(INDISTINCT)

    @cached_property
    def _tagged_sql(self) -> str:
        """Each occurrence is in a schema of its own, under the name that the query uses."""
        assert self._review.tree is not None
        tree = self._review.tree.copy()
        for number, table in enumerate(stored_tables(tree)):
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
            table.set("db", exp.to_identifier(f"{OCCURRENCE}{number}"))
        return as_sql(tree)

    def run(self, tables: Mapping[str, Bag]) -> Iterator[pa.RecordBatch]:
        return self._results(self._review.sql, [(name, rows, None) for name, rows in tables.items()])

    def run_occurrences(self, rows: Sequence[Bag]) -> Iterator[pa.RecordBatch]:
        spaces = (f"{OCCURRENCE}{number}" for number in range(len(rows)))
        return self._results(self._tagged_sql, zip(self.occurrences, rows, spaces, strict=True))

    def _results(self, sql: str, tables: Iterable[tuple[str, Bag, str | None]]) -> Iterator[pa.RecordBatch]:
        engine = DataFusion(self._review.optimiser)
        for table in tables:
            self._feed.register(engine, *table)
        with sql_errors(self._label):
            for batch in bounded(engine.run(sql)):
                plain = [plain_array(column, plain_type(column.type)) for column in batch.columns]
                yield pa.RecordBatch.from_arrays(list(map(exact_cast, plain, self.schema.types)), schema=self.schema)


def _steps(plan: LogicalPlan) -> Iterator[tuple[str, Any]]:
    yield step_of(plan)
    for each in plan.inputs():
        yield from _steps(each)


def _require_runnable(frame: DataFrame, label: str) -> None:
    try:
        frame.execution_plan()
    except Exception as error:
        if "does not support logical expression" not in str(error) and "null_aware" not in str(error):
            raise
        # Its own message is a dump of its syntax tree.
        raise SqlError(
            f"{label}: the engine cannot run this subquery. Write it as a join, or with EXISTS or NOT EXISTS in WHERE."
        ) from None
