"""What every target of `publish` shares: the rules of "Exactly once" in docs/contracts.md."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from sverify_cli.contracts.found import Found
from sverify_cli.contracts.lineage import copy_contract, recorded_entries, require_no_rewind
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, InvalidContract, Refused, listed
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import Wanted


@dataclass(frozen=True)
class Decision:
    """What a target has to write."""

    write: Literal["nothing", "change", "everything"]
    change: Change | None = None
    """Given when the change is to be written. It may be empty, and then only the contract is new."""
    published: Entry | None = None
    """The version that the target holds, if it is known. Everything is written when its columns are not today's."""


@dataclass(frozen=True)
class Edition:
    """A version to publish, and the contract that goes with it."""

    table: DiskTable
    entry: Entry
    rows: Bag
    contract: Contract

    @classmethod
    def of(cls, table: DiskTable, version: Wanted | None) -> Self:
        """A source has no contract of its own, so it gets one that names it and promises nothing."""
        entry, rows = table.read(version)
        contract = Contract.from_record(entry.contract) if entry.contract else copy_contract(table.name, entry)
        return cls(table, entry, rows, contract)

    def __str__(self) -> str:
        return f"{self.table.name}@v{self.entry.version}"

    def decide(self, find_record: Callable[[], Found] | None, *, force: bool) -> Decision:
        """Raises `Refused` if the target is not ours to write, unless `force` is given.

        `find_record` is None for a target that does not exist yet. It raises `InvalidContract` if there is no record.
        """
        try:
            recorded = None if find_record is None else self._own_contract(find_record)
        except Refused:
            if not force:
                raise
            recorded = None
        if recorded == self.contract:
            return Decision("nothing", published=self.entry)
        if recorded is not None and (strangers := self._others_behind(recorded)):
            notice(
                f"the rows there were made from another table called {listed(strangers)}: one of another project, or "
                "one that was dropped. A publish replaces them."
            )
        published = None if recorded is None else self._version_with(recorded)
        if published is not None and published.contents.schema == self.entry.contents.schema:
            with suppress(Collected):
                return Decision("change", self.table.change(published, self.entry), published)
        return Decision("everything", published=published)

    def _own_contract(self, find_record: Callable[[], Found]) -> Contract:
        try:
            found = find_record()
            recorded = found.contract
        except InvalidContract as error:
            raise not_ours(str(error)) from None
        if found.stale:
            raise not_ours(f"The contract of {found.location} is stale: {found.stale}.")
        if recorded.view != self.contract.view:
            raise not_ours(f"{found.location} holds {recorded.view}, not {self.contract.view}.")
        project = self.table.project
        require_no_rewind(recorded, recorded_entries(self.contract, project), project, found.location)
        return recorded

    def _others_behind(self, recorded: Contract) -> list[str]:
        return [name for name, own in self.contract.table_ids.items() if recorded.table_ids.get(name, own) != own]

    def _version_with(self, recorded: Contract) -> Entry | None:
        """The earlier version that was published with this contract, if today's has the same plan and policies."""
        log, contract = self.table.log, self.entry.contract
        if contract is None:
            earlier = log.find(recorded.sources.get(self.table.name, -1), self.entry)
            earlier = earlier if earlier and copy_contract(self.table.name, earlier) == recorded else None
        elif (contract["plan"], contract["table_ids"]) == (recorded.plan, recorded.table_ids):
            record = recorded.to_record()
            earlier = next((each for each in log.newest_first(self.entry) if each.contract == record), None)
        else:
            return None
        return earlier if earlier and earlier.policies == self.entry.policies else None


def not_ours(why: str) -> Refused:
    """The refusal of a target whose rows someone else wrote or edited."""
    return Refused(f"{why} To overwrite its rows, pass --force.", "foreign-table")
