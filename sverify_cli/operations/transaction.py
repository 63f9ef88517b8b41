"""`transaction`: many writes that commit together, and what they come to. Committing alone loads no rows."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Literal

from sverify_cli.errors import Refused, SverifyError, UsageError, without_passwords
from sverify_cli.operations.settings import Settings
from sverify_cli.store import journal
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.stage import Stage
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.operations.refresh.refresh import RefreshOptions
    from sverify_cli.reports.report import Report


@dataclass(frozen=True)
class TableChange:
    """What a transaction does to one table. `inserted` and `deleted` are summed over its new versions."""

    name: str
    action: Literal["created", "changed", "dropped"]
    """One that is dropped and made anew has a change for each."""
    previous_version: int | None
    version: int | None
    digest: str | None
    rows: int
    inserted: int
    deleted: int
    settings_changed: bool = False
    updated: int | None = None
    """How many of the deletes and inserts pair up by the key. None without one."""

    @property
    def summary(self) -> str:
        """All but its name, in words."""
        if self.action == "dropped":
            return f"dropped at v{self.previous_version}, with {self.deleted:,} row(s)"
        if self.action == "created":
            return f"created at v{self.version}, with {self.rows:,} row(s)"
        parts = ["new standing settings"] if self.settings_changed else []
        if self.version != self.previous_version:
            counts = f"{self.inserted:,} insert(s), {self.deleted:,} delete(s)"
            if (updated := self.updated) is not None:
                counts = f"{self.inserted - updated:,} added, {updated:,} updated, {self.deleted - updated:,} removed"
            parts.insert(0, f"v{self.previous_version}→v{self.version}, {counts}; {self.rows:,} row(s)")
        return "; ".join(parts)


@dataclass(frozen=True)
class Failure:
    """A command that failed inside a transaction, a view that was held, or what kept it from committing."""

    code: str
    message: str


@dataclass
class TransactionResult:
    """What a transaction did, or would have done. It is filled in when the transaction ends."""

    dry_run: bool
    committed: bool = False
    ok: bool = False
    """Whether it committed or, in a dry run, would have."""
    tables: list[TableChange] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    _details: "list[Report]" = field(default_factory=list, repr=False)

    @property
    def summary(self) -> str:
        """The outcome, in words."""
        count = len({table.name for table in self.tables})
        if self.committed:
            return f"Committed: {count:,} table(s) changed."
        if not self.dry_run:
            return "Aborted: every table is as it was."
        return f"Dry run: {count:,} table(s) would change." if self.ok else "Dry run: this would fail."


@contextmanager
def transaction(
    project: ProjectDirectory, *, message: str | None, dry_run: bool, report: FilePath | None
) -> Iterator[tuple[ProjectDirectory, TransactionResult]]:
    project.require_no_transaction("transaction")
    result = TransactionResult(dry_run)
    with (
        nullcontext() if report is None else _reported(result, report),
        project.transaction(message=message, dry_run=dry_run) as (staged, stage),
    ):
        describe = partial(_describe, staged, stage, result, needs_rows=dry_run or report is not None)
        try:
            try:
                yield staged, result
            finally:
                stage.close()
                result.failures += [Failure(**noted) for noted in stage.notes("failure")]
            describe()
            _require_references(staged, stage, result.tables)
            if not dry_run:
                stage.commit(", ".join(map(_as_committed, result.tables)))
        except Exception as error:
            failure = Failure(error.code if isinstance(error, SverifyError) else "failed", str(error) or repr(error))
            if failure not in result.failures:
                result.failures.append(failure)
            if not result.tables:
                with suppress(SverifyError):  # How far it came is worth a report, but must not hide why it stopped.
                    describe()
            raise
        finally:
            result.committed = stage.is_committed
        result.ok = True


def preview_refresh(
    project: ProjectDirectory, views: Sequence[FilePath], options: "RefreshOptions", report: FilePath | None
) -> TransactionResult:
    from sverify_cli.operations.refresh.graph import refresh_downstream

    project.require_no_transaction("refresh --dry-run")
    project.require_project()
    try:
        with transaction(project, message=None, dry_run=True, report=report) as (staged, result):
            for name, error in refresh_downstream(staged, views, options).items():
                if not isinstance(error, Refused | UsageError):
                    raise error  # The machine or the store has failed, which says nothing about the view.
                is_named = re.match(rf"{name}\b", str(error))
                result.failures.append(Failure(error.code, str(error) if is_named else f"{name}: {error}"))
            if result.failures:
                raise Refused(result.failures[0].message, result.failures[0].code)
    except Refused as error:
        if error.code in ("conflict", "lock-timeout"):
            raise
    return result


def note_failure(command: Sequence[str], error: SverifyError) -> None:
    """Leave an error for the report of the transaction that this process runs in, if there is one."""
    if stage := Stage.inherited():
        with suppress(OSError):
            stage.note_failure(error.code, without_passwords(f"{shlex.join(command)}\n{error}"))


def _as_committed(change: TableChange) -> str:
    return f"the drop of {change.name}" if change.action == "dropped" else f"{change.name}@v{change.version}"


def _describe(staged: ProjectDirectory, stage: Stage, result: TransactionResult, *, needs_rows: bool) -> None:
    for name in stage.written():
        with stage.reading(name):
            changes = list(_changes(staged, name))
            result.tables += changes
            if needs_rows:
                result._details += [_details(staged, each) for each in changes if each.action != "dropped"]


def _changes(staged: ProjectDirectory, name: str) -> Iterator[TableChange]:
    old, new = (each.log(name).head() if name in each.names() else None for each in (staged.outside(), staged))
    if old and not (new and new.table_id == old.table_id):
        yield TableChange(name, "dropped", old.version, None, None, 0, 0, old.contents.rows)
        old = None
    if new is None:
        return
    log = staged.log(name)
    entries = list(islice(log.newest_first(new), new.sequence - old.sequence if old else None))
    has_new_settings = log.file("SETTINGS") != (staged.outside().log(name).file("SETTINGS") if old else None)
    updates = [entry.updated for entry in entries if entry.updated is not None]
    if entries or has_new_settings:
        yield TableChange(
            name,
            "changed" if old else "created",
            old.version if old else None,
            new.version,
            new.contents.digest,
            new.contents.rows,
            sum(entry.inserted for entry in entries),
            sum(entry.deleted for entry in entries),
            has_new_settings,
            sum(updates) if len(updates) == len(entries) > 0 else None,
        )


def _require_references(staged: ProjectDirectory, stage: Stage, changes: list[TableChange]) -> None:
    """The rules that each write inside has left for now, in both directions."""
    noted = stage.notes("references")
    referred_to = _tables_referred_to(staged.scanning()) if changes else set()
    for change in (change for change in changes if change.action != "dropped"):
        name, log = change.name, staged.log(change.name)
        head, rules = log.head(), Settings.of(log).references
        is_rewritten = change.version != change.previous_version
        if not is_rewritten:
            earlier = Settings.of(staged.outside().log(name)).references  # One that ceased to hold is no obstacle.
            rules = [rule for rule in rules if rule not in earlier]
        own = [rule for each in noted if each["table_id"] == head.table_id for rule in each["rules"]]
        rules += Settings(require=own).references
        may_orphan = is_rewritten and name.lower() in referred_to
        if not (rules or may_orphan):
            continue
        from sverify_cli.operations.dependents import require_no_staged_orphans, require_references

        try:
            require_references(staged, name, list(dict.fromkeys(rules)))
            if may_orphan:
                require_no_staged_orphans(staged, name)
        except Refused as error:
            if error.code != "conflict" and is_rewritten and head.arrival:  # That refuses the table's last delivery.
                journal.record(staged, name, journal.Event("refused", head.operation, head.read_from or [], error.code))
            raise


def _tables_referred_to(project: ProjectDirectory) -> set[str]:
    names: set[str] = set()
    for name in project.names():
        with suppress(SverifyError):  # A damaged table must not stand in the way of the others.
            names.update(rule.table.lower() for rule in Settings.of(project.unchecked_log(name)).references)
    return names


def _details(staged: ProjectDirectory, change: TableChange) -> "Report":
    """Its files are open, so its rows outlast the stage."""
    from sverify_cli.operations.changed_rows import DiffOptions
    from sverify_cli.operations.read import ChangeSet, compare
    from sverify_cli.store.table import DiskTable

    table = DiskTable(staged, change.name)
    new, settings = table.log.head(), Settings.of(table.log)
    found = compare(table, None if change.action == "created" else table.log.at(change.previous_version, new), new)
    report = ChangeSet(change.name, found, DiffOptions({}), list(settings.key))._report(for_people=True)
    details = dict(report.details)
    if change.action == "created":
        details["Columns"] = ", ".join(f"{name} {kind}" for name, kind in new.contents.types.items())
    if change.settings_changed:
        details["Settings"] = "; ".join(map(" ".join, settings.in_words())) or "none"
    if new.quarantined:
        details["In quarantine"] = f"{new.quarantined:,} row(s)"
    return replace(report, title=change.name, details=details)


@contextmanager
def _reported(result: TransactionResult, report: FilePath) -> Iterator[None]:
    """A report that cannot be written stops the transaction before it starts."""
    from sverify_cli.reports.pages import Preview

    preview = Preview(report)
    try:
        yield
    finally:
        lines = [(table.name, table.summary) for table in result.tables]
        preview.write(result.summary, [failure.message for failure in result.failures], lines, result._details)
