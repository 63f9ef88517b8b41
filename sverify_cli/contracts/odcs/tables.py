"""Rules that name tables: relationships, and queries."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import pyarrow as pa

from sverify_cli.contracts.odcs.constraints import logical_type
from sverify_cli.contracts.odcs.contract import OdcsContract
from sverify_cli.contracts.odcs.places import ROWS, Count, Missing, Numbered, Place, Unsupported, failing_if
from sverify_cli.contracts.odcs.rules import TEMPORAL, OdcsRule, Step
from sverify_cli.contracts.odcs.scalars import as_number, as_temporal, exact
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.errors import NotFound
from sverify_cli.formats.file_bag import file_bag
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.database import Database
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import find_column, is_number, type_name
from sverify_cli.sql.duckdb.session import Session
from sverify_cli.sql.duckdb.statement import Statement
from sverify_cli.sql.query import by_lower_case
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk import DiskTable
from sverify_cli.words import quoted

_PLACEHOLDER = re.compile(r"""(["'`]?)\$?\{(?:(object|table|model)|property|column|field)\}\1""")
_REFERENCE = re.compile(r"([\w-]+)\.([\w-]+)|/?schema/([\w-]+)/properties/([\w-]+)")

Origin = str | Database | None
"""Where the rows being checked are from: a table of the project, a table of a database, or anywhere else."""


class Tables:
    """The rows being checked go by the names of their object. Any other name is looked for in the project."""

    def __init__(self, contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin) -> None:
        self._contract, self.rows, self._project, self._origin = contract, rows, project, origin
        (self._own,) = contract.objects
        self._read = {origin: rows} if isinstance(origin, str) else {}
        self._read_beside: dict[str, Bag | None] = {}
        self.shown: dict[str, Bag] = {ROWS: Numbered(rows)}
        """What the counts of relationships read, by the names that they use."""

    def without_rows(self) -> "Tables":
        return Tables(self._contract, MemoryBag(self.rows.schema.empty_table()), self._project, self._origin)

    @cached_property
    def root(self) -> Place:
        return replace(Place.of(self.rows.schema), element=self._own)

    def _find(self, name: str, *, is_related: bool = False) -> Bag:
        """Only a relationship looks in the rows' database: a query could show what else is in there."""
        described = self._contract.named(name)
        if described is self._own:
            return self.rows
        names = Step.to(described).names if described else [name]
        for each in names if is_related else ():
            if (rows := self._beside(each)) is not None:
                return rows
        if (table := next(filter(None, map(by_lower_case(self._project.names()), names)), None)) is None:
            raise Unsupported(f"the project has no table {' or '.join(map(repr, names))}")
        if table not in self._read:
            self._read[table] = DiskTable(self._project, table).read(None)[1]
        return self._read[table]

    def _beside(self, name: str) -> Bag | None:
        """Another table of the rows' database, in the same schema."""
        if isinstance(database := self._origin, Database) and "." not in name and name not in self._read_beside:
            schema, dot, _ = (database.table or "").rpartition(".")
            try:
                rows = file_bag(Database(database.name, database.address, f"{schema}{dot}{name}"), ReadOptions())
            except NotFound:
                rows = None
            self._read_beside[name] = rows
        return self._read_beside.get(name)

    def orphans(self, place: Place, link: Element) -> Count:
        """As with a foreign key in SQL, a combination that has a NULL refers to nothing."""
        table, names = _ends(link["to"])
        places = [place]
        if link["from"]:
            own_table, own_names = _ends(link["from"])
            if self._contract.named(own_table) is not self._own:
                raise Unsupported(f"it starts at {own_table!r}, which is not this object")
            places = list(map(self.root.child, own_names))
        if len(places) != len(names):
            raise Unsupported("its two ends have different numbers of columns")
        rows, alias = self._find(table, is_related=True), f"other_{len(self.shown)}"
        try:
            targets = list(map(replace(Place.of(rows.schema), element=self._contract.named(table) or {}).child, names))
        except Missing as missing:
            raise Missing(f"{table}.{missing.name}") from None
        self.shown[alias] = Numbered(rows)
        pairs = [(_parsed(mine), _parsed(theirs)) for mine, theirs in zip(places, targets, strict=True)]
        keys = ", ".join(f"{theirs.sql} AS key_{number}" for number, (_, theirs) in enumerate(pairs))
        present = " AND ".join(f"{each.sql} IS NOT NULL" for each in places)
        for mine, theirs in pairs:
            # DuckDB would cast one side, and then find 007 in a column that has 7.
            if _family(mine.kind) != _family(theirs.kind):
                kinds = f"{type_name(mine.kind)} with {type_name(theirs.kind)}"
                both = f"{present} AND EXISTS (FROM {alias} WHERE {theirs.sql} IS NOT NULL)"
                refusal = failing_if(both, f"it compares {kinds}. Give both columns one type")
                return Count(mine.source, f"CASE WHEN {refusal} THEN false ELSE {present} END")
        equal = " AND ".join(
            _equal(mine, replace(theirs, sql=f"key_{number}")) for number, (mine, theirs) in enumerate(pairs)
        )
        return Count(places[0].source, f"{present} AND NOT EXISTS (FROM (SELECT {keys} FROM {alias}) WHERE {equal})")

    def measure(self, rule: OdcsRule) -> Fraction | float | None:
        """The one value that the query of a rule gives."""
        statement = Statement(
            _PLACEHOLDER.sub(lambda found: self._meaning(found, rule), rule.value["query"]), "its query"
        )
        statement.require_parameters({})
        if statement.tree is None:
            raise Unsupported("its query is a PIVOT that does not list its columns")
        tables = {typed.lower(): self._find(typed) for typed, _ in statement.tables(lambda typed: typed)}
        own = [name for name, rows in tables.items() if rows is self.rows]
        with Session(statement.label) as session:
            session.show({ROWS: self.shown[ROWS]} | {name: tables[name] for name in tables if name not in own})
            with session.errors():
                for name in own:
                    session.connection.execute(f"CREATE TEMP VIEW {quoted(name)} AS {self._typed_rows()}")
            result = session.run(statement.sql)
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

    def _meaning(self, placeholder: re.Match[str], rule: OdcsRule) -> str:
        if placeholder[2]:
            names = [self._own["name"]]
        elif not rule.path or any(step.is_inner for step in rule.path):
            raise Unsupported(f"{placeholder[0]} stands for no column here")
        else:
            names = [self._column(rule.path[0]), *(step.names[0] for step in rule.path[1:])]
        if placeholder[1] == "'":
            return "'" + ".".join(names).replace("'", "''") + "'"
        return ".".join(map(quoted, names))

    def _column(self, step: Step) -> str:
        return next(filter(None, (find_column(name, self.rows.schema.names) for name in step.names)), "")

    def _typed_rows(self) -> str:
        """The rows under their own column names, with dates and numbers as such even where they were read as text."""
        elements = {self._column(Step.to(each)): each for each in self._own.get("properties", ())}
        columns = [
            f"{_parsed(replace(self.root.enter(Step(name)), element=elements.get(name, {}))).sql} AS {quoted(name)}"
            for name in self.rows.schema.names
        ]
        return f"SELECT {', '.join(columns)} FROM {ROWS}"


def _parsed(place: Place) -> Place:
    logical = place.element.get("logicalType") if place.is_text else None
    return (
        as_temporal(place) if logical in TEMPORAL else as_number(place) if logical in ("integer", "number") else place
    )


def _equal(one: Place, other: Place) -> str:
    """DuckDB compares an integer with a float as a float, in which large neighbours are one number."""
    equal = f"{one.sql} = {other.sql}"
    if is_number(one.kind) and pa.types.is_integer(one.kind) != pa.types.is_integer(other.kind):
        return f"{equal} AND TRY_CAST({one.sql} AS HUGEINT) = TRY_CAST({other.sql} AS HUGEINT)"
    return equal


def _ends(references: Sequence[str]) -> tuple[str, list[str]]:
    """The one table that some references name, and its columns."""
    ends = []
    for reference in references:
        if not (found := _REFERENCE.fullmatch(reference)):
            raise Unsupported(f"{reference!r} is in another file, or inside a column")
        ends.append((found[1] or found[3], found[2] or found[4]))
    if len({table for table, _ in ends}) > 1:
        raise Unsupported("one of its ends is in several tables")
    return ends[0][0], [column for _, column in ends]


def _family(kind: pa.DataType) -> str:
    return "number" if is_number(kind) else logical_type(kind) or type_name(kind)
