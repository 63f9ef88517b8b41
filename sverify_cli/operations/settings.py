"""Conditions on writes: those that one write is given, and those that a source keeps for all."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TypedDict

from sverify_cli.errors import TooNew, UsageError, listed, suggestion
from sverify_cli.store.log import Log
from sverify_cli.words import as_list, keep_as_list

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.check import OdcsGuard
    from sverify_cli.rules.model import References


GUARD_NAMES = ("shrink", "cut", "emptied", "rescaled", "partial")
"""The guards that `--accept` takes."""
_LIMITS = ("max_delete", "max_update")
_SWITCHES = ("strict", "any_order", "allow_new_columns")


@dataclass(frozen=True, kw_only=True)
class _Conditions:
    """Those that can be either."""

    key: Sequence[str] = field(default_factory=list)
    require: Sequence[str] = field(default_factory=list)
    max_delete: int | str | None = None
    max_update: int | str | None = None
    accept: Sequence[str] = field(default_factory=list)
    partition: Sequence[str] = field(default_factory=list)
    strict: bool = False
    any_order: bool = False
    allow_new_columns: bool = False

    def over(self, standing: "Settings") -> dict[str, Any]:
        """All but the key. Lists and switches add to the standing ones, and the others take their place."""
        from sverify_cli.rules.model import parse_rules

        limits = {name: getattr(self, name) for name in _LIMITS}
        return {
            "require": list(map(str, parse_rules([*standing.require, *self.require]))),
            "accept": list(dict.fromkeys([*standing.accept, *self.accept])),
            "partition": self.partition or standing.partition,
            **{name: getattr(standing, name) if limit is None else str(limit) for name, limit in limits.items()},
            **{name: getattr(standing, name) or getattr(self, name) for name in _SWITCHES},
        }


@dataclass(frozen=True, kw_only=True)
class Guards(_Conditions):
    """Conditions on a write. Each is the command-line flag of the same name."""

    dry_run: bool = False
    expect_version: int | None = None
    if_changed: bool = False
    idempotent: bool = False
    allow_schema_change: bool = False
    allow_empty: bool = False
    where: str | None = None

    def __post_init__(self) -> None:
        from sverify_cli.formats.options import require_share
        from sverify_cli.rules.model import parse_rules

        for name in ("require", "key", "accept", "partition"):
            keep_as_list(self, name)
        for name in _LIMITS:
            if (limit := getattr(self, name)) is not None:
                require_share(limit, f"--{name.replace('_', '-')}")
        for guard in set(self.accept) - set(GUARD_NAMES):
            hint = f"The guards are {listed(GUARD_NAMES)}."
            raise UsageError(f"--accept {guard!r} is no guard.{suggestion(guard, GUARD_NAMES)}", hint=hint)
        if self.partition and self.where is not None:
            raise UsageError("--partition and --where each say which rows to replace.", hint="Give one of them.")
        parse_rules(self.require)

    def under(self, standing: "Settings") -> Self:
        """With a source's standing settings added, but for its key."""
        partition = standing.partition if self.where is None else []
        return replace(self, **self.over(replace(standing, require=standing.rules, partition=partition)))


class WriteFlags(TypedDict, total=False):
    """The keywords of every write."""

    guards: Guards | None
    message: str | None
    time: str | datetime | None


@dataclass(frozen=True, kw_only=True)
class Settings(_Conditions):
    """A source's standing settings. Each is the flag of `source set` with the same name."""

    require_contract: str | None = None
    """Where the contract was when it was set."""
    contract_rules: list[str] = field(default_factory=list)
    """What it promised then."""
    odcs: "OdcsGuard | None" = None
    """If that contract is an ODCS file: its `text`, the `object` that is meant, and the rules that were `skipped`."""

    @classmethod
    def of(cls, log: Log) -> Self:
        """Those of a table. One that this release does not know may be a guard, so it is not passed over."""
        stored = log.settings()
        if unknown := stored.keys() - {known.name for known in fields(cls)}:
            raise TooNew(
                f"{log.name} has the setting {listed(sorted(unknown))} of a later release.", hint="Upgrade sverify-cli."
            )
        return cls(**stored)

    @classmethod
    def first(cls, guards: Guards, key: Sequence[str]) -> dict[str, Any]:
        """What a new source keeps of its first write's guards, as it is stored."""
        kept = guards.over(cls())
        return cls(key=key, **{name: kept[name] for name in ("require", "partition", *_LIMITS)}).stored()

    def stored(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: value for name, value in asdict(self).items() if value}

    def in_words(self) -> list[tuple[str, str]]:
        """Each is named as `--unset` takes it, and each rule stands by itself."""
        rules = self.contract_rules
        if odcs := self.odcs:
            rules = [f"object {odcs['object']}", *(f"skipping {rule}" for rule in odcs["skipped"])]
        words = []
        for name, value in self.stored().items():
            if name == "require_contract":
                value = f"{value}: {'; '.join(rules) or 'no rule'}"
            if name not in ("contract_rules", "odcs"):
                texts = (
                    value if name == "require" else ["yes" if value is True else ", ".join(map(str, as_list(value)))]
                )
                words += [(name.replace("_", "-"), text) for text in texts]
        return words

    @property
    def rules(self) -> list[str]:
        """Every rule that the rows must meet."""
        return [*self.require, *self.contract_rules]

    @property
    def references(self) -> "list[References]":
        """Those of its rules that need another table."""
        from sverify_cli.rules.model import References, parse_rules

        return [rule for rule in parse_rules(self.rules) if isinstance(rule, References)]
