"""Where DuckDB finds the values that a rule is about, and what it is to count there."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from sverify_cli.contracts.odcs.rules import ITEMS, KEYS, Step, options_of
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.rows.types import find_column, type_name
from sverify_cli.rules.evaluate import POSITION, ROWS, Check
from sverify_cli.sql.types import obstacles
from sverify_cli.words import quoted

_NOTHING = "NULL"


class Unsupported(Exception):
    """A rule cannot be checked. The message says why."""


class Missing(Exception):
    """The rows lack a column or field."""

    def __init__(self, name: str, among: Sequence[str] = ()) -> None:
        self.name, self.among = name, among


class Mistyped(Exception):
    """No value of a subject's type can meet a rule."""


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def failing_if(condition: str, refusal: str) -> str:
    """Never true. A column of only NULLs has whatever type its reader guessed, so a refusal must wait for a value."""
    return f"CASE WHEN {condition} THEN error({literal(refusal)}) ELSE false END"


@dataclass(frozen=True)
class Subject:
    """A column, or something inside one. The table itself is a struct with no `sql`."""

    source: str
    """For FROM. It has the `POSITION` of each value's row."""
    sql: str
    kind: pa.DataType
    element: Element = field(default_factory=dict)
    """The property that describes it."""

    @classmethod
    def of(cls, schema: pa.Schema, element: Element) -> Self:
        """A whole table."""
        return cls(ROWS, "", pa.struct(schema), element)

    @property
    def options(self) -> Element:
        return options_of(self.element)

    @property
    def is_text(self) -> bool:
        return bool(self.kind == pa.string())

    def enter(self, step: Step) -> Self:
        """What is inside a NULL is not there at all, so it breaks no rule."""
        if step.is_inner and (pa.types.is_list if step.name == ITEMS else pa.types.is_map)(self.kind):
            if step.name == ITEMS:
                items, kind = self.sql, self.kind.value_type
            elif step.name == KEYS:
                items, kind = f"map_keys({self.sql})", self.kind.key_type
            else:
                items, kind = f"map_values({self.sql})", self.kind.item_type
            return type(self)(f"(SELECT {POSITION}, unnest({items}) AS item FROM {self.source})", "item", kind)
        if step.is_inner or not pa.types.is_struct(self.kind):
            return self._without_inside()
        name = self.field_name(step)
        kind = self.kind.field(name).type
        if not self.sql:
            return type(self)(self.source, f"c{self.kind.get_field_index(name)}", kind)
        source = f"(FROM {self.source} WHERE {self.sql} IS NOT NULL)"
        return type(self)(source, f"({self.sql}).{quoted(name)}", kind)

    def field_name(self, step: Step) -> str:
        if self.kind.get_field_index(step.names[0]) >= 0:  # Listing a wide table's columns for each rule is slow.
            return step.names[0]
        names = [each.name for each in self.kind]
        if (name := next(filter(None, (find_column(each, names) for each in step.names)), None)) is None:
            raise Missing(step.names[0], names)
        return name

    def _without_inside(self) -> Self:
        if self.sql == _NOTHING:
            return self
        refusal = f"it is about the inside of a value that is stored as {type_name(self.kind)}"
        source = f"(FROM {self.source} WHERE {failing_if(f'{self.sql} IS NOT NULL', refusal)})"
        return type(self)(source, _NOTHING, pa.null())

    def child(self, name: str) -> Self:
        """By the name that the contract has for it, or failing that by the rows'."""
        properties = self.element.get("properties", ())
        known = (each for key in ("name", "physicalName", "id") for each in properties if each.get(key) == name)
        element = next(known, {"name": name})
        child = replace(self.enter(Step.to(element)), element=element)
        child.require_readable()
        return child

    def require_readable(self) -> None:
        if self.sql and obstacles(pa.schema([("value", self.kind)])):
            raise Unsupported(f"DuckDB cannot hold {type_name(self.kind)} exactly. Give the column another type")

    def unless(self, condition: str, remark: str = "") -> Check:
        """The values that do not meet a condition. NULL is no value."""
        if condition == "true":  # The column need not be read, and DuckDB may be unable to.
            return Check(self.source, "false")
        return Check.unless(self.source, condition, may_be_null=self.sql, remark=remark)

    def mistyped(self) -> Check:
        """Every value, so that a column of only NULLs has any type."""
        return self.unless("false", f"it is stored as {type_name(self.kind)}")
