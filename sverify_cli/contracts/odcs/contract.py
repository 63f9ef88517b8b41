"""An ODCS contract, and everything that its objects say about rows as a flat list of rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, Self

from sverify_cli.contracts.odcs.document import Element, operators, read_document
from sverify_cli.errors import NotFound, UsageError, listed, suggestion
from sverify_cli.words import as_list

OWN_ENGINE = "sverify"
"""The `engine` of a custom rule whose `implementation` is a condition as `--require` takes it."""
ITEMS, KEYS, VALUES = "[]", "{key}", "{value}"
TEMPORAL = ("date", "timestamp", "time")

_MOST_DIGITS = 400
_DEFAULT_FORMAT = "YYYY-MM-DDTHH:mm:ss.SSSZ"  # How the standard spells ISO 8601, for dates and times too.
_DESCRIPTIVE_OPTIONS = ("defaultTimezone", "distanceMetric", "embeddingModel", "embeddingModelVersion")
_WITHOUT_OPTIONS = ("boolean", "map")
_SERVICE_LEVELS_OF_ROWS = ("latency", "ly", "freshness", "retention", "re")
# A physicalType such as varchar(18) or decimal(9,2), which limits values in every database alike.
SIZED_TYPE = re.compile(
    r"\s*(?:n?(?:var)?char2?|character(?: varying)?|string)\s*\(\s*(?P<length>\d+)\s*\)\s*"
    r"|\s*(?:decimal|numeric|number)\s*\(\s*(?P<precision>\d\d?)\s*(?:,\s*(?P<scale>\d\d?)\s*)?\)\s*",
    re.IGNORECASE,
)


class Unsupported(Exception):
    """A rule cannot be checked. The message says why."""


class NoSuchValue(Unsupported):
    """A word of the contract is no value of a column's type."""


def exact(number: Any) -> Fraction:
    """The number that was written, and not the float nearest to it. True and false are 1 and 0."""
    with suppress(InvalidOperation):
        digits = Decimal(number if isinstance(number, bool) else str(number))
        if digits.is_finite() and abs(digits.adjusted()) < _MOST_DIGITS:
            return Fraction(digits)
    raise NoSuchValue(f"{number!r:.80} is not a number that can be compared")


class Threshold(NamedTuple):
    """The range that a quality rule's operator names. A bound that is excluded is nudged inwards by 1 or -1."""

    least: tuple[Fraction | float, int]
    most: tuple[Fraction | float, int]
    is_negated: bool

    @classmethod
    def of(cls, quality: Element) -> "Threshold":
        ((operator, wanted),) = operators(quality).items()
        low, high = map(exact, wanted if "Between" in operator else (wanted, wanted))
        if low > high:
            raise Unsupported(f"{operator} takes the smaller number first")
        # The standard defines mustBeBetween as mustBeGreaterThan and mustBeLessThan.
        nudge = int(operator.endswith(("Than", "Between")))
        least = (-inf, 0) if "Less" in operator else (low, nudge)
        most = (inf, 0) if "Greater" in operator else (high, -nudge)
        return cls(least, most, "Not" in operator)

    def admits(self, measured: Fraction | float) -> bool:
        return (self.least <= (measured, 0) <= self.most) != self.is_negated


class Step(NamedTuple):
    """A column, a field of one, or with `is_inner` the items, keys or values of one."""

    name: str
    physical_name: str | None = None
    is_inner: bool = False

    @classmethod
    def to(cls, element: Element) -> "Step":
        return cls(element["name"], element.get("physicalName"))

    @property
    def names(self) -> list[str]:
        """What the rows may call it, the likelier first."""
        return [*filter(None, [self.physical_name]), self.name]


