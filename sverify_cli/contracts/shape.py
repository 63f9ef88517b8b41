"""The record's shape, which schemas/sink-contract.schema.json alone states."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sverify_cli.errors import suggestion

Schema = dict[str, Any]


class Finding(NamedTuple):
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


@cache
def schema_text() -> str:
    package = Path(__file__).parents[1]
    # A wheel carries the schemas inside the package; a checkout has them beside it.
    directory = package / "schemas" if (package / "schemas").is_dir() else package.parent / "schemas"
    return (directory / "sink-contract.schema.json").read_text("utf-8")


@cache
def _schema() -> Schema:
    schema: Schema = json.loads(schema_text())
    return schema


def faults(record: object) -> list[Finding]:
    if surely_valid(record, _schema()):
        return []
    from jsonschema import Draft202012Validator

    errors = Draft202012Validator(_schema()).iter_errors(record)
    return sorted({Finding(error.json_path, error.message[-200:]) for error in errors})


def known_keys(record: dict[str, Any]) -> list[str]:
    """The keys of the format that the record is in."""
    branches = [_branch(record, condition) for condition in _schema()["allOf"]]
    return [key for part in (_schema(), *branches) for key in part.get("properties", ())]


def warnings(record: object) -> Iterator[Finding]:
    """What the schema allows, but is probably a mistake."""
    if not isinstance(record, dict):
        return
    known = known_keys(record)
    for key in record:
        if key not in known:
            yield Finding(f"$.{key}", f"unknown key, ignored.{suggestion(key, known)}")
    versions, epoch = record.get("sources"), record.get("epoch")
    if (
        isinstance(versions, dict)
        and all(map(_is_integer, [epoch, *versions.values()]))
        and epoch != sum(versions.values())
    ):
        yield Finding("$.epoch", f"{epoch} is not the sum of the source versions, {sum(versions.values())}.")


def surely_valid(value: Any, schema: Schema) -> bool:
    """Importing jsonschema would double the time of `contract show`, so it sees only records that fail here."""
    return all(keyword in _ANNOTATIONS or _KEYWORDS[keyword](value, rule, schema) for keyword, rule in schema.items())


def _branch(value: Any, schema: Schema) -> Schema:
    branch: Schema = schema.get("then" if surely_valid(value, schema["if"]) else "else", {})
    return branch


def _is_integer(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def _members(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


_ANNOTATIONS = {"$schema", "$defs", "title", "description", "then", "else"}
_TYPES = {"object": dict, "array": list, "string": str}
# Every schema here states `type` first, so the keywords after it see only values of that type.
_KEYWORDS: dict[str, Callable[[Any, Any, Schema], bool]] = {
    "type": lambda value, name, _: _is_integer(value) if name == "integer" else isinstance(value, _TYPES[name]),
    "minimum": lambda value, bound, _: value >= bound,
    "maximum": lambda value, bound, _: value <= bound,
    "maxLength": lambda value, bound, _: len(value) <= bound,
    "pattern": lambda value, pattern, _: bool(re.search(pattern, value)),
    "items": lambda value, item, _: all(surely_valid(each, item) for each in value),
    "required": lambda value, keys, _: all(key in _members(value) for key in keys),
    "properties": lambda value, parts, _: all(surely_valid(value[key], parts[key]) for key in parts if key in value),
    "additionalProperties": lambda value, part, _: all(surely_valid(each, part) for each in value.values()),
    "allOf": lambda value, parts, _: all(surely_valid(value, part) for part in parts),
    "if": lambda value, _, schema: surely_valid(value, _branch(value, schema)),
    "$ref": lambda value, target, _: surely_valid(value, _schema()["$defs"][target.rpartition("/")[2]]),
}
