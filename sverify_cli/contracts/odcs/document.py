"""An ODCS file as dictionaries and lists: its YAML, and its shape by the JSON Schema in the standard's own package."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from sverify_cli.contracts import MAX_CONTRACT_SIZE, Finding, Malformed
from sverify_cli.errors import InvalidContract, TooNew, UsageError

Element = dict[str, Any]
"""A part of the file: an object, a property, a quality rule or a relationship."""
_Path = tuple[str | int, ...]

_MOST_VALUES = 1_000_000
_ONE_OPERATOR = "a rule takes exactly one operator, such as mustBe: 0 or mustBeBetween: [1, 9]"
_METRICS = ("nullValues", "missingValues", "invalidValues", "duplicateValues", "rowCount")
_METRICS_OF_3_0 = {"duplicateCount": "duplicateValues", "nullCheck": "nullValues", "validValues": "invalidValues"}


class _AsWritten:
    """A number that prints as it was written: a bound may have more digits than a float, and 01 may be a code."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


class _Integer(_AsWritten, int):
    pass


class _Float(_AsWritten, float):
    pass


class _Constructor(SafeConstructor):
    def number(self, node: Any) -> Any:
        """Only YAML 1.1 has 1_000, and JSON has no .inf or .nan. As text they are refused where a number belongs."""
        if re.fullmatch(r"[-+]?\d+", node.value):
            return _Integer(node.value)
        if re.fullmatch(r"[-+.\deE]+", node.value):
            return _Float(node.value)
        return node.value if re.search("[_.]", node.value) else self.construct_yaml_int(node)


for _tag in ("int", "float"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.number)
for _tag in ("timestamp", "value"):  # Types of YAML 1.1, which ruamel.yaml still tells from text.
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def read_document(content: str | bytes) -> tuple[str, Any]:
    """The text, and what it says, of any shape. What version 3.0 said is put in the words of later ones."""
    if len(content) > MAX_CONTRACT_SIZE:
        raise UsageError(f"an ODCS file is at most {MAX_CONTRACT_SIZE >> 20} MiB.", "too-large", hint="Split it.")
    try:
        is_wide = content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        text = content if isinstance(content, str) else content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidContract(f"the file is not UTF-8, at byte {error.start:,}.", hint="Save it as that.") from None
    document = _parse_yaml(text)
    stated = document.get("apiVersion") if isinstance(document, dict) else None
    if numbers := re.fullmatch(r"v(\d{1,9})\.(\d{1,9})\.\d+", str(stated)):
        version, problem = tuple(map(int, numbers.groups())), f"the contract is in ODCS {stated}, not v3.0 to v3.2."
        if version < (3, 0):
            raise UsageError(problem, "older-format", hint="Convert it.")
        if version > (3, 2):
            raise TooNew(problem, hint="Please upgrade sverify-cli.")
        if version == (3, 0):
            _modernise(document.get("schema"))
    return text, document


