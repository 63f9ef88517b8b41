"""Bringing one view up to its inputs' current versions. Its rows, contract and quarantined rows are one commit."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Literal, Self

from sverify_cli.compare.difference import describe_schema_change
from sverify_cli.contracts.lineage import make_contract, require_no_rewind
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Refused, SverifyError, UsageError
from sverify_cli.events import notice
from sverify_cli.operations.dependents import require_no_new_orphans
from sverify_cli.operations.refresh.incremental import Method, Updater
from sverify_cli.operations.refresh.inputs import Input, InputReport, admitted, examine
from sverify_cli.operations.refresh.planning import ViewQuery, is_of_old_engine, require_same_values
from sverify_cli.operations.refresh.view_file import text_to_store
from sverify_cli.rows.stream import Stream
from sverify_cli.rules.check import require
from sverify_cli.rules.model import Unique
from sverify_cli.sql.statement import notice_numbers_ordered_as_text
from sverify_cli.store.commit import Commit
from sverify_cli.store.data_files import schema_of, stored_layout
from sverify_cli.store.entry import ENGINE, Contents, Entry
from sverify_cli.store.names import stored_moment
from sverify_cli.store.notes import forget_held, keep_text, note_held
from sverify_cli.store.proposal import Proposal
from sverify_cli.store.table import DiskTable
from sverify_cli.words import keep_as_list

Status = Literal["refreshed", "unchanged", "held"]


@dataclass(frozen=True)
class RefreshReport:
    """What `refresh` did to one view."""

    name: str
    status: Status
    mode: Literal["incremental", "recomputed"] | None
    version: int | None
    """None for a view that is held before its first version."""
    inserted: int
    deleted: int
    quarantined: int
    """All rows now set aside, not only the new ones."""
    reason: str | None
    """Why the view was recomputed or held."""
    inputs: list[InputReport]
    sources: dict[str, int]
    """The versions that the view's rows now come from."""
    method: Method | None = None
    """How an incremental refresh found the view's change."""

    @classmethod
    def at(cls, name: str, entry: Entry | None, status: Status, reason: str | None) -> Self:
        """The report of a view that stands at `entry`, with no rows moved."""
        if entry is None or entry.contract is None:
            return cls(name, status, None, None, 0, 0, 0, reason, [], {})
        return cls(name, status, None, entry.version, 0, 0, entry.quarantined, reason, [], entry.contract["sources"])

    @property
    def has_violations(self) -> bool:
        """Whether the view is held or has rows in quarantine."""
        return self.status == "held" or bool(self.quarantined)

    def __str__(self) -> str:
        lines = [f"{self.name}:", *map(str, self.inputs)]
        if self.mode == "recomputed":
            lines.append(f"recomputed: {self.reason}")
        elif self.method not in (None, "changed rows"):
            lines.append(f"updated from {self.method}")
        versions = ", ".join(f"{name}@v{version}" for name, version in self.sources.items())
        note = {"refreshed": "", "unchanged": " (unchanged)", "held": " (held)"}[self.status]
        lines.append(
            f"view {self.name}: {versions or ('no inputs' if self.version is not None else 'no rows yet')}{note}"
        )
        return "\n  ".join(lines)


@dataclass(frozen=True)
class RefreshOptions:
    audit: bool = False
    full: bool = False
    force: bool = False
    accept: Sequence[str] = ()

    def __post_init__(self) -> None:
        keep_as_list(self, "accept")
        if unknown := set(self.accept) - {"engine"}:
            raise UsageError(f"--accept {min(unknown)}: a refresh has no such guard.", hint="It takes only `engine`.")


