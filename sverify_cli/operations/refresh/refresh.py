"""Bringing one view up to its inputs' current versions. Its rows, contract and quarantined rows are one commit."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from typing import Literal, Self

import pyarrow as pa

from sverify_cli.compare.difference import describe_schema_change, net_change
from sverify_cli.contracts.lineage import make_contract, recorded_entries, require_no_rewind
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, Refused, SverifyError, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.operations.dependents import require_no_new_orphans
from sverify_cli.operations.refresh.incremental import Method, Updater
from sverify_cli.operations.refresh.inputs import Input, InputReport, admitted, examine
from sverify_cli.operations.refresh.view_file import ViewFile, is_view
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rules.check import require
from sverify_cli.rules.model import Condition, References, Unique
from sverify_cli.sql.plan import Plan
from sverify_cli.sql.statement import (
    Statement,
    notice_numbers_ordered_as_text,
    require_repeatable_condition,
    require_table,
)
from sverify_cli.store.commit import Commit
from sverify_cli.store.data_files import schema_of, stored_layout
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import ENGINE, Contents, Entry
from sverify_cli.store.journal import forget_held, keep_text, note_held
from sverify_cli.store.names import stored_moment
from sverify_cli.store.proposal import Proposal, written_and_hashed
from sverify_cli.store.table import DiskTable
from sverify_cli.values.render import row_lines
from sverify_cli.words import keep_as_list

Status = Literal["refreshed", "unchanged", "held"]
_SHOWN_ROWS = 3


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


class ViewQuery:
    def __init__(self, view: ViewFile, project: ProjectDirectory, other_views: Iterable[str]) -> None:
        if view.other_engine:
            raise UsageError(
                f"{view.label} has the line `-- engine: {view.other_engine}`, but all SQL runs on DuckDB.",
                "bad-header",
                hint=f"Delete the line from {view.name}.sql and refresh that file. If the view's values would change, "
                "that refresh shows how and stops.",
            )
        self.view = view
        self._statement = Statement(view.sql)
        tables, advice = [*project.names(), *other_views], "Create it, or name its SQL file in the same refresh."
        if is_view(project, view.name):
            advice = f"Create it, or remove the view with `sverify-cli source drop {view.name} --yes`."
        named = self._statement.table_names if self._statement.tree else []
        self._read = [require_table(name, tables, advice) for name in named]
        referenced = [require_table(rule.table, tables, advice) for rule in view.rules if isinstance(rule, References)]
        self.inputs = list(dict.fromkeys([*self._read, *referenced]))
        """A table that only a rule refers to is one too, since it decides which rows get through."""
        for rule in view.rules:
            if isinstance(rule, Condition):
                require_repeatable_condition(rule.sql)
        for table in view.requires:
            if table.lower() not in map(str.lower, self.inputs):
                raise UsageError(
                    f"{view.label} has a `requires` for {table!r}, but reads only {listed(self.inputs)}.", "bad-header"
                )
        self._plan: Plan | None = None

    def plan(self, schemas: Mapping[str, pa.Schema]) -> Plan:
        """The last plan serves again, unless an input has changed its columns since."""
        schemas = {name: schemas[name] for name in self._read}
        if self._plan is None or self._plan.schemas != schemas:
            self._plan = Plan(self._statement, schemas)
        return self._plan

    def checked_schema(self, schemas: Mapping[str, pa.Schema]) -> pa.Schema:
        """The view's columns. Raises unless its query and all its rules suit inputs with these."""
        empty = {name.lower(): MemoryBag.empty(schema) for name, schema in schemas.items()}
        for name, rows in empty.items():
            require(rows, self.view.requires_of(name), "it requires", lambda table: empty[table.lower()])
        schema = self.plan(schemas).schema
        require(MemoryBag.empty(schema), self.view.ensures, "it ensures")
        return schema


