"""Publishing a version exactly once: the decision that all targets share, and what each reports."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from sverify_cli.contracts.lineage import copy_contract, recorded_entries, require_no_rewind
from sverify_cli.contracts.record import Contract, Found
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
    """A version, and how it is to be written."""

    table: DiskTable
    entry: Entry
    rows: Bag
    key: Sequence[str]
    force: bool
    allow_empty: bool
    change_feed: bool

    def __str__(self) -> str:
        return f"{self.table.name}@v{self.entry.version}"

    @cached_property
    def contract(self) -> Contract:
        return self._contract_of(self.entry)

    def _contract_of(self, entry: Entry) -> Contract:
        """A source has no contract of its own, so it gets one that names it and promises nothing."""
        return Contract.from_record(entry.contract) if entry.contract else copy_contract(self.table.name, entry)

    def decide(self, record: Callable[[], Found], *, has_rows: bool, adds_columns: bool = False) -> Decision:
        """For a target that exists, by the rules of "Exactly once" in docs/publishing.md. Refuses one that is not ours.

        A target that `adds_columns` can give the rows that it has a new column of NULLs.
        """
        recorded = published = None
        try:
            recorded, published = self._own_record(record)
        except Refused:
            if not self.force:
                raise
        if has_rows and not (self.rows or self.allow_empty):
            problem = f"{self} has no rows, so every row of the target would be deleted."
            raise Refused(problem, "empty-publish", hint="If that is meant, pass --allow-empty.")
        if recorded == self.contract:
            return Decision(Change.none(self.rows.schema), is_current=True)
        if recorded and published and self._follows(recorded, published):
            with suppress(Collected):
                if published.contents.schema == self.entry.contents.schema:
                    return Decision(self.table.change(published, self.entry))
                if adds_columns and set((earlier := self.table.rows(published)).schema) <= set(self.rows.schema):
                    from sverify_cli.compare.difference import Recast

                    return Decision(Change.between(Recast(earlier, self.rows.schema), self.rows))
        return Decision()

    def _own_record(self, record: Callable[[], Found]) -> tuple[Contract, Entry | None]:
        """The target's contract, and the version that has it. One that our own log has needs no validation."""
        try:
            stored, entries = (found := record()).record, self.table.log.newest_first()
            published = next((each for each in entries if self._contract_of(each).to_record() == stored), None)
            recorded = self._contract_of(published) if published else found.contract
        except InvalidContract as error:
            raise _not_ours(error.problem) from None
        if found.stale:
            raise _not_ours(f"The contract of {found.location} is stale: {found.stale}.")
        if recorded.view != self.contract.view:
            raise _not_ours(f"{found.location} holds {recorded.view}, not {self.contract.view}.")
        if not (published or self._shares_a_table_with(recorded)):
            raise _not_ours(
                f"{found.location} holds another table called {recorded.view!r}: one of another project, or one that "
                "was dropped."
            )
        project = self.table.project
        require_no_rewind(recorded, recorded_entries(self.contract, project), project, found.location)
        return recorded, published

    def _shares_a_table_with(self, recorded: Contract) -> bool:
        """Tables have random ids, so that proves that the record is this project's."""
        project, names = self.table.project, self.table.project.names()
        ids = recorded.table_ids.items()
        return any(name in names and project.log(name).head().table_id == table_id for name, table_id in ids)

    def _follows(self, recorded: Contract, published: Entry) -> bool:
        """Whether this version came later from the same plan and policies, so that the change will do."""
        is_same_plan = (self.contract.plan, self.contract.table_ids) == (recorded.plan, recorded.table_ids)
        return is_same_plan and published.version <= self.entry.version and published.policies == self.entry.policies


def _not_ours(why: str) -> Refused:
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
