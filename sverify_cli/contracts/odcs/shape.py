"""The shape of an ODCS file, by the JSON Schema in the standard's own package."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from sverify_cli.contracts.record import Finding
from sverify_cli.errors import TooNew, UsageError

Element = dict[str, Any]
"""A part of the file: an object, a property, a quality rule or a relationship."""
_Path = tuple[str | int, ...]

_METRICS_OF_3_0 = {"duplicateCount": "duplicateValues", "nullCheck": "nullValues", "validValues": "invalidValues"}


@cache
def _schema() -> Element:
    schema: Element = json.loads((files("open_data_contract_standard") / "schema.json").read_text("utf-8"))
    # The standard lets a property have no logicalType, but the schema would then take it for a map and a vector.
    for part in schema["$defs"]["SchemaBaseProperty"]["allOf"]:
        if part.get("if", {}).get("properties", {}).get("logicalType", {}).get("const") in ("map", "vector"):
            part["if"]["required"] = ["logicalType"]
    return schema


def require_readable(document: Any) -> None:
    version = document.get("apiVersion") if isinstance(document, dict) else None
    if not (numbers := re.fullmatch(r"v(\d{1,9})\.(\d{1,9})\.\d+", str(version))):
        return
    if int(numbers[1]) < 3:
        raise UsageError(
            f"the contract is in ODCS {version}, and only v3 can be read.", "older-format", hint="Convert it."
        )
    if (int(numbers[1]), int(numbers[2])) > (3, 2):
        raise TooNew(
            f"the contract is in ODCS {version} and this release reads up to v3.2.", hint="Please upgrade sverify-cli."
        )


def faults(document: Any) -> list[Finding]:
    from jsonschema import Draft201909Validator

    validator, errors = Draft201909Validator(_schema()), []
    for path, definition, part in _parts(document, (), None):
        own = validator.evolve(schema=_schema()["$defs"][definition]) if definition else validator
        for error in own.iter_errors(part):
            error.path.extendleft(reversed(path))
            errors.append(error)
    # One fault makes the keys around and above it "unevaluated" too, which would bury it.
    causes = [
        error
        for error in errors
        if error.validator != "unevaluatedProperties"
        or not any(
            list(other.path)[: len(error.path)] == list(error.path)
            and (len(other.path) > len(error.path) or other.validator != error.validator)
            for other in errors
        )
    ]
    return sorted({Finding(error.json_path, _message(error)) for error in causes}) or list(_repeats(document))


def _parts(value: Any, path: _Path, definition: str | None) -> Iterator[tuple[_Path, str | None, Any]]:
    """Each element without those inside it. Taken whole, every level of nesting would triple the time."""
    if isinstance(value, dict):
        value = dict(value)
        key, inner = ("properties", "SchemaProperty") if definition else ("schema", "SchemaObject")
        if isinstance(children := value.get(key), list):
            value[key] = []
            for number, child in enumerate(children):
                yield from _parts(child, (*path, key, number), inner)
        if definition and isinstance(items := value.get("items"), dict):
            value["items"] = {}
            yield from _parts(items, (*path, "items"), "SchemaItemProperty")
    yield path, definition, value


def _message(error: Any) -> str:
    if error.validator == "oneOf" and "mustBe" in error.validator_value[0].get("required", ()):
        return "a rule takes exactly one operator, such as mustBe: 0 or mustBeBetween: [1, 9]"
    return str(error.message[-200:])


def _repeats(document: Element) -> Iterator[Finding]:
    names = Counter(each["name"] for each in document.get("schema", ()))
    yield from (Finding("$.schema", f"two objects are named {name!r}") for name, count in names.items() if count > 1)


def modernise(document: Any) -> None:
    """Say what version 3.0 said in the words of later ones, which alone the schema knows."""
    if isinstance(document, dict) and str(document.get("apiVersion")).startswith("v3.0."):
        for element in _elements(document.get("schema")):
            if isinstance(options := element.get("logicalTypeOptions"), dict):
                _modernise_bounds(options)
            for rule in _mappings(element.get("quality")):
                _modernise_rule(rule)


def _mappings(value: Any) -> list[Element]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _elements(value: Any) -> Iterator[Element]:
    for element in _mappings(value):
        yield element
        yield from _elements(element.get("properties"))
        yield from _elements(element.get("items"))


def _modernise_bounds(options: Element) -> None:
    for bound in ("minimum", "maximum"):
        exclusive = f"exclusive{bound.title()}"
        if isinstance(options.get(exclusive), bool) and options.pop(exclusive) and bound in options:
            options[exclusive] = options.pop(bound)


def _modernise_rule(rule: Element) -> None:
    if "metric" in rule or not isinstance(name := rule.get("rule"), str) or rule.get("type", "library") != "library":
        return
    operators = [key for key in rule if key.startswith("must")]
    metric = _METRICS_OF_3_0.get(name, name)
    if metric in _schema()["$defs"]["DataQualityLibrary"]["properties"]["metric"]["enum"]:
        rule |= {"metric": metric} | ({} if operators or metric == "rowCount" else {"mustBe": 0})
        if "validValues" in rule:
            rule["arguments"] = {"validValues": rule.pop("validValues")}
    else:
        own = {key: rule.pop(key) for key in ("rule", *operators)}
        rule |= {"type": "custom", "engine": f"ODCS 3.0 rule {name}", "implementation": own}
