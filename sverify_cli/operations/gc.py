"""`gc`: removing what no kept version needs, down to the last row that only collected versions had.

A kept version may rest on a snapshot or a patch that still holds such rows. Its own rows are then written to new files,
in the same order, and `KEPT` says which take the place of those that its entry names.
"""

from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path

from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Damaged, SverifyError, UsageError
from sverify_cli.events import committed
from sverify_cli.rows.bag import Stream
from sverify_cli.rows.change import Change
from sverify_cli.store import fs, journal
from sverify_cli.store.caches import TOTALS_FILE
from sverify_cli.store.commit import DiskCommit
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Contents, DataFile, Entry
from sverify_cli.store.log import DiskLog
from sverify_cli.store.names import NAME, now, parse_age
from sverify_cli.store.proposal import Proposal, choose_storage, written_and_hashed
from sverify_cli.store.stage import remove_abandoned
from sverify_cli.store.table import DiskTable


@dataclass(frozen=True)
class Collection:
    """What `gc` removed of one table."""

    name: str
    files: int
    bytes: int
    oldest_version: int | None
    """None for the leftovers of a table that was dropped or never came to be, and for those of a transaction."""


def gc(
    project: ProjectDirectory, name: str | None, keep: int | None, older_than: str | timedelta | None, *, dry_run: bool
) -> list[Collection]:
    project.require_no_transaction("gc")
    project.require_project()
    if keep is not None and keep < 1:
        raise UsageError("--keep must be at least 1: the current version always stays.")
    age = None if older_than is None else parse_age(older_than, "--older-than")
    names = [project.log(name).name] if name else project.names()
    if not name:  # An interrupted write may have left files of a table that is not there.
        names += sorted(set(filter(NAME.fullmatch, fs.names(project.state / "tmp"))) - set(map(str.lower, names)))
    try:
        stages = remove_abandoned(project.layers, dry_run=dry_run)
        results = [Collection(stage, len(sizes), sum(sizes), None) for stage, sizes in stages.items()]
        return results + [collect(project, each, keep=keep, older_than=age, dry_run=dry_run) for each in names]
    finally:
        if not dry_run:
            _forget_outlived_totals(project)


def collect(
    project: ProjectDirectory, name: str, *, keep: int | None, older_than: timedelta | None = None, dry_run: bool
) -> Collection:
    sizes = fs.sizes(project.scratch(name))  # Those of an interrupted write, which taking the lock clears.
    with nullcontext() if dry_run else project.writing(name) as scratch:
        if name not in project.names():
            return Collection(name, len(sizes), sum(sizes), None)
        log = (table := DiskTable(project, name)).log
        for directory in map(log.path, ("", "data")):
            if not fs.is_real_directory(directory):
                raise Damaged(directory, "is missing or is a symbolic link, and gc removes nothing outside the table")
        # Reading every entry first means that a damaged log stops gc before it removes anything.
        entries = list(log.newest_first())
        already = log.kept()
        kept = [entry for entry in _retained(entries, keep, older_than) if already.has(entry.version)]
        stale = _stale_files(_in_order(log, kept)) if kept[-1].sequence else set()
        if scratch:
            _forget(table, kept, stale, scratch)
            kept, stale = [log.load(entry.sequence) for entry in kept], set()
            newest, snapshots = kept[0].contents, list(dict.fromkeys(entry.contents.snapshot for entry in kept))
            table.cache.keep_only_indexes([*([file] for file in (*snapshots[:2], *newest.patches)), newest.files])
            table.cache.keep_only_lines(entries[0].contents, newest)
        for path in _garbage(log, kept, stale) + journal.garbage(log, kept[0], kept[-1]):
            sizes += fs.sizes(path)
            if scratch:
                fs.remove(path)
        return Collection(name, len(sizes), sum(sizes), kept[-1].version)


def _forget(table: DiskTable, kept: list[Entry], stale: set[DataFile], scratch: Path) -> None:
    """Record that only these versions stay, resting on no stale file."""
    log, already, head, oldest = table.log, table.log.kept(), kept[0], kept[-1]
    if max(log.listed_sequences()) > head.sequence:
        raise Damaged(log.entry_path(head.sequence + 1), "is missing")
    # If `KEPT` was lost, the files that it named look like garbage, and are the only ones with those rows.
    for path in sorted(_needed(log, kept)) if _garbage(log, kept, stale) else ():
        if not fs.exists(log.directory / path):
            raise Damaged(log.directory / path, "is missing, so gc removed nothing")
    if loses_versions := oldest.sequence > 0 and oldest.version > already.first:
        table.rows(head).check()  # The earlier versions may be all that can still be read.
    fs.sync(log.directory / "log")  # A crashed writer may have left its commit unsynced, and earlier ones are to go.
    log.write_head(head, scratch)
    if stale or loses_versions:
        moved = _stored_anew(table, DiskCommit(table, scratch), _in_order(log, kept), stale)
        files = already.files | {checksum: _files_of(contents) for checksum, contents in moved.items()}
        files = {entry.checksum: files[entry.checksum] for entry in kept if entry.checksum in files}
        fs.put_durably(log.directory / "KEPT", already.since(oldest.version, files).content(), scratch)
        committed(f"the removal of {table.name}'s rows before v{oldest.version}")


