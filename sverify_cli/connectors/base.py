"""What every outside system that keeps tables provides, and what it is handed to publish.

To add one, write a `Connector` in a package of its own and name it in `lookup`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from sverify_cli.errors import Refused

if TYPE_CHECKING:
    from sverify_cli.contracts.found import Found
    from sverify_cli.contracts.record import Contract
    from sverify_cli.locations.location import Snapshot
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rows.change import Change


class Connector(ABC):
    """One table in an outside system. Each call imports the libraries that it needs, so making one loads none."""

    @abstractmethod
    def record(self) -> Found:
        """The contract that is stored with the rows. Raises `InvalidContract` if there is none."""

    @abstractmethod
    def rows(self) -> Bag:
        """All of them, as of one moment."""

    @abstractmethod
    def publish(self, version: VersionToPublish) -> Publication | DatabasePublication:
        """Ask `version.decide` what to write, and commit that with the contract unless another writer came between."""


class LakeConnector(Connector):
    """A table of files, which can be read again at the version that it had when it was opened."""

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    def rows(self) -> Bag:
        from sverify_cli.rows.stream import spooled

        return spooled(self.snapshot().stream())


@dataclass(frozen=True)
class Existing:
    """What can be asked about a target that is there already."""

    record: Callable[[], Found]
    has_rows: Callable[[], bool]


@dataclass(frozen=True)
class Decision:
    """What a target has to write."""

    write: Literal["nothing", "change", "everything"]
    change: Change | None = None
    """Given when the change is to be written. It may be empty, and then only the contract is new."""
    earlier: Bag | None = None
    """The rows that the target holds, if they are known and have other columns than today's."""


@dataclass(frozen=True)
class VersionToPublish:
    """A version, the contract that goes with it, and how it is to be written."""

    name: str
    number: int
    rows: Bag
    contract: Contract
    decide: Callable[[Existing | None], Decision]
    """The rules of "Exactly once" in docs/publishing.md. Raises `Refused` if the target is not ours to write."""
    key: Sequence[str]
    force: bool
    change_feed: bool

    def __str__(self) -> str:
        return f"{self.name}@v{self.number}"


@dataclass(frozen=True)
class Publication:
    """What `publish` did in a Delta or Iceberg table."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Literal["append", "overwrite"] | None
    """An overwrite replaces files, though not always all of them."""
    rows_written: int
    delta_version: int | None
    constraints_added: list[str]
    rows_kept: int = 0
    """Those in files that stayed as they were. With `rows_written` they make up the table."""
    snapshot_id: str | None = None
    """Iceberg's. It is text, since many readers of JSON round a number of 19 digits."""


@dataclass(frozen=True)
class DatabasePublication:
    """What `publish` did in a database."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Literal["append", "merge", "overwrite"] | None
    rows_written: int
    constraints_added: list[str]
    database: str
    """Its URL, without a password."""
    table: str
    inserted: int
    updated: int
    deleted: int

    def __str__(self) -> str:
        counts = f"{self.inserted} insert(s), {self.updated} update(s), {self.deleted} delete(s)"
        added = f"; added the constraint(s) {', '.join(self.constraints_added)}" if self.constraints_added else ""
        done = counts if self.mode else "unchanged"
        return f"{self.name}@v{self.version} → {self.database}, table {self.table}: {done}{added}"


def not_ours(why: str) -> Refused:
    """The refusal of a target whose rows someone else wrote or edited."""
    return Refused(why, "foreign-table", hint="To overwrite its rows, pass --force.")
