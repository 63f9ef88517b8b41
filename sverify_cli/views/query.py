"""A view's query, planned against its inputs' schemas and run on any rows put in their place."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from datafusion import DataFrame

from sverify_cli.errors import NotFound, UnreadableInput, UsageError, suggestion
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.layout import bounded, plain_array, regrouped
from sverify_cli.rows.types import plain_schema, plain_type, require_distinct_names
from sverify_cli.sql.engine import Engine, for_sql, sql_errors, sql_schema, sql_type
from sverify_cli.sql.tokens import Token, as_sql, recased
from sverify_cli.values.cast import exact_cast
from sverify_cli.views.engine_faults import made_safe
from sverify_cli.views.linearity import OCCURRENCE, Linearity, judge
from sverify_cli.views.references import output_aliases, table_references
from sverify_cli.views.view_file import ViewFile
from sverify_cli.words import quoted

_MOST_CELLS_IN_MEMORY = 5_000_000


def input_names(view: ViewFile, tables: Sequence[str]) -> list[str]:
    """The table of each occurrence in the query."""
    spellings = {table.lower(): table for table in tables}
    names = []
    for position in table_references(view.tokens):
        typed = view.tokens[position].name or ""
        if typed.lower() not in spellings:
            hint = suggestion(typed, tables) or " Create it, or name its SQL file in the same refresh."
            raise NotFound(f"{view.label}: no table {typed!r}.{hint} A name with '-' needs double quotes.", "no-table")
        names.append(spellings[typed.lower()])
    return names


class Query:
    def __init__(self, view: ViewFile, schemas: Mapping[str, pa.Schema]) -> None:
        self._label = view.label
        self._schemas = schemas
        self.occurrences = input_names(view, list(schemas))
        self._positions = table_references(view.tokens)
        columns = [name for schema in schemas.values() for name in schema.names]
        self._tokens = recased(view.tokens, columns, tables=schemas)
        with sql_errors(self._label):
            self._planner = Engine.suited_to(self._bound(self._tokens), self._add_empty_tables)
            self._tokens = made_safe(self._tokens, self._plan, self._label)
            frame = self._plan(self._tokens)
            self.schema = self._output_schema(
                self._planner.result_schema(frame), frame.logical_plan().display_indent(), view
            )

    def _plan(self, tokens: list[Token], *, tagged: bool = False) -> DataFrame:
        return self._planner.plan(as_sql(self._bound(tokens, tagged=tagged)))

    def _bound(self, tokens: list[Token], *, tagged: bool = False) -> list[Token]:
        """Tagging puts each occurrence in a schema of its own, which leaves the table's name as the query uses it."""
        tokens = list(tokens)
        for number, (position, name) in enumerate(zip(self._positions, self.occurrences, strict=True)):
            tokens[position] = Token("quoted", f"{OCCURRENCE}{number}." * tagged + quoted(name))
        return tokens

    def _add_empty_tables(self, engine: Engine) -> None:
        for name, schema in self._schemas.items():
            engine.add_rows(name, sql_schema(schema), [])
        for number, name in enumerate(self.occurrences):
            engine.add_rows(name, sql_schema(self._schemas[name]), [], f"{OCCURRENCE}{number}")

    def _output_schema(self, result: pa.Schema, plan: str, view: ViewFile) -> pa.Schema:
        """Aliases get back the case they were typed in, and columns that only pass through get back their own type."""
        aliases = {self._tokens[position].name: view.tokens[position].name for position in output_aliases(view.tokens)}
        # A union's column is named after its first branch, but must hold the other branches' values too.
        has_union = re.search(r"(?m)^ *(Union|RecursiveQuery)", plan)
        fields = []
        for field in result:
            own = {schema.field(field.name).type for schema in self._schemas.values() if field.name in schema.names}
            is_computed = has_union or re.search(rf"(?m) AS {re.escape(field.name)}(,|$)", plan)
            passes_through = not is_computed and len(own) == 1 and sql_type(*own) == field.type
            fields.append((aliases.get(field.name) or field.name, own.pop() if passes_through else field.type))
        try:
            require_distinct_names([name for name, _ in fields], "its result")
            return plain_schema(pa.schema(fields))
        except UnreadableInput as error:
            raise UsageError(f"{self._label}: {error} Use AS or CAST in the query.", "bad-sql") from None

    @cached_property
    def linearity(self) -> Linearity:
        everything = Linearity({number: set() for number in range(len(self.occurrences))})
        with sql_errors(self._label):
            plan, tagged = (self._plan(self._tokens, tagged=tag).logical_plan() for tag in (False, True))
        text, tagged_text = plan.display_indent(), tagged.display_indent()
        if "<subquery>" in text or "Subquery:" in text:  # Such plans are hidden from `judge`.
            everything.block(set(everything.partners), "a query that has a subquery in an expression")
        elif re.sub(rf"{OCCURRENCE}\d+\.", "", tagged_text) != text or re.search(
            f"TableScan: (?!{OCCURRENCE})", tagged_text
        ):
            everything.block(set(everything.partners), "a query whose tables cannot be told apart")
        else:
            everything.absorb(judge(tagged))
        return everything

    def run(self, tables: Mapping[str, Bag], feed: "Feed") -> Iterator[pa.RecordBatch]:
        engine = Engine(simplify=self._planner.simplify)
        for name, rows in tables.items():
            feed.register(engine, name, rows, None)
        return self._results(engine, tagged=False)

    def run_occurrences(self, rows: Sequence[Bag], feed: "Feed") -> MemoryBag:
        """Run with its own rows in place of each occurrence."""
        engine = Engine(simplify=self._planner.simplify)
        for number, (name, bag) in enumerate(zip(self.occurrences, rows, strict=True)):
            feed.register(engine, name, bag, f"{OCCURRENCE}{number}")
        return MemoryBag(pa.Table.from_batches(self._results(engine, tagged=True), self.schema))

    def _results(self, engine: Engine, *, tagged: bool) -> Iterator[pa.RecordBatch]:
        with sql_errors(self._label):
            for batch in bounded(engine.run(engine.spelled(self._bound(self._tokens, tagged=tagged)))):
                plain = [plain_array(column, plain_type(column.type)) for column in batch.columns]
                yield pa.RecordBatch.from_arrays(list(map(exact_cast, plain, self.schema.types)), schema=self.schema)


class Feed(ExitStack):
    """Hands bags to the engine. A large one goes through temporary files, once, and is streamed from there."""

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[Bag, Path] = {}

    def register(self, engine: Engine, name: str, rows: Bag, space: str | None) -> None:
        schema, batches = sql_schema(rows.schema), map(for_sql, rows.batches())
        if len(rows) * len(schema) <= _MOST_CELLS_IN_MEMORY:
            engine.add_rows(name, schema, batches, space)
            return
        if rows not in self._files:
            directory = self._files[rows] = Path(self.enter_context(TemporaryDirectory(prefix="sverify-")))
            # The engine loads an Arrow file whole, and takes a directory's files in the order of their names.
            for number, group in enumerate(regrouped(batches)):
                with pa.ipc.new_file(directory / f"{number:010}.arrow", schema) as writer:
                    writer.write_table(group)
        engine.add_files(name, self._files[rows], space)
