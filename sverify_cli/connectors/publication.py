"""Publishing a version exactly once: the decision that all targets share, and what each reports."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from sverify_cli.contracts.found import Found
from sverify_cli.contracts.lineage import copy_contract, recorded_entries, require_no_rewind
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, InvalidContract, Refused
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import DiskTable

Mode = Literal["append", "merge", "overwrite"]


class Decision(NamedTuple):
    """What a target has to write."""

    change: Change | None = None
    """None for every row. If it is empty, only the contract is new."""
    is_current: bool = False
    """Whether it has the contract too."""


@dataclass(frozen=True)
class VersionToPublish:
    """A version, the contract that goes with it, and how it is to be written."""

    table: DiskTable
    entry: Entry
    rows: Bag
    contract: Contract
    key: Sequence[str]
    force: bool
    allow_empty: bool
    change_feed: bool

    def __str__(self) -> str:
        return f"{self.table.name}@v{self.entry.version}"

    def decide(self, record: Callable[[], Found], *, has_rows: bool, adds_columns: bool = False) -> Decision:
        """For a target that exists, by the rules of "Exactly once" in docs/publishing.md. Refuses one that is not ours.

        A target that `adds_columns` can give the rows that it has a new column of NULLs.
        """
        try:
            recorded = self._own_record(record)
        except Refused:
            if not self.force:
                raise
            recorded = None
        if has_rows and not (self.rows or self.allow_empty):
            problem = f"{self} has no rows, so every row of the target would be deleted."
            raise Refused(problem, "empty-publish", hint="If that is meant, pass --allow-empty.")
        if recorded == self.contract:
            return Decision(Change.none(self.rows.schema), is_current=True)
        if recorded and (published := self._version_with(recorded)):
            with suppress(Collected):
                if published.contents.schema == self.entry.contents.schema:
                    return Decision(self.table.change(published, self.entry))
                if adds_columns and set((earlier := self.table.rows(published)).schema) <= set(self.rows.schema):
                    from sverify_cli.compare.difference import Recast

                    return Decision(Change.between(Recast(earlier, self.rows.schema), self.rows))
        return Decision()

    def _own_record(self, record: Callable[[], Found]) -> Contract:
        try:
            recorded = (found := record()).contract
        except InvalidContract as error:
            raise not_ours(error.problem) from None
        if found.stale:
            raise not_ours(f"The contract of {found.location} is stale: {found.stale}.")
        if recorded.view != self.contract.view:
            raise not_ours(f"{found.location} holds {recorded.view}, not {self.contract.view}.")
        if not self._is_from_this_project(recorded):
            raise not_ours(
                f"{found.location} holds another table called {recorded.view!r}: one of another project, or one that "
                "was dropped."
            )
        project = self.table.project
        require_no_rewind(recorded, recorded_entries(self.contract, project), project, found.location)
        return recorded

    def _is_from_this_project(self, recorded: Contract) -> bool:
        """Tables have random ids, so one that the project shares with the record is proof."""
        project, names = self.table.project, self.table.project.names()
        ids = recorded.table_ids.items()
        if any(name in names and project.log(name).head().table_id == table_id for name, table_id in ids):
            return True
        return self._entry_with(recorded, self.table.log.head()) is not None

    def _version_with(self, recorded: Contract) -> Entry | None:
        """The earlier version that was published with this contract, if today's has the same plan and policies."""
        if self.entry.contract is None:
            earlier = self.table.log.find(recorded.sources.get(self.table.name, -1), self.entry)
            earlier = earlier if earlier and copy_contract(self.table.name, earlier) == recorded else None
        elif (self.contract.plan, self.contract.table_ids) == (recorded.plan, recorded.table_ids):
            earlier = self._entry_with(recorded, self.entry)
        else:
            return None
        return earlier if earlier and earlier.policies == self.entry.policies else None

    def _entry_with(self, recorded: Contract, newest: Entry) -> Entry | None:
        record = recorded.to_record()
        return next((each for each in self.table.log.newest_first(newest) if each.contract == record), None)


def not_ours(why: str) -> Refused:
    """The refusal of a target whose rows someone else wrote or edited."""
    return Refused(why, "foreign-table", hint="To overwrite its rows, pass --force.")


@dataclass
class Publication:
    """What `publish` did."""

    name: str
    version: int
    status: Literal["published", "unchanged"] = field(init=False)
    mode: Mode | None
    """In a lake, an overwrite replaces files, though not always all of them."""
    rows_written: int
    constraints_added: list[str]

    def __post_init__(self) -> None:
        self.status = "published" if self.mode else "unchanged"


@dataclass
class LakePublication(Publication):
    rows_kept: int
    """Those in files that stayed as they were. With `rows_written` they make up the table."""
    delta_version: int | None = None
    snapshot_id: str | None = None
    """Iceberg's. It is text, since many readers of JSON round a number of 19 digits."""

    @classmethod
    def of(cls, version: VersionToPublish, mode: Mode | None, written: int, added: list[str], **commit: Any) -> Self:
        kept = len(version.rows) - written
        return cls(version.table.name, version.entry.version, mode, written, added, kept, **commit)


@dataclass
class DatabasePublication(Publication):
    database: str
    """Its URL, without a password."""
    table: str
    inserted: int
    updated: int
    deleted: int
