"""What one contract promises that another does not. A rule that was only tightened is kept."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sverify_cli.contracts.odcs.contract import TEMPORAL, OdcsContract, OdcsRule, Step, Threshold, Unsupported, exact
from sverify_cli.contracts.odcs.document import Element, operators
from sverify_cli.contracts.record import Contract
from sverify_cli.rules.model import Rule, Unique

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_MEASURE = {"metric": None, "arguments": None, "query": None, "engine": None, "implementation": None, "unit": "rows"}
"""What a quality rule measures, with the defaults."""
_FEW_NULLS = (("required", True), ("quality", {"metric": "nullValues", "mustBeLessThan": 2}))


@dataclass(frozen=True)
class ContractDiff:
    """The promises that one contract drops from another and adds to it."""

    dropped: list[Rule] | list[OdcsRule]
    added: list[Rule] | list[OdcsRule]
    moved: dict[str, tuple[Any, Any]]
    """Everything else that differs, as `plan` or `sources.orders`, with its old and new value."""

    @property
    def weakened(self) -> bool:
        """Whether a promise was lost."""
        return bool(self.dropped)


def diff_records(old: Contract, new: Contract) -> ContractDiff:
    return ContractDiff(_dropped(old, new), _dropped(new, old), _moved(_record_facts(old), _record_facts(new)))


def _dropped(old: Contract, new: Contract) -> list[Rule]:
    """There is no prover here, so a condition is kept only by the same text."""
    uniques = (rule for rule in old.rules if isinstance(rule, Unique))
    kept = {*new.rules, *(rule for rule in uniques if any(set(each) <= set(rule.columns) for each in new.unique))}
    return [rule for rule in dict.fromkeys(old.rules) if rule not in kept]


def _record_facts(contract: Contract) -> dict[str, Any]:
    facts = {key: value for key, value in vars(contract).items() if key not in ("not_null", "unique", "checks")}
    for key in [key for key, value in facts.items() if isinstance(value, dict)]:
        facts |= {f"{key}.{name}": each for name, each in facts.pop(key).items()}
    return facts


def diff_odcs(old: OdcsContract, new: OdcsContract) -> ContractDiff:
    is_named = len(old.objects) > 1 or len(new.objects) > 1
    before, after = (contract.listed(with_tables=is_named) for contract in (old, new))
    changed = _moved(_odcs_facts(old, before), _odcs_facts(new, after))
    return ContractDiff(_not_kept(before, after), _not_kept(after, before), changed)


def _odcs_facts(contract: OdcsContract, rules: Sequence[OdcsRule]) -> dict[str, Any]:
    facts = {key: contract.document.get(key) for key in ("id", "name", "version", "status", "apiVersion")}
    return facts | {"text": [str(rule) for rule in rules if rule.is_prose] or None}


def _not_kept(rules: Sequence[OdcsRule], by: Sequence[OdcsRule]) -> list[OdcsRule]:
    known: dict[tuple[str, ...], list[OdcsRule]] = {}
    metrics = [rule for rule in by if rule.keyword == "quality"]
    for part in (*metrics, *(part for rule in by for part in _parts(rule))):
        known.setdefault(_address(part), []).append(part)

    def is_kept(part: OdcsRule) -> bool:
        stronger = [other for other in known.get(_address(part), ()) if _implies(other, part)]
        if part.keyword == "unique" and len(part.value) > 1:  # NULLs are equal in a combination, but not alone.
            return any(len(other.value) > 1 or has_few_nulls(other) for other in stronger)
        return bool(stronger)

    def has_few_nulls(unique: OdcsRule) -> bool:
        column = (*unique.path, Step(*unique.value))
        return any(is_kept(replace(unique, path=column, keyword=key, value=value)) for key, value in _FEW_NULLS)

    return [rule for rule in rules if not rule.is_prose and not all(map(is_kept, _parts(rule)))]


def _address(rule: OdcsRule) -> tuple[str, ...]:
    return rule.table, rule.keyword, *(step.names[0] for step in rule.path)


def _parts(rule: OdcsRule) -> Iterator[OdcsRule]:
    """A rule in the plainest terms, so that two ways to say one thing compare alike."""
    quality = rule.value if rule.keyword == "quality" and not rule.is_warning else {}
    metric = quality.get("metric") if operators(quality) == {"mustBe": 0} else None
    combination = rule.value if rule.keyword == "primaryKey" else quality.get("arguments", {}).get("properties")
    if (rule.keyword == "primaryKey" or metric == "duplicateValues") and isinstance(combination, list):
        described = {each["name"]: Step.to(each) for each in rule.element.get("properties", ())}
        steps = [described.get(name, Step(name)) for name in map(str, combination)]
        yield replace(rule, keyword="unique", value={step.names[0] for step in steps})
        if rule.keyword == "primaryKey":
            yield from (replace(rule, path=(*rule.path, step), keyword="required", value=True) for step in steps)
    elif metric == "nullValues":
        yield replace(rule, keyword="required", value=True)
    elif rule.path and (rule.keyword == "unique" or metric == "duplicateValues"):
        yield replace(rule, path=rule.path[:-1], keyword="unique", value={rule.path[-1].names[0]})
    else:
        yield rule


def _implies(strong: OdcsRule, weak: OdcsRule) -> bool:
    """Of two rules with one keyword. Values that cannot be compared must be equal."""
    if weak.keyword == "quality":
        return (weak.is_warning or not strong.is_warning) and _is_as_strict(strong.value, weak.value)
    with suppress(Unsupported, ValueError, TypeError):
        if weak.keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS):
            return _is_as_tight(strong, weak)
        if weak.keyword in ("unique", "enum"):
            return set(map(str, strong.value)) <= set(map(str, weak.value))
        if weak.keyword == "multipleOf":
            return exact(strong.value) % exact(weak.value) == 0
        if weak.keyword == "requiredProperties":
            return set(weak.value) <= set(strong.value)
    is_narrower = weak.keyword == "logicalType" and (strong.value, weak.value) == ("integer", "number")
    return is_narrower or strong.value == weak.value


def _is_as_tight(strong: OdcsRule, weak: OdcsRule) -> bool:
    if len({rule.element["logicalTypeOptions"].get("defaultTimezone") for rule in (strong, weak)}) > 1:
        return False
    low, high = (weak.value, strong.value) if weak.keyword in _LOWER_BOUNDS else (strong.value, weak.value)
    if weak.element.get("logicalType") in TEMPORAL:
        return datetime.fromisoformat(low) <= datetime.fromisoformat(high)
    return exact(low) <= exact(high)


def _is_as_strict(strong: Element, weak: Element) -> bool:
    if any(strong.get(key, default) != weak.get(key, default) for key, default in _MEASURE.items()):
        return False
    with suppress(Unsupported, ValueError):  # A custom rule has no operator.
        inner, outer = Threshold.of(strong), Threshold.of(weak)
        if not (inner.is_negated or outer.is_negated):
            return outer.least <= inner.least and inner.most <= outer.most
    return operators(strong) == operators(weak)


def _moved(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}
