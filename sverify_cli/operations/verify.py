"""`verify`, and `verify --repair`, which puts a remote's files in the place of those that fail their check."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from sverify_cli.errors import Collected, Damaged, UsageError
from sverify_cli.events import notice, progress
from sverify_cli.operations.sync.comparison import no_remote, remote_of
from sverify_cli.rows.bag import Bag
from sverify_cli.store.data_files import schema_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.log import DiskLog, Kept, entry_file, if_intact
from sverify_cli.store.remote import RemoteTable, receive
from sverify_cli.store.replica import File, History
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath


@dataclass
class Verification:
    """What `verify` found in one table."""

    name: str
    versions: int = 0
    files: int = 0
    damage: dict[str, str] = field(default_factory=dict)
    """What is wrong, by path."""
    repaired: list[str] = field(default_factory=list)
    """The files that `--repair` has replaced."""

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged."""
        return not self.damage

    @contextmanager
    def noting_damage(self) -> Iterator[None]:
        """Note damage instead of raising it."""
        try:
            yield
        except Collected:
            pass
        except Damaged as error:
            self.damage.setdefault(error.path, error.fault)


def verify(
    project: ProjectDirectory, names: list[str], given: FilePath | None, *, full: bool, repair: bool
) -> list[Verification]:
    if not repair:
        if given is not None:
            raise UsageError("--from names the remote to repair from.", hint="Add --repair.")
        return [_checked(project, name, full=full) for name in names]
    project.require_no_transaction("verify --repair")
    with (remote := remote_of(project, given)).blamed():
        if not (index := remote.index(remote.newest())).number:
            raise no_remote(remote)
    reports = []
    for name in names:
        report, log = _checked(project, name, full=full), project.log(name)
        # Readers do without these two, so they do not count as damage.
        is_whole = report.ok and if_intact(log.file("HEAD")) and not _is_spoiled(log, "SQL")
        if not is_whole and (listed := index.tables.get(name.lower())):
            with project.writing(name) as scratch:
                repaired = _repair(project, log, RemoteTable(remote, listed, index.prunes), scratch)
            report = replace(_checked(project, name, full=full), repaired=repaired)
        reports.append(report)
    return reports


def _checked(project: ProjectDirectory, name: str, *, full: bool) -> Verification:
    """Check the log's chain and every file's checksum; with `full`, each version's digest against its rows."""
    table, report = DiskTable(project, name, use_indexes=False), Verification(name)
    entries = _intact_entries(table.log, report)
    runs = Kept()
    with report.noting_damage():
        runs = table.log.kept()
    with report.noting_damage():
        table.log.settings()
    kept = [entry for entry in entries if runs.has(entry.version)]
    checked: set[str] = set()
    previous: tuple[Entry, Bag] | None = None
    with progress(f"verifying {name}", len(kept)) as advance:
        for earlier, entry in zip([*kept[:1], *kept], kept, strict=False):
            follows = entry.version > runs.start_of(entry.version)
            for file in entry.files(with_change=follows):
                if file.sha256 not in checked:
                    checked.add(file.sha256)
                    with report.noting_damage():
                        # A change is needed for as long as the version before it is kept.
                        needed_by = earlier if file == entry.change else entry
                        table.open(file, schema_of(entry.contents), needed_by).check()
            if full:
                with report.noting_damage():
                    previous = entry, _recomputed(table, entry, previous if follows else None)
            advance(1)
    report.versions, report.files = len(entries), len(checked)
    return report


def _intact_entries(log: DiskLog, report: Verification) -> list[Entry]:
    with report.noting_damage():
        log.head()
    entries: dict[int, Entry] = {}
    listed = log.listed_sequences()
    # The first number of each gap is tried too, to name what is missing.
    for sequence in sorted({0, *listed, *(each + 1 for each in listed[:-1])}):
        with report.noting_damage():
            entries[sequence] = log.load(sequence)
            if sequence - 1 in entries:
                log.require_chained(entries[sequence - 1], entries[sequence])
    return list(entries.values())


def _recomputed(table: DiskTable, entry: Entry, previous: tuple[Entry, Bag] | None) -> Bag:
    rows = table.rows(entry)
    claims = [(rows, entry.contents)]
    claims += [(table.open(held.snapshot, schema_of(held), entry), held) for held in entry.quarantines.values()]
    if entry.change and previous and previous[0].sequence == entry.sequence - 1:
        change = table.open_change(entry.change, rows.schema, previous[0])
        claims.append((change.applied_to(previous[1]), entry.contents))
    if any(bag.digest != contents.digest for bag, contents in claims):
        raise Damaged(table.log.entry_path(entry.sequence), "records a digest that its rows do not have")
    return rows


def _is_spoiled(log: DiskLog, file: str) -> bool:
    return (content := log.file(file)) is not None and not if_intact(content)


def _repair(project: ProjectDirectory, log: DiskLog, theirs: RemoteTable, scratch: Path) -> list[str]:
    """For the holder of the table's lock. The log comes first, since it says which data files there should be."""
    report = Verification(log.name)

    def put(path: str, file: File) -> None:
        with report.noting_damage():
            receive(log, {path: file}, theirs.access)
            report.repaired.append(str(log.path(path)))

    with report.noting_damage():
        history = theirs.history()
        if not (shared := _shared_entries(log, history)):
            return []  # The remote has another table of this name.
        for sequence, (content, _) in enumerate(history.stored[:shared]):
            if log.file(entry_file(sequence)) != content:
                put(entry_file(sequence), File.of(content))
        with report.noting_damage():
            for name in _notes_to_repair(log, theirs):
                if note := theirs.note(name):
                    put(name, File.of(note))
                    notice(f"{log.path(name)} is now as it was last pushed.")
            if not if_intact(log.file("HEAD")):
                log.write_head(log.head(), scratch)
                report.repaired.append(str(log.path("HEAD")))
        damage = _checked(project, log.name, full=False).damage
        for path, file in history.data_files(theirs.kept).items():
            if str(log.path(path)) in damage:
                put(path, File(file.sha256, file.size, theirs.chunks(file)))
    for path in filter(theirs.remote.owns, report.damage):
        notice(f"the remote is damaged too: {path} {report.damage[path]}.")
    return report.repaired


def _shared_entries(log: DiskLog, history: History) -> int:
    """How many of the remote's entries a checksum here vouches for, through the chain."""
    files = [*map(entry_file, range(len(history.entries) + 1)), "HEAD"]
    records = [if_intact(log.file(file)) for file in files]
    vouched = {record.get(key) for record in records for key in ("checksum", "previous", "entry")}
    return max((entry.sequence + 1 for entry in history.entries if entry.checksum in vouched), default=0)


def _notes_to_repair(log: DiskLog, theirs: RemoteTable) -> Iterator[str]:
    is_lost = log.file("SETTINGS") is None and if_intact(log.file("HEAD")).get("has_settings", True)
    if is_lost or _is_spoiled(log, "SETTINGS"):
        yield "SETTINGS"
    if _is_spoiled(log, "SQL"):
        yield "SQL"
    if not if_intact(kept := log.file("KEPT")) and theirs.note("KEPT"):
        # It must neither bring back versions that were collected here since, nor give up any that never were.
        history = History([log.stored_entry(each) for each in range(max(log.listed_sequences()) + 1)])
        needed, present = history.data_files(theirs.kept).keys(), {f"data/{name}" for name in log.listed("data")}
        if needed == present or (kept is not None and needed < present):
            yield "KEPT"
