"""Whether a contract's sources are still what the project holds."""

from dataclasses import dataclass
from typing import Literal

from sverify_cli.contracts.lineage import Mismatch, find_recorded
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected
from sverify_cli.operations.status import lag_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry

State = Literal["current", "behind", Mismatch]
_MISMATCHES = {
    "other-table": "the project's table of that name is another one",
    "missing": "the table has no such version; it is at v{}",
    "digest-mismatch": "the project has other rows at that version",
}


@dataclass(frozen=True)
class SourceStatus:
    """How one source of a contract stands in the project."""

    name: str
    status: State
    recorded_version: int
    current_version: int | None
    detail: str
    inserted: int | None = None
    deleted: int | None = None


@dataclass(frozen=True)
class ContractStatus:
    """Whether an output is still current. It is true if so."""

    view: str
    sources: list[SourceStatus]
    plan_changed: bool | None
    """None if no plan was given to compare."""
    stale: str | None
    """Why the record may no longer be about the rows beside it."""

    def __bool__(self) -> bool:
        return self.current

    @property
    def current(self) -> bool:
        """Whether every source is current, the plan is the same and the record is not stale."""
        return all(source.status == "current" for source in self.sources) and not self.plan_changed and not self.stale


def source_statuses(contract: Contract, project: ProjectDirectory) -> list[SourceStatus]:
    return [_status(contract, name, project) for name in contract.sources]


def _status(contract: Contract, name: str, project: ProjectDirectory) -> SourceStatus:
    version = contract.sources[name]
    if name not in project.names():
        return SourceStatus(name, "missing", version, None, "the project has no such table")
    head = project.log(name).head()

    def status(state: State, detail: str, inserted: int | None = None, deleted: int | None = None) -> SourceStatus:
        return SourceStatus(name, state, version, head.version, detail, inserted, deleted)

    if not isinstance(recorded := find_recorded(contract, name, project, head), Entry):
        return status(recorded, _MISMATCHES[recorded].format(head.version))
    if recorded == head:
        lag = lag_of(project, name)
        return status("behind", f"the view itself is {lag}; refresh {name}") if lag else status("current", "", 0, 0)
    try:
        inserted, deleted = _distance(project, name, recorded, head)
    except Collected:
        return status("behind", f"now v{head.version}; the recorded version's rows were collected")
    return status("behind", f"now v{head.version}: {inserted} insert(s), {deleted} delete(s)", inserted, deleted)


def _distance(project: ProjectDirectory, name: str, recorded: Entry, head: Entry) -> tuple[int, int]:
    if head.sequence == recorded.sequence + 1:
        return head.inserted, head.deleted
    from sverify_cli.operations.read import compare
    from sverify_cli.store.disk import DiskTable

    change = compare(DiskTable(project, name), recorded, head).change
    return len(change.inserts), len(change.deletes)