@dataclass(frozen=True)
class OdcsRule:
    """One thing that an ODCS contract says of a table, or of a column. `str` gives it as reports show it."""

    path: tuple[Step, ...]
    """Empty for the whole table."""
    keyword: str
    value: Any = None
    element: Element = field(default_factory=dict, compare=False, repr=False)
    """The property or object that states it."""
    table: str = ""
    """The object's name, where rules of several are listed together."""

    @property
    def subject(self) -> str:
        """The column that it is about, as in `address.city` or `tags[]`."""
        steps = "".join(step.name if step.is_inner else f".{step.name}" for step in self.path)
        return f"{self.table}{steps}" if self.table else steps[1:]

    @property
    def kind(self) -> str:
        """Its keyword, or for a quality rule its type: `library`, `sql` or `custom`."""
        return str(self.value.get("type", "library")) if self.keyword == "quality" else self.keyword

    @property
    def is_prose(self) -> bool:
        """Whether it is for people, and so is listed and never checked."""
        return self.keyword in ("text", "note")

    @property
    def is_warning(self) -> bool:
        """Whether its author has said that breaking it is no failure."""
        return self.keyword == "quality" and self.value.get("severity", "").lower() in ("info", "warn", "warning")

    @property
    def statement(self) -> str:
        """What it says of its subject."""
        if self.keyword == "quality":
            return _quality_text(self.value)
        if self.keyword == "relationship":
            return f"{', '.join(self.value['from'])} references {', '.join(self.value['to'])}".lstrip()
        if self.keyword == "note":
            return str(self.value)
        is_bare = self.value is None or (self.value is True and self.keyword != "timezone")
        return self.keyword if is_bare else f"{self.keyword} {_shown(self.value)}"

    def __str__(self) -> str:
        return f"{self.subject}: {self.statement}" if self.subject else self.statement


def _shown(value: Any, *, is_nested: bool = False) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_shown(each, is_nested=True) for each in value)}]"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_shown(each, is_nested=True)}" for key, each in value.items())
    if isinstance(value, str):
        return repr(value) if is_nested else value
    return "null" if value is None else repr(value).lower()


def _quality_text(quality: Element) -> str:
    if quality.get("type") == "custom":
        what = f"{quality['engine']} ({' '.join(_shown(quality['implementation']).split())})"
    elif quality.get("type") == "sql":
        what = f"sql ({' '.join(quality['query'].split())})"
    else:
        arguments = quality.get("arguments")
        what = quality.get("metric", "a rule with no metric") + (f" ({_shown(arguments)})" if arguments else "")
    name = quality.get("name") or quality.get("id")
    return " ".join(filter(None, [what, _shown(operators(quality)), quality.get("unit"), name and f"[{name}]"]))


def options_of(element: Element) -> Element:
    """Those that the standard defines. Its schema lets a boolean or a map have any, with values of any shape."""
    options = {} if element.get("logicalType") in _WITHOUT_OPTIONS else element.get("logicalTypeOptions", {})
    return {key: value for key, value in options.items() if (key, value) != ("format", _DEFAULT_FORMAT)}


def _rules_of(table: Element, document: Element) -> Iterator[OdcsRule]:
    unsized = 0
    for rule in _rules_within(table, ()):
        if rule.keyword == "physicalType" and not SIZED_TYPE.fullmatch(rule.value):
            unsized += 1
        else:
            yield rule
    if unsized:
        yield OdcsRule((), "note", f"physicalType of {unsized} column(s), which is a server's own")
    yield from _service_levels(table, document)


def _rules_within(element: Element, path: tuple[Step, ...]) -> Iterator[OdcsRule]:
    properties = element.get("properties", [])
    for each in properties:
        yield from _property_rules(each, (*path, Step.to(each)))
    key = sorted((each for each in properties if each.get("primaryKey")), key=_key_position)
    if key:
        yield OdcsRule(path, "primaryKey", [each["name"] for each in key], element)
    for link in element.get("relationships", ()):
        yield OdcsRule(path, "relationship", {end: as_list(link.get(end)) for end in ("from", "to")}, element)
    for quality in element.get("quality", ()):
        if "metric" not in quality and quality.get("type", "text" if "description" in quality else None) == "text":
            yield OdcsRule(path, "text", quality.get("description", "").strip(), element)
        else:
            yield OdcsRule(path, "quality", quality, element)


def _key_position(element: Element) -> tuple[bool, int]:
    position = element.get("primaryKeyPosition", -1)
    return position < 0, position


def _property_rules(element: Element, path: tuple[Step, ...]) -> Iterator[OdcsRule]:
    if not path[-1].is_inner:
        yield OdcsRule(path, "present", None, element)
    stated = {key: element[key] for key in ("logicalType", "physicalType", "required", "unique") if element.get(key)}
    if "enum" in element:
        stated["enum"] = [each["value"] for each in element["enum"]]
    yield from (OdcsRule(path, keyword, value, element) for keyword, value in stated.items())
    if element.get("logicalTypeOptions") and element.get("logicalType") in _WITHOUT_OPTIONS:
        yield OdcsRule(path, "logicalTypeOptions", element["logicalTypeOptions"], element)
    for option, value in options_of(element).items():
        if option not in _DESCRIPTIVE_OPTIONS and (value is not False or option == "timezone"):
            yield OdcsRule(path, "requiredProperties" if option == "required" else option, value, element)
    entries = element.get("map", {})
    for name, inner in {ITEMS: element.get("items"), KEYS: entries.get("key"), VALUES: entries.get("value")}.items():
        if inner is not None:
            yield from _property_rules(inner, (*path, Step(name, is_inner=True)))
    yield from _rules_within(element, path)