def _parse_yaml(text: str) -> Any:
    """One document. A repeated key is refused, since it would silently drop a rule."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return _as_json(yaml.load(text), iter(range(_MOST_VALUES)))
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or str(error)
        fault = f"line {mark.line + 1}: {problem:.200}" if mark else problem.splitlines()[0]
    except RecursionError:
        fault = "it is nested too deeply, or holds itself"
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        fault = str(error)
    raise InvalidContract(f"the file is not valid YAML: {fault}")


def _as_json(value: Any, budget: Iterator[int]) -> Any:
    """A copy in which aliases share nothing and every key is text."""
    if next(budget, None) is None:
        raise ValueError(f"its aliases expand to more than {_MOST_VALUES:,} values")
    if isinstance(value, dict):
        return {str(key): _as_json(each, budget) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_json(each, budget) for each in value]
    if isinstance(value, str):  # JSON escapes a character beyond U+FFFF as a pair.
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    if not isinstance(value, int | float | None):
        raise ValueError(f"a value of the type {type(value).__name__} has no place in a contract")
    return value


def operators(quality: Element) -> Element:
    return {key: value for key, value in quality.items() if key.startswith("must")}


def _mappings(value: Any) -> list[Element]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _modernise(elements: Any) -> None:
    for element in _mappings(elements):
        for options, bound in product(_mappings(element.get("logicalTypeOptions")), ("minimum", "maximum")):
            exclusive = f"exclusive{bound.title()}"
            if isinstance(options.get(exclusive), bool) and options.pop(exclusive) and bound in options:
                options[exclusive] = options.pop(bound)
        for rule in _mappings(element.get("quality")):
            if "metric" not in rule and isinstance(rule.get("rule"), str) and rule.get("type", "library") == "library":
                _modernise_rule(rule, rule["rule"])
        _modernise(element.get("properties"))
        _modernise(element.get("items"))


def _modernise_rule(rule: Element, name: str) -> None:
    if (metric := _METRICS_OF_3_0.get(name, name)) in _METRICS:
        rule |= {"metric": metric} | ({} if operators(rule) or metric == "rowCount" else {"mustBe": 0})
        if "validValues" in rule:
            rule["arguments"] = {"validValues": rule.pop("validValues")}
    else:
        own = {key: rule.pop(key) for key in ("rule", *operators(rule))}
        rule |= {"type": "custom", "engine": f"ODCS 3.0 rule {name}", "implementation": own}


def require_valid(document: Any) -> None:
    """Refuse what departs from the standard's schema."""
    faults = [fault for part in _parts(document, (), None) for fault in _faults(*part)]
    if not faults:
        names = Counter(each["name"] for each in document.get("schema", ()))
        faults = [Finding("$.schema", f"two objects are named {name!r}") for name, count in names.items() if count > 1]
    if faults:
        raise Malformed("the file is not valid ODCS:", faults)


def _parts(value: Any, path: _Path, definition: str | None) -> Iterator[tuple[Any, _Path, str | None]]:
    """Each element without those inside it. Taken whole, every level of nesting would triple the time."""
    if isinstance(value, dict):
        key, inner = ("properties", "SchemaProperty") if path else ("schema", "SchemaObject")
        if isinstance(children := value.get(key), list):
            value = value | {key: []}
            for number, child in enumerate(children):
                yield from _parts(child, (*path, key, number), inner)
        if path and isinstance(items := value.get("items"), dict):
            value = value | {"items": {}}
            yield from _parts(items, (*path, "items"), "SchemaItemProperty")
    yield value, path, definition


def _faults(part: Any, path: _Path, definition: str | None) -> Iterator[Finding]:
    from jsonschema import Draft201909Validator

    schema = _schema()
    validator = Draft201909Validator(schema).evolve(schema=schema["$defs"].get(definition, schema))
    errors = list(validator.iter_errors(part))
    named = f" (in {part['name']!r:.60})" if path and isinstance(part, dict) and "name" in part else ""
    # One fault makes the keys around and above it "unevaluated" too, which would bury it.
    causes = [error for error in errors if error.validator != "unevaluatedProperties"]
    for error in causes or sorted(errors, key=lambda each: (-len(each.path), len(each.message)))[:1]:
        is_operator = error.validator == "oneOf" and "mustBe" in str(error.validator_value)
        yield Finding.at([*path, *error.path], (_ONE_OPERATOR if is_operator else error.message) + named)


@cache
def _schema() -> Element:
    schema: Element = json.loads((files("open_data_contract_standard") / "schema.json").read_text("utf-8"))
    # The standard lets a property have no logicalType, but the schema would then take it for a map and a vector.
    for part in schema["$defs"]["SchemaBaseProperty"]["allOf"]:
        if part.get("if", {}).get("properties", {}).get("logicalType", {}).get("const") in ("map", "vector"):
            part["if"]["required"] = ["logicalType"]
    return schema