class Refresh:
    def __init__(self, query: ViewQuery, table: DiskTable, commit: Commit) -> None:
        self._query, self._table, self._commit = query, table, commit
        self._view = view = query.view
        self._head = commit.head
        if self._head is not None and self._head.contract is None:
            raise Refused(
                f"{view.name} is a source, so a view cannot have that name.", "name-taken", hint=f"Rename {view.label}."
            )
        self._recorded = Contract.from_record(self._head.contract) if self._head and self._head.contract else None
        self._inputs = table.project.at_one_moment(
            lambda: {
                name: Input(DiskTable(table.project, name), view.requires_of(name), view.on_violation)
                for name in query.inputs
            }
        )
        commit.restrict(DiskTable(table.project, name).access for name in query.inputs)
        self._plan = query.plan({name: source.schema for name, source in self._inputs.items()})

    def run(self, options: RefreshOptions) -> RefreshReport:
        head, inputs = self._head, self._inputs.values()
        if head and "engine" not in options.accept and is_of_old_engine(self._view, self._table.project):
            require_same_values(self._query, self._table, head, self._commit)
        with closing(self._plan):
            reason = self._reason_to_start_over(options)
            if head and reason is None and not any(source.has_moved for source in inputs):
                for source in inputs:
                    source.keep_verdict()
                if options.audit:
                    self._audit(head.contents)
                return self._unchanged(head)
            examine(inputs, from_change=reason is None)
            if held := self._apply_policies():
                if head:
                    note_held(self._table.project, self._view.name, head, self._entries())
                return self._report(head, "held", held)
            return self._update(reason, options)

    def _unchanged(self, head: Entry, reason: str | None = None) -> RefreshReport:
        """No version is made, but the view is no longer held, and its file may have moved or gained a comment."""
        project, name = self._table.project, self._view.name
        forget_held(project, name)
        keep_text(project, name, head, text_to_store(self._view, project))
        return self._report(head, "unchanged", reason)

    def _update(self, reason: str | None, options: RefreshOptions) -> RefreshReport:
        """`reason` is why the view is recomputed, if it is."""
        updater = Updater(self._plan, self._inputs, self._table, self._commit)
        proposal, reason = updater.propose(reason)
        read = (source.admitted if reason else source.admitted_change.inserts for source in self._inputs.values())
        notice_numbers_ordered_as_text(self._view.label, self._plan.ordered_columns, read)
        if options.audit and reason is None:
            self._audit(proposal.contents)
        draft = self._checked_entry(proposal, options, is_recomputed=reason is not None)
        updater.keep_totals(draft)
        if self._head and self._head.outcome == draft.outcome:
            return replace(self._unchanged(self._head, reason), mode="recomputed")
        entry = self._commit.stage(proposal, draft, swaps_table=reason is not None)
        report = replace(self._report(entry, "refreshed", reason), inserted=entry.inserted, deleted=entry.deleted)
        if reason:
            return replace(report, mode="recomputed")
        return replace(report, mode="incremental", method=updater.method)

    def _reason_to_start_over(self, options: RefreshOptions) -> str | None:
        """Links each input to the version last read, and says why the stored rows are no base to build on."""
        if self._head is None or self._recorded is None:
            return "this is its first version"
        try:
            require_no_rewind(self._recorded, self._entries(), self._table.project, self._view.name)
        except Refused:
            if not options.force:
                raise
            return "--force overrode a source's differing history"
        reasons = [source.link(self._table, self._head, self._recorded) for source in self._inputs.values()]
        if self._recorded.plan != self._view.plan:
            return "its query or rules changed" if self._head.engine == ENGINE else f"{self._head.engine} made it"
        if schema_of(self._head.contents) != self._plan.schema:
            reasons.append("its columns changed")
        return "--full was given" if options.full else next(filter(None, reasons), None)

    def _entries(self) -> dict[str, Entry]:
        return {name: source.entry for name, source in self._inputs.items()}

    def _apply_policies(self) -> str | None:
        """`error` beats `hold`, which beats `quarantine`. Returns why the view is held."""
        broken = [source for source in self._inputs.values() if source.is_broken]
        if fatal := [source.explain() for source in broken if source.policy == "error" or source.lacks_column]:
            raise Refused(f"{self._view.name} was not refreshed: " + "\n".join(fatal), "rule-broken")
        if held := "\n".join(source.explain() for source in broken if source.policy == "hold"):
            notice(f"{self._view.name} is held until the bad rows are gone: {held}")
        return held or None

    def _audit(self, contents: Contents) -> None:
        recomputed = self._commit.write_rows(self._plan.run(admitted(self._inputs)))
        if recomputed.contents.digest != contents.digest:
            raise SverifyError(
                f"the audit failed: {self._view.name} differs from a recomputation, so nothing was committed.",
                "audit-failed",
                hint="Refresh it with --full. Unless the query depends on the order of rows, this is a bug.",
            )

    def _checked_entry(self, proposal: Proposal, options: RefreshOptions, *, is_recomputed: bool) -> Entry:
        view, head, change = self._view, self._head, proposal.change
        # The rows that an update keeps were checked when they came, except against each other.
        only_new = not is_recomputed and not any(isinstance(rule, Unique) for rule in view.ensures)
        subject = f"{view.name} would break what it ensures, so it was not refreshed:"
        promises = require(change.inserts if only_new else proposal.rows, view.ensures, subject)
        require_no_new_orphans(self._table, proposal)
        return Entry(
            "refresh",
            head.version + 1 if head else 0,
            proposal.contents,
            inserted=len(change.inserts),
            deleted=len(change.deletes),
            on_violation=view.on_violation,
            schema_change=describe_schema_change(head.contents.types, proposal.contents.types) if head else None,
            contract=make_contract(view.name, view.plan, self._entries(), promises).to_record(),
            policies={name: source.policy for name, source in self._inputs.items()},
            quarantines={
                name: self._commit.write_attachment(Stream.of_table(source.aside.as_table())).contents
                for name, source in self._inputs.items()
                if source.aside.rows
            },
            view_file=asdict(text_to_store(view, self._table.project)),
            engine=ENGINE,
            as_of=self._as_of(),
            accepted=list(options.accept) if head and head.engine != ENGINE else [],
            input_layouts={
                name: stored_layout(source.schema) for name, source in self._inputs.items() if not source.aside.rows
            },
        )

    def _as_of(self) -> str | None:
        """That of the newest input, so that a backfill can be asked by date. None, which is now, after an edit."""
        if not self._inputs or (self._recorded and self._recorded.plan != self._view.plan):
            return None
        return stored_moment(max(entry.moment for entry in (*self._entries().values(), self._head) if entry))

    def _report(self, entry: Entry | None, status: Status, reason: str | None = None) -> RefreshReport:
        report = RefreshReport.at(self._view.name, entry, status, reason)
        if report.quarantined and status != "held":
            notice(f"{report.quarantined} row(s) are set aside; see `sverify-cli quarantine {self._view.name}`.")
        return replace(report, inputs=[source.report() for source in self._inputs.values()])
