"""An ODCS file, read."""

import codecs
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sverify_cli.contracts.odcs import shape
from sverify_cli.contracts.odcs.rules import TEMPORAL, OdcsRule, Step, options_of, rules_of
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.contracts.odcs.yaml_text import parse_yaml
from sverify_cli.contracts.record import MAX_CONTRACT_SIZE, Finding
from sverify_cli.errors import InvalidContract, NotFound, UsageError, listed, suggestion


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
        """Read YAML 1.2 or JSON, of any shape: `faults` says whether it is a contract."""
        if len(content) > MAX_CONTRACT_SIZE:
            raise UsageError(
                f"an ODCS file is at most {MAX_CONTRACT_SIZE >> 20} MiB.", "too-large", hint="Split its objects."
            )
        if isinstance(content, bytes):
            is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            try:
                content = content.decode("utf-16" if is_wide else "utf-8-sig")
            except UnicodeDecodeError as error:
                raise InvalidContract(
                    f"the file is not UTF-8, at byte {error.start:,}.", hint="Save it as that."
                ) from None
        document = parse_yaml(content)
        shape.require_readable(document)
        shape.modernise(document)
        return cls(content, document)

    def faults(self) -> list[Finding]:
        """Where it departs from the standard's schema. The other methods need a contract that has none."""
        return shape.faults(self.document)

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
            raise NotFound(
                f"--object: the contract has no object {name!r}.",
                "no-object",
                hint=f"{suggestion(name, names)} It has {listed(names) or 'none'}.".lstrip(),
            )
        return replace(self, chosen=found["name"])

    def about(self, table: str) -> Self:
        """The contract of the one object to check a table against: the chosen one, the only one, or its namesake."""
        if not self.objects:
            raise UsageError(
                "the contract describes no table, so no row can be checked.", "no-object", hint="Add a `schema`."
            )
        if (found := self.objects[0] if len(self.objects) == 1 else self.named(table)) is None:
            names = listed(each["name"] for each in self.objects)
            raise UsageError(f"the contract describes {names}.", "no-object", hint="Say which with --object NAME.")
        return self.choose(found["name"])

    @property
    def rules(self) -> list[OdcsRule]:
        """All that its objects say about rows."""
        objects = self.objects
        return [
            replace(rule, table=each["name"] if len(objects) > 1 else "")
            for each in objects
            for rule in rules_of(each, self.document)
        ]

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns whose text matters, so that a reader must not make a number or a date of it."""
        columns = (column for table in self.objects for column in table.get("properties", ()))
        return tuple(name for column in columns if _is_about_text(column) for name in Step.to(column).names)


def _is_about_text(column: Element) -> bool:
    logical = column.get("logicalType")
    has_pattern = any("pattern" in rule.get("arguments", ()) for rule in column.get("quality", ()))
    return logical == "string" or (logical in (*TEMPORAL, None) and (has_pattern or "format" in options_of(column)))