def _retained(newest_first: list[Entry], keep: int | None, age: timedelta | None) -> list[Entry]:
    """A version stays if either limit keeps it, and all do if there is none."""
    if age is None:
        return newest_first[:keep]
    # A version was current until the next one's as-of time. Those times need not rise.
    recent = [number for number, entry in enumerate(newest_first, 1) if now() - entry.moment < age]
    return newest_first[: max(keep or 1, max(recent, default=0) + 1)]


def _in_order(log: DiskLog, newest_first: list[Entry]) -> list[tuple[Entry | None, Entry]]:
    """Oldest first, each with the version before it if that is kept."""
    runs, pairs = log.kept(), zip([None, *newest_first[:0:-1]], reversed(newest_first), strict=True)
    return [(previous if entry.version > runs.start_of(entry.version) else None, entry) for previous, entry in pairs]


def _needed(log: DiskLog, kept: list[Entry]) -> set[str]:
    pairs = _in_order(log, kept)
    return {file.path for previous, entry in pairs for file in entry.files(with_change=previous is not None)}


def _garbage(log: DiskLog, kept: list[Entry], leaving: set[DataFile]) -> list[Path]:
    needed = _needed(log, kept) - {file.path for file in leaving}
    return [log.directory / "data" / file for file in fs.names(log.directory / "data") if f"data/{file}" not in needed]


def _stale_files(oldest_first: list[tuple[Entry | None, Entry]]) -> set[DataFile]:
    """The files of kept versions that may hold rows of none of them."""
    sound: set[DataFile] = set()
    stale: set[DataFile] = set()
    for previous, entry in oldest_first:
        files = set(entry.contents.files)
        if sum(file.rows for file in entry.contents.files) == entry.contents.rows:
            sound |= files
        elif not previous or entry.operation == "restore" or entry.contents.snapshot != previous.contents.snapshot:
            stale |= files - sound  # The snapshot also differs for a version pulled from a project with other files.
        else:
            sound |= files - stale  # What a commit wrote has only its own rows, and those of the version before.
    return stale - sound


def _stored_anew(
    table: DiskTable, writer: DiskCommit, oldest_first: list[tuple[Entry | None, Entry]], stale: set[DataFile]
) -> dict[str, Contents]:
    """New contents for each version that rests on a stale file, by its entry's checksum."""
    new: dict[str, Contents] = {}
    for previous, entry in oldest_first:
        contents = entry.contents
        if stale.isdisjoint(contents.files):
            continue
        base = new.get(previous.checksum, previous.contents) if previous else None
        if previous and base and (added := _added_patches(previous.contents, contents, stale)) is not None:
            # A patch finds its rows by position, so it fits any files that hold the same rows in the same order.
            new[entry.checksum] = replace(contents, snapshot=base.snapshot, patches=(*base.patches, *added))
            continue
        rows = table.rows(entry)
        staged = written_and_hashed(Stream(layout_of(contents), rows.batches()), writer.write)
        if staged.contents.digest != contents.digest:
            raise Damaged(table.log.entry_path(entry.sequence), "records a digest that its rows do not have")
        before = table.rows(replace(previous, contents=base)) if previous and base else None
        change = Change.between(before, staged.rows) if before else Change.none(rows.schema)
        storage = choose_storage(writer.write, base, Proposal.of_rows(staged, before, change))
        writer.install(storage.contents.files, table.log)
        table.cache.store_index(storage.contents.files, staged.rows.index)
        new[entry.checksum] = storage.contents
    return new


def _added_patches(old: Contents, new: Contents, stale: set[DataFile]) -> tuple[DataFile, ...] | None:
    """None unless the new version is the old one's files and some more patches, all of them sound."""
    added = new.files[len(old.files) :]
    extends = not new.pending and new.files[: len(old.files)] == old.files
    return added if extends and stale.isdisjoint(added) else None


def _files_of(contents: Contents) -> dict[str, object]:
    return {key: value for key, value in asdict(contents).items() if key in ("snapshot", "pending", "patches")}


def _forget_outlived_totals(project: ProjectDirectory) -> None:
    """They hold keys and sums that their view may not show, so they go with the versions that they came from."""
    for view in (DiskTable(project, name) for name in project.names()):
        if fs.exists(path := view.cache.directory / TOTALS_FILE) and not _are_of_kept_versions(view):
            fs.remove(path)


def _are_of_kept_versions(view: DiskTable) -> bool:
    with suppress(SverifyError):
        if (head := view.log.head()).contract and view.cache.load(TOTALS_FILE, head.outcome):
            read = recorded_entries(Contract.from_record(head.contract), view.project)
            return all(name in read and view.project.log(name).kept().has(read[name].version) for name in head.inputs)
    return False
