"""The tables that rules name, and the relationships between them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from sverify_cli.contracts.odcs.constraints import logical_type
from sverify_cli.contracts.odcs.contract import OdcsContract
from sverify_cli.contracts.odcs.rules import TEMPORAL, Step
from sverify_cli.contracts.odcs.scalars import as_number, as_temporal
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.contracts.odcs.subjects import Missing, Subject, Unsupported, failing_if
from sverify_cli.errors import NotFound
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import file_bag
from sverify_cli.locations.database import Database
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.rules.evaluate import ROWS, Check, Numbered
from sverify_cli.sql.names import by_lower_case
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.table import DiskTable

_REFERENCE = re.compile(r"([\w-]+)\.([\w-]+)|/?schema/([\w-]+)/properties/([\w-]+)")

Origin = str | Database | None
"""Where the rows being checked are from: a table of the project, a table of a database, or anywhere else."""


class Tables:
    """The rows being checked go by the names of their object. Any other name is looked for in the project."""

    def __init__(self, contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin) -> None:
        self._contract, self.rows, self._project, self._origin = contract, rows, project, origin
        (self._own,) = contract.objects
        self.root = Subject.of(rows.schema, self._own)
        self._read: dict[str, Bag] = {}
        self._read_beside: dict[str, Bag | None] = {}
        self.shown: dict[str, Bag] = {ROWS: Numbered(rows)}
        """What the checks read, by the names that they use."""

    def without_rows(self) -> "Tables":
        return Tables(self._contract, MemoryBag.empty(self.rows.schema), self._project, self._origin)

    def is_own(self, name: str) -> bool:
        """Whether it names the object of the rows being checked, or the table that they are from or for."""
        return self._contract.named(name) is self._own or self._in_project(name) == (self._origin or "")

    def find(self, name: str) -> Bag:
        return self.rows if self.is_own(name) else self.stored(name)

    def stored(self, name: str) -> Bag:
        """The current rows of a table of the project."""
        if (table := self._in_project(name)) is None:
            raise Unsupported(f"the project has no table {' or '.join(map(repr, self._names(name)))}")
        if table not in self._read:
            self._read[table] = DiskTable(self._project, table).read(None)[1]
        return self._read[table]

    def _names(self, name: str) -> list[str]:
        described = self._contract.named(name)
        return Step.to(described).names if described else [name]

    def _in_project(self, name: str) -> str | None:
        return next(filter(None, map(by_lower_case(self._project.names()), self._names(name))), None)

    def _related(self, name: str) -> Bag:
        """Only a relationship looks in the rows' database: a query could show what else is in there."""
        for each in [] if self.is_own(name) else self._names(name):
            if (rows := self._beside(each)) is not None:
                return rows
        return self.find(name)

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

    def orphans(self, subject: Subject, link: Element) -> Check:
        """As with a foreign key in SQL, a combination that has a NULL refers to nothing."""
        table, names = _ends(link["to"])
        subjects = [subject]
        if link["from"]:
            own_table, own_names = _ends(link["from"])
            if self._contract.named(own_table) is not self._own:
                raise Unsupported(f"it starts at {own_table!r}, which is not this object")
            subjects = list(map(self.root.child, own_names))
        if len(subjects) != len(names):
            raise Unsupported("its two ends have different numbers of columns")
        rows, alias = self._related(table), f"other_{len(self.shown)}"
        try:
            targets = list(map(Subject.of(rows.schema, self._contract.named(table) or {}).child, names))
        except Missing as missing:
            raise Missing(f"{table}.{missing.name}") from None
        self.shown[alias] = Numbered(rows)
        pairs = [(parsed(mine), parsed(theirs)) for mine, theirs in zip(subjects, targets, strict=True)]
        keys = ", ".join(f"{theirs.sql} AS key_{number}" for number, (_, theirs) in enumerate(pairs))
        present = " AND ".join(f"{each.sql} IS NOT NULL" for each in subjects)
        for mine, theirs in pairs:
            # DuckDB would cast one side, and then find 007 in a column that has 7.
            if _family(mine.kind) != _family(theirs.kind):
                kinds = f"{type_name(mine.kind)} with {type_name(theirs.kind)}"
                both = f"{present} AND EXISTS (FROM {alias} WHERE {theirs.sql} IS NOT NULL)"
                refusal = failing_if(both, f"it compares {kinds}. Give both columns one type")
                return Check(mine.source, f"CASE WHEN {refusal} THEN false ELSE {present} END")
        equal = " AND ".join(
            _equal(mine, replace(theirs, sql=f"key_{number}")) for number, (mine, theirs) in enumerate(pairs)
        )
        return Check(subjects[0].source, f"{present} AND NOT EXISTS (FROM (SELECT {keys} FROM {alias}) WHERE {equal})")


def parsed(subject: Subject) -> Subject:
    """With dates and numbers as such, even where they were read as text."""
    logical = subject.element.get("logicalType") if subject.is_text else None
    if logical in TEMPORAL:
        return as_temporal(subject)
    return as_number(subject) if logical in ("integer", "number") else subject


def _equal(one: Subject, other: Subject) -> str:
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
