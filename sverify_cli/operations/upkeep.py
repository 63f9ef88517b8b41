"""`gc`, `verify`, and `verify --repair`, which puts a remote's files in the place of those that fail their check."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from sverify_cli.errors import Damaged, UsageError
from sverify_cli.events import notice
from sverify_cli.operations.sync.comparison import no_remote, remote_of
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.gc import Collection, collect
from sverify_cli.store.log import DiskLog, entry_file, if_intact
from sverify_cli.store.names import NAME, parse_age
from sverify_cli.store.remote import RemoteTable, with_progress
from sverify_cli.store.replica import History
from sverify_cli.store.stage import remove_abandoned
from sverify_cli.store.verify import Verification, verify
from sverify_cli.words import FilePath


def gc(
    project: ProjectDirectory, name: str | None, keep: int | None, older_than: str | timedelta | None, *, dry_run: bool
) -> list[Collection]:
    from sverify_cli.operations.refresh.totals_cache import forget_outlived_totals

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
            forget_outlived_totals(project)


def verify_tables(
    project: ProjectDirectory, names: list[str], given: FilePath | None, *, full: bool, repair: bool
) -> list[Verification]:
    if not repair:
        if given is not None:
            raise UsageError("--from names the remote to repair from.", hint="Add --repair.")
        return [verify(project, name, full=full) for name in names]
    project.require_no_transaction("verify --repair")
    with (remote := remote_of(project, given)).blamed():
        if not (index := remote.index(remote.newest())).number:
            raise no_remote(remote)
    reports = []
    for name in names:
        report, log = verify(project, name, full=full), project.log(name)
        # Readers do without these two, so `verify` does not count them as damage.
        is_whole = report.ok and if_intact(log.file("HEAD")) and not _is_spoiled(log, "SQL")
        if not is_whole and (listed := index.tables.get(name.lower())):
            with project.writing(name) as scratch:
                repaired = _Repair(project, log, RemoteTable(remote, listed, index.prunes), scratch).run()
            report = replace(verify(project, name, full=full), repaired=repaired)
        reports.append(report)
    return reports


def _is_spoiled(log: DiskLog, file: str) -> bool:
    return (content := log.file(file)) is not None and not if_intact(content)


class _Repair:
    """For the holder of the table's lock. The log comes first, since it says which data files there should be."""

    def __init__(self, project: ProjectDirectory, log: DiskLog, theirs: RemoteTable, scratch: Path) -> None:
        self._project, self._log, self._theirs, self._scratch = project, log, theirs, scratch
        self._repaired: list[str] = []
        self._access = theirs.listed.access & fs.access_to(log.directory / "data")
        fs.restrict(scratch, self._access)

    def run(self) -> list[str]:
        with self._as_far_as_possible():
            if self._entries(history := self._theirs.history()):
                with self._as_far_as_possible():
                    self._notes()
                self._data(history)
        return self._repaired

    @contextmanager
    def _as_far_as_possible(self) -> Iterator[None]:
        """What stays damaged here is in the report. What is damaged there needs saying."""
        try:
            yield
        except Damaged as error:
            if self._theirs.remote.is_to_blame(error):
                notice(f"the remote is damaged too: {error.problem}")

    def _entries(self, history: History) -> bool:
        """Only those that a checksum here vouches for, through the chain. False if the remote has another table."""
        stored = {entry_file(entry.sequence): content for entry, content in history.after(None)}
        records = [if_intact(self._log.file(file)) for file in (*stored, entry_file(len(stored)), "HEAD")]
        vouched = {record.get(key) for record in records for key in ("checksum", "previous", "entry")}
        shared = max((entry.sequence + 1 for entry in history.entries if entry.checksum in vouched), default=0)
        for file, content in list(stored.items())[:shared]:
            if self._log.file(file) != content:
                self._put(file, [content])
        return shared > 0

    def _notes(self) -> None:
        log, theirs = self._log, self._theirs
        is_expected = log.file("SETTINGS") is not None or if_intact(log.file("HEAD")).get("has_settings", True)
        if is_expected and not if_intact(log.file("SETTINGS")) and (content := theirs.note("SETTINGS")):
            self._put("SETTINGS", [content])
            notice(f"the settings of {log.name} are now as they were last pushed.")
        if _is_spoiled(log, "SQL") and (content := theirs.note("SQL")):
            self._put("SQL", [content])
        if not if_intact(log.file("KEPT")) and (content := theirs.note("KEPT")) and self._fits_their_kept():
            self._put("KEPT", [content])
            notice(f"{log.name} now keeps the versions that the remote keeps.")
        if not if_intact(log.file("HEAD")):
            log.write_head(log.head(), self._scratch)
            self._repaired.append(str(log.path("HEAD")))

    def _fits_their_kept(self) -> bool:
        """It must neither bring back versions that were collected here since, nor give up any that never were."""
        log = self._log
        history = History([log.required(entry_file(each)) for each in range(max(log.listed_sequences()) + 1)])
        needed = history.data_files(self._theirs.kept).keys()
        present = {f"data/{name}" for name in fs.names(log.directory / "data")}
        return needed == present if log.file("KEPT") is None else needed <= present

    def _data(self, history: History) -> None:
        damage = verify(self._project, self._log.name, full=False).damage
        files = history.data_files(self._theirs.kept).values()
        damaged = [file for file in files if str(self._log.path(file.path)) in damage]
        payloads = {file.path: (file.size, self._theirs.chunks(file)) for file in damaged}
        with with_progress(f"repairing {self._log.name}", payloads) as fetched:
            for path, chunks in fetched.items():
                with self._as_far_as_possible():
                    self._put(path, chunks)

    def _put(self, file: str, chunks: Iterable[bytes]) -> None:
        fs.make_directory((path := self._log.directory / file).parent)
        access = self._access if file.startswith("data/") else 0o777
        fs.restrict(path.parent, access)
        fs.put(path, chunks, self._scratch)
        fs.restrict(path, access)
        fs.sync(path.parent)
        self._repaired.append(str(path))
