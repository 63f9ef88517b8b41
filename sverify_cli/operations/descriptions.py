"""What the log says of a table. None of it needs pyarrow."""

from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Self

from sverify_cli.errors import TooNew, listed
from sverify_cli.store.entry import Entry, Operation
from sverify_cli.store.log import Log
from sverify_cli.words import Policy

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.guard import OdcsGuard


@dataclass(frozen=True)
class TableDescription:
    """One version of a source or a view, as `source show` gives it."""

    name: str
    version: int
    kind: Literal["source", "view"]
    digest: str
    rows: int
    schema: list[dict[str, str]]
    """Each column's `name` and `type`."""
    on_violation: Policy | None
    table_id: str
    read_options: dict[str, Any]
    sql: str | None = None
    """A view's whole SQL file, unless the first release made this version."""

    @classmethod
    def of(cls, name: str, entry: Entry) -> Self:
        """The description of a log entry."""
        contents = entry.contents
        return cls(
            name,
            entry.version,
            entry.kind,
            contents.digest,
            contents.rows,
            contents.schema,
            entry.on_violation,
            entry.table_id,
            entry.read_options,
        )


@dataclass(frozen=True)
class VersionDescription:
    """One line of `log`."""

    version: int
    time: str
    as_of: str
    operation: Operation
    inserted: int
    deleted: int
    schema_change: str | None
    message: str | None
    rows: int
    digest: str
    collected: bool
    """Whether `gc` has removed its rows."""

    @classmethod
    def of(cls, entry: Entry, oldest_kept: int) -> Self:
        """The description of a log entry."""
        return cls(
            entry.version,
            entry.time,
            entry.as_of or entry.time,
            entry.operation,
            entry.inserted,
            entry.deleted,
            entry.schema_change,
            entry.message,
            entry.contents.rows,
            entry.contents.digest,
            entry.version < oldest_kept,
        )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A source's standing settings. Each is the flag of `source set` with the same name."""

    key: list[str] = field(default_factory=list)
    require: list[str] = field(default_factory=list)
    max_delete: str | None = None
    require_contract: str | None = None
    """Where the contract was when it was set."""
    contract_rules: list[str] = field(default_factory=list)
    """What it promised then."""
    strict: bool = False
    any_order: bool = False
    allow_new_columns: bool = False
    odcs: "OdcsGuard | None" = None
    """If that contract is an ODCS file: its `text`, the `object` that is meant, and the rules that were `skipped`."""

    @classmethod
    def of(cls, log: Log) -> Self:
        """Those of a table. One that this release does not know may be a guard, so it is not passed over."""
        stored = log.settings()
        if unknown := stored.keys() - {known.name for known in fields(cls)}:
            raise TooNew(
                f"{log.name} has the setting {listed(sorted(unknown))} of a later release: upgrade sverify-cli."
            )
        return cls(**stored)

    def stored(self) -> dict[str, Any]:
        """Those that are set."""
        return {name: value for name, value in asdict(self).items() if value}

    @property
    def rules(self) -> list[str]:
        """Every rule that the rows must meet."""
        return [*self.require, *self.contract_rules]
