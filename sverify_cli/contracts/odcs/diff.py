"""What one ODCS contract promises that another does not. A rule that was only tightened is kept."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from sverify_cli.contracts.diff import ContractDiff, moved
from sverify_cli.contracts.odcs.contract import OdcsContract
from sverify_cli.contracts.odcs.rules import TEMPORAL, OdcsRule, Step, operators, rules_of
from sverify_cli.contracts.odcs.scalars import exact
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.contracts.odcs.subjects import Unsupported

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_MEASURE = ("metric", "arguments", "query", "engine", "implementation")


def diff(old: OdcsContract, new: OdcsContract) -> ContractDiff:
    is_named = len(old.objects) > 1 or len(new.objects) > 1
    before, after = (
        [
            replace(rule, table=table["name"] if is_named else "")
            for table in contract.objects
            for rule in rules_of(table, contract.document)
        ]
        for contract in (old, new)
    )
    facts = _facts(old, before), _facts(new, after)
    return ContractDiff(_not_kept(before, after), _not_kept(after, before), moved(*facts))


def _facts(contract: OdcsContract, rules: Sequence[OdcsRule]) -> dict[str, Any]:
    facts = {key: contract.document.get(key) for key in ("id", "name", "version", "status", "apiVersion")}
    return facts | {"text": [str(rule) for rule in rules if rule.is_prose] or None}


def _not_kept(rules: Sequence[OdcsRule], by: Sequence[OdcsRule]) -> list[OdcsRule]:
    known: dict[tuple[str, ...], list[OdcsRule]] = {}
    metrics = [rule for rule in by if rule.keyword == "quality"]
    for part in (*metrics, *(part for rule in by for part in _parts(rule))):
        known.setdefault(_address(part), []).append(part)

    def is_kept(part: OdcsRule) -> bool:
        return any(_implies(other, part) for other in known.get(_address(part), ()))

    return [rule for rule in rules if not rule.is_prose and not all(map(is_kept, _parts(rule)))]


def _address(rule: OdcsRule) -> tuple[str, ...]:
    return rule.table, *(step.names[0] for step in rule.path)


def _parts(rule: OdcsRule) -> Iterator[OdcsRule]:
    """A rule in the plainest terms, so that two ways to say one thing compare alike."""
    quality = rule.value if rule.keyword == "quality" and not rule.is_warning else {}
    metric = quality.get("metric") if operators(quality) == {"mustBe": 0} else None
    combination = quality.get("arguments", {}).get("properties")
    if rule.keyword == "primaryKey":
        steps = [Step.to(each) for each in rule.element["properties"] if each.get("primaryKey")]
        yield from (replace(rule, path=(*rule.path, step), keyword="required", value=True) for step in steps)
        yield replace(rule, keyword="unique", value={step.names[0] for step in steps})
    elif metric == "nullValues":
        yield replace(rule, keyword="required", value=True)
    elif metric == "duplicateValues" and isinstance(combination, list):
        stored = {each["name"]: Step.to(each).names[0] for each in rule.element.get("properties", ())}
        yield replace(rule, keyword="unique", value={stored.get(name, name) for name in map(str, combination)})
    elif rule.path and (rule.keyword == "unique" or metric == "duplicateValues"):
        yield replace(rule, path=rule.path[:-1], keyword="unique", value={rule.path[-1].names[0]})
    else:
        yield rule


def _implies(strong: OdcsRule, weak: OdcsRule) -> bool:
    if strong.keyword != weak.keyword:
        return False
    if weak.keyword == "quality":
        return (weak.is_warning or not strong.is_warning) and _is_as_strict(strong.value, weak.value)
    if weak.keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS):
        return _is_as_tight(strong, weak)
    if weak.keyword in ("unique", "enum"):
        return set(map(str, strong.value)) <= set(map(str, weak.value))
    if weak.keyword == "multipleOf":
        with suppress(Unsupported):
            return exact(strong.value) % exact(weak.value) == 0
    if weak.keyword == "requiredProperties":
        return set(weak.value) <= set(strong.value)
    if weak.keyword == "logicalType" and (strong.value, weak.value) == ("integer", "number"):
        return True
    return bool(strong.value == weak.value)


def _is_as_tight(strong: OdcsRule, weak: OdcsRule) -> bool:
    zones = {rule.element["logicalTypeOptions"].get("defaultTimezone") for rule in (strong, weak)}
    if len(zones) > 1:
        return False
    low, high = (weak.value, strong.value) if weak.keyword in _LOWER_BOUNDS else (strong.value, weak.value)
    with suppress(Unsupported, ValueError, TypeError):
        if weak.element.get("logicalType") in TEMPORAL:
            return datetime.fromisoformat(low) <= datetime.fromisoformat(high)
        return exact(low) <= exact(high)
    return bool(low == high)


def _is_as_strict(strong: Element, weak: Element) -> bool:
    if any(strong.get(key) != weak.get(key) for key in _MEASURE):
        return False
    if strong.get("unit", "rows") != weak.get("unit", "rows"):
        return False
    inner, outer = _allowed(strong), _allowed(weak)
    return operators(strong) == operators(weak) or bool(
        inner and outer and outer[0] <= inner[0] <= inner[1] <= outer[1]
    )


def _allowed(quality: Element) -> tuple[tuple[float, int], tuple[float, int]] | None:
    """The least and the most that may be measured, if all between may be. An excluded bound is nudged inwards."""
    least, most = (-math.inf, 0), (math.inf, 0)
    match list(operators(quality).items()):
        case [("mustBe", int() | float() as bound)]:
            return (bound, 0), (bound, 0)
        case [("mustBeGreaterThan" | "mustBeGreaterOrEqualTo" as operator, bound)]:
            return (bound, int(operator.endswith("Than"))), most
        case [("mustBeLessThan" | "mustBeLessOrEqualTo" as operator, bound)]:
            return least, (bound, -int(operator.endswith("Than")))
        case [("mustBeBetween", [low, high])]:
            return (low, 1), (high, -1)
    return None
