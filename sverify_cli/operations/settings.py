"""Conditions on writes: those that one write is given, and those that a source keeps for all."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Self

from sverify_cli.errors import TooNew, listed
from sverify_cli.store.log import Log
from sverify_cli.words import keep_as_list

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.guard import OdcsGuard


@dataclass(frozen=True, kw_only=True)
class _Conditions:
    """Those that can be either."""

    key: Sequence[str] = field(default_factory=list)
    require: Sequence[str] = field(default_factory=list)
    max_delete: int | str | None = None
    strict: bool = False
    any_order: bool = False
    allow_new_columns: bool = False

    def over(self, standing: "Settings") -> dict[str, Any]:
        """All but the key. Rules and switches add to the standing ones, and a limit takes the place of theirs."""
        switches = ("strict", "any_order", "allow_new_columns")
        return {
            "require": [*standing.require, *self.require],
            "max_delete": standing.max_delete if self.max_delete is None else str(self.max_delete),
            **{name: getattr(standing, name) or getattr(self, name) for name in switches},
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

    def __post_init__(self) -> None:
        from sverify_cli.formats.options import require_share
        from sverify_cli.rules.model import parse_rules

        for name in ("require", "key"):
            keep_as_list(self, name)
        if self.max_delete is not None:
            require_share(self.max_delete, "--max-delete")
        parse_rules(self.require)

    def under(self, standing: "Settings") -> Self:
        """With a source's standing settings added, but for its key."""
        return replace(self, **self.over(replace(standing, require=standing.rules)))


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

    def stored(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: value for name, value in asdict(self).items() if value}

    @property
    def rules(self) -> list[str]:
        """Every rule that the rows must meet."""
        return [*self.require, *self.contract_rules]
