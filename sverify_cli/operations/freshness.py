"""Whether a contract's sources are still what the project holds."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from sverify_cli.contracts.lineage import digest_agrees, is_other_table
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry

State = Literal["current", "behind", "other-table", "digest-mismatch", "missing"]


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
    lags: dict[str, str] = {}
    return [_status(contract, name, project, lags) for name in contract.sources]


def _status(contract: Contract, name: str, project: ProjectDirectory, lags: dict[str, str]) -> SourceStatus:
    """`lags` has what is known of each view's own inputs, so that one which many others read is followed once."""
    version = contract.sources[name]
    if name not in project.names():
        return SourceStatus(name, "missing", version, None, "the project has no such table")
    log = project.log(name)
    head = log.head()

    def status(state: State, detail: str, inserted: int | None = None, deleted: int | None = None) -> SourceStatus:
        return SourceStatus(name, state, version, head.version, detail, inserted, deleted)

    if is_other_table(contract, name, head):
        return status("other-table", "the project's table of that name is another one")
    if (recorded := log.find(version, head)) is None:
        return status("missing", f"the table has no such version; it is at v{head.version}")
    if not digest_agrees(contract, name, recorded, project):
        return status("digest-mismatch", "the project has other rows at that version")
    if recorded != head:
        with suppress(Collected):
            inserted, deleted = _distance(project, name, recorded, head)
            return status(
                "behind", f"now v{head.version}: {inserted} insert(s), {deleted} delete(s)", inserted, deleted
            )
        return status("behind", f"now v{head.version}; the recorded version's rows were collected")
    if head.contract is not None and name not in lags:
        lags[name] = ""  # Dropping and remaking views can leave a circle of them.
        own = Contract.from_record(head.contract)
        inputs = (_status(own, each, project, lags) for each in own.sources)
        if late := next((each for each in inputs if each.status != "current"), None):
            lags[name] = f"its own input {late.name} is {late.status}; refresh {name}"
    return status("behind", lags[name]) if lags.get(name) else status("current", "", 0, 0)


def _distance(project: ProjectDirectory, name: str, recorded: Entry, head: Entry) -> tuple[int, int]:
    if head.sequence == recorded.sequence + 1:
        return head.inserted, head.deleted
    from sverify_cli.operations.read import compare
    from sverify_cli.store.disk import DiskTable

    change = compare(DiskTable(project, name), recorded, head).change
    return len(change.inserts), len(change.deletes)