def _service_levels(table: Element, document: Element) -> Iterator[OdcsRule]:
    others = {name for each in document["schema"] if each is not table for name in Step.to(each).names}
    others -= set(Step.to(table).names)
    for level in document.get("slaProperties", ()):
        column = level.get("element") or document.get("slaDefaultElement") or ""
        if all(each.strip().partition(".")[0] in others for each in column.split(",")):
            continue
        said = f"{level['property']} {_shown(level['value'])} {level.get('unit', '')}".rstrip()
        if column and level["property"].lower() in _SERVICE_LEVELS_OF_ROWS:
            yield OdcsRule((), "slaProperties", f"{said} of {column}")
        else:
            yield OdcsRule((), "note", f"slaProperties {said}")


@dataclass(frozen=True)
class OdcsContract:
    """A contract in the Open Data Contract Standard. Each of its objects describes a table."""

    text: str = field(repr=False)
    document: Any = field(repr=False)
    """The YAML as dictionaries and lists, with what only version 3.0 could say put in the words of 3.1."""
    chosen: str | None = None
    """The one object that is meant, if `choose` has named one."""

    @classmethod
    def parse(cls, content: str | bytes) -> Self:
        """Read YAML 1.2 or JSON, without validating it."""
        return cls(*read_document(content))

    @property
    def objects(self) -> list[Element]:
        """The entries of `schema`, or only the chosen one."""
        return [each for each in self.document.get("schema", ()) if self.chosen in (None, each["name"])]

    def to_record(self) -> dict[str, Any]:
        """The document, with only the chosen object if there is one."""
        return dict(self.document) | ({"schema": self.objects} if self.chosen else {})

    def named(self, name: str) -> Element | None:
        """The object with this name, physicalName or id, whether or not it is the chosen one."""
        objects: list[Element] = self.document.get("schema", [])
        for fold in (str, str.lower):
            for key in ("name", "physicalName", "id"):
                if found := [each for each in objects if key in each and fold(each[key]) == fold(name)]:
                    return found[0]
        return None

    def choose(self, name: str | None) -> Self:
        """The contract of only this object. None changes nothing."""
        if name is None:
            return self
        if (found := self.named(name)) is None:
            names = [each["name"] for each in self.objects]
            problem = f"--object: the contract has no object {name!r}.{suggestion(name, names)}"
            raise NotFound(problem, "no-object", hint=f"It has {listed(names) or 'none'}.")
        return replace(self, chosen=found["name"])

    def about(self, table: str) -> Self:
        """The contract of the one object to check a table against: the chosen one, the only one, or its namesake."""
        if not self.objects:
            raise UsageError("the contract describes no table to check.", "no-object", hint="Add a `schema`.")
        if (found := self.objects[0] if len(self.objects) == 1 else self.named(table)) is None:
            names = listed(each["name"] for each in self.objects)
            raise UsageError(f"the contract describes {names}.", "no-object", hint="Say which with --object NAME.")
        return self.choose(found["name"])

    @cached_property
    def rules(self) -> list[OdcsRule]:
        """All that its objects say about rows."""
        return self.listed(with_tables=len(self.objects) > 1)

    def listed(self, *, with_tables: bool) -> list[OdcsRule]:
        """`rules`, with or without the names of their objects."""
        rules = ((each["name"], rule) for each in self.objects for rule in _rules_of(each, self.document))
        return [replace(rule, table=name) if with_tables else rule for name, rule in rules]

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns whose text matters, so that a reader must not make a number or a date of it."""
        columns = (column for table in self.objects for column in table.get("properties", ()))
        return tuple(name for column in columns if _is_about_text(column) for name in Step.to(column).names)


def _is_about_text(column: Element) -> bool:
    logical = column.get("logicalType")
    has_pattern = any("pattern" in rule.get("arguments", ()) for rule in column.get("quality", ()))
    return logical == "string" or (logical in (*TEMPORAL, None) and (has_pattern or "format" in options_of(column)))