class Refresh:
    def __init__(self, query: ViewQuery, table: DiskTable, commit: Commit, options: RefreshOptions) -> None:
        self._query, self._table, self._commit, self._options = query, table, commit, options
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
        self._entries = {name: source.entry for name, source in self._inputs.items()}
        commit.restrict(DiskTable(table.project, name).access for name in query.inputs)
        self._plan = query.plan({name: source.schema for name, source in self._inputs.items()})

    def run(self) -> RefreshReport:
        head, inputs = self._head, self._inputs.values()
        if head and "engine" not in self._options.accept and self._view.is_of_old_engine(self._table.project):
            self._require_same_values(head)
        with closing(self._plan):
            reason = self._reason_to_start_over()
            if head and reason is None and not any(source.has_moved for source in inputs):
                for source in inputs:
                    source.keep_verdict()
                if self._options.audit:
                    self._audit(head.contents)
                return self._unchanged(head)
            examine(inputs, from_change=reason is None)
            if held := self._apply_policies():
                if head:
                    note_held(self._table.project, self._view.name, head, self._entries)
                return self._report(head, "held", held)
            return self._update(reason)

    def _require_same_values(self, head: Entry) -> None:
        """Dialects differ, so at the input versions that the stored rows came from, the query must give those."""
        name = self._view.name
        try:
            difference = _difference(self._table.rows(head), self._run_again(head))
        except Collected as error:
            difference = f"its rows cannot be compared with DuckDB's: {error.problem}"
        if difference:
            raise Refused(
                f"{name} was made by {head.engine}, and {difference}",
                "engine-differs",
                hint=f"Edit its SQL, or take DuckDB's answer with `sverify-cli refresh {name} --accept engine`.",
            )

    def _run_again(self, head: Entry) -> Bag:
        """The rules are run too, since they can change their meaning, and with it the rows that are set aside."""
        project, inputs = self._table.project, {}
        entries = recorded_entries(Contract.from_record(head.contract or {}), project)
        for name in self._query.inputs:
            if name not in entries:
                raise Collected(f"it was not made from the present {name}.")
            rules = self._view.requires_of(name)
            inputs[name] = Input(DiskTable(project, name), rules, head.policies[name], entries[name].version)
        examine(inputs.values(), from_change=False)
        with closing(self._query.plan({name: source.schema for name, source in inputs.items()})) as plan:
            return self._commit.write_rows(plan.run(admitted(inputs)), is_change_likely=True).rows

    def _unchanged(self, head: Entry, reason: str | None = None) -> RefreshReport:
        """No version is made, but the view is no longer held, and its file may have moved or gained a comment."""
        project, name = self._table.project, self._view.name
        forget_held(project, name)
        keep_text(project, name, head, self._view.text_to_store(project))
        return self._report(head, "unchanged", reason)

    def _update(self, reason: str | None) -> RefreshReport:
        """`reason` is why the view is recomputed, if it is."""
        updater = Updater(self._plan, self._inputs, self._table, self._commit)
        proposal, reason = updater.propose(reason)
        read = (source.admitted if reason else source.admitted_change.inserts for source in self._inputs.values())
        notice_numbers_ordered_as_text(self._view.label, self._plan.ordered_columns, read)
        if self._options.audit and reason is None:
            self._audit(proposal.contents)
        draft = self._checked_entry(proposal, is_recomputed=reason is not None)
        updater.keep_totals(draft)
        if self._head and self._head.outcome == draft.outcome:
            return replace(self._unchanged(self._head, reason), mode="recomputed")
        entry = self._commit.stage(proposal, draft, swaps_table=reason is not None)
        report = replace(self._report(entry, "refreshed", reason), inserted=entry.inserted, deleted=entry.deleted)
        if reason:
            return replace(report, mode="recomputed")
        return replace(report, mode="incremental", method=updater.method)

    def _reason_to_start_over(self) -> str | None:
        """Links each input to the version last read, and says why the stored rows are no base to build on."""
        if self._head is None or self._recorded is None:
            return "this is its first version"
        try:
            require_no_rewind(self._recorded, self._entries, self._table.project, self._view.name)
        except Refused:
            if not self._options.force:
                raise
            return "--force overrode a source's differing history"
        reasons = [source.link(self._table, self._head, self._recorded) for source in self._inputs.values()]
        if self._recorded.plan != self._view.plan:
            return "its query or rules changed" if self._head.engine == ENGINE else f"{self._head.engine} made it"
        if schema_of(self._head.contents) != self._plan.schema:
            reasons.append("its columns changed")
        return "--full was given" if self._options.full else next(filter(None, reasons), None)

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

    def _checked_entry(self, proposal: Proposal, *, is_recomputed: bool) -> Entry:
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
            contract=make_contract(view.name, view.plan, self._entries, promises).to_record(),
            policies={name: source.policy for name, source in self._inputs.items()},
            quarantines={
                name: written_and_hashed(Stream.of_table(source.aside.as_table()), self._commit.write).contents
                for name, source in self._inputs.items()
                if source.aside.rows
            },
            view_file=asdict(view.text_to_store(self._table.project)),
            engine=ENGINE,
            as_of=self._as_of(),
            accepted=list(self._options.accept) if head and head.engine != ENGINE else [],
            input_layouts={
                name: stored_layout(source.schema) for name, source in self._inputs.items() if not source.aside.rows
            },
        )

    def _as_of(self) -> str | None:
        """That of the newest input, so that a backfill can be asked by date. None, which is now, after an edit."""
        if not self._inputs or (self._recorded and self._recorded.plan != self._view.plan):
            return None
        return stored_moment(max(entry.moment for entry in (*self._entries.values(), self._head) if entry))

    def _report(self, entry: Entry | None, status: Status, reason: str | None = None) -> RefreshReport:
        report = RefreshReport.at(self._view.name, entry, status, reason)
        if report.quarantined and status != "held":
            notice(f"{report.quarantined} row(s) are set aside; see `sverify-cli quarantine {self._view.name}`.")
        return replace(report, inputs=[source.report() for source in self._inputs.values()])


def _difference(stored: Bag, rows: Bag) -> str:
    if rows.schema.names != stored.schema.names:
        return f"DuckDB names its columns {listed(rows.schema.names)}, not {listed(stored.schema.names)}."
    change = net_change(stored, rows)
    sides = {"stored": change.deletes, "from DuckDB": change.inserts}
    shown = "".join(f"\nonly {side}:{row_lines(bag, limit=_SHOWN_ROWS)}" for side, bag in sides.items() if bag)
    return shown and f"DuckDB gives other rows for the same inputs.{shown}"
