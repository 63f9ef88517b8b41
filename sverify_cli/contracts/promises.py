"""A record's promises as rules, and what one contract promises that another does not."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sverify_cli.contracts.record import Contract
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsRule


def promised(contract: Contract) -> list[Rule]:
    uniques = (Unique(tuple(columns)) for columns in contract.unique)
    return [*map(NotNull, contract.not_null), *uniques, *map(Condition, contract.checks.values())]


def as_promises(rules: Iterable[Rule]) -> dict[str, Any]:
    """The inverse of `promised`: arguments for `Contract`."""
    rules = list(dict.fromkeys(rules))
    conditions = [rule.sql for rule in rules if isinstance(rule, Condition)]
    return {
        "not_null": [rule.column for rule in rules if isinstance(rule, NotNull)],
        "unique": [list(rule.columns) for rule in rules if isinstance(rule, Unique)],
        "checks": {f"sverify_{number}": sql for number, sql in enumerate(conditions, 1)},
    }


@dataclass(frozen=True)
class ContractDiff:
    """The promises that one contract drops from another and adds to it."""

    dropped: "list[Rule] | list[OdcsRule]"
    added: "list[Rule] | list[OdcsRule]"
    moved: dict[str, tuple[Any, Any]]
    """Everything else that differs, as `plan` or `sources.orders`, with its old and new value."""

    @property
    def weakened(self) -> bool:
        """Whether a promise was lost."""
        return bool(self.dropped)


def diff(old: Contract, new: Contract) -> ContractDiff:
    return ContractDiff(_not_kept(old, new), _not_kept(new, old), moved(_facts(old), _facts(new)))


def moved(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)}


def _not_kept(contract: Contract, by: Contract) -> list[Rule]:
    """There is no prover here, so a condition is kept only by the same text."""
    others = promised(by)

    def is_kept(rule: Rule) -> bool:
        if isinstance(rule, Unique):
            return any(set(columns) <= set(rule.columns) for columns in by.unique)
        return rule in others

    return [rule for rule in dict.fromkeys(promised(contract)) if not is_kept(rule)]


def _facts(contract: Contract) -> dict[str, Any]:
    facts = {key: value for key, value in vars(contract).items() if key not in ("not_null", "unique", "checks")}
    for key in [key for key, value in facts.items() if isinstance(value, dict)]:
        facts |= {f"{key}.{name}": each for name, each in facts.pop(key).items()}
    return facts
