"""`verify --repair`: putting a remote's files in the place of those that fail their check."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sverify_cli.errors import Damaged
from sverify_cli.events import notice, progress
from sverify_cli.operations.sync.comparison import no_remote
from sverify_cli.operations.sync.record import Record
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import DiskLog, entry_file
from sverify_cli.store.remote.backends import DamagedRemote
from sverify_cli.store.remote.remote import Remote, RemoteTable
from sverify_cli.store.remote.tables import History, advancing, parsed
from sverify_cli.store.verify import Verification, verify
from sverify_cli.words import FilePath


def verify_and_repair(
    project: ProjectDirectory, names: list[str], given: FilePath | None, *, full: bool
) -> list[Verification]:
    project.require_no_transaction("verify --repair")
    remote = Remote(Record(project).locate(given))
    with remote.blamed():
        if not (index := remote.index(remote.newest())).number:
            raise no_remote(remote)
        reports = []
        for name in names:
            report, log = verify(project, name, full=full), project.log(name)
            # Readers do without these two, so `verify` does not count them as damage.
            is_whole = report.ok and parsed(log.file("HEAD")) and (log.file("SQL") is None or parsed(log.file("SQL")))
            if not is_whole and (listed := index.tables.get(name.lower())):
                with project.writing(name) as scratch:
                    repaired = _Repair(project, log, RemoteTable(remote, listed, index.prunes), scratch).run()
                report = replace(verify(project, name, full=full), repaired=repaired)
            reports.append(report)
        return reports


class _Repair:
    """For the holder of the table's lock. The log comes first, since it says which data files there should be."""

    def __init__(self, project: ProjectDirectory, log: DiskLog, theirs: RemoteTable, scratch: Path) -> None:
        self._project, self._log, self._theirs, self._scratch = project, log, theirs, scratch
        self._repaired: list[str] = []
        self._access = theirs.listed.access & fs.access_to(log.data_directory)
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
            with self._theirs.remote.blamed():
                yield
        except Damaged as error:
            if isinstance(error, DamagedRemote):
                notice(f"the remote is damaged too: {error.problem}")

    def _entries(self, history: History) -> bool:
        """Only those that a checksum here vouches for, through the chain. False if the remote has another table."""
        stored = {entry_file(entry.sequence): content for entry, content in history.after(None)}
        records = [parsed(self._log.file(file)) for file in (*stored, entry_file(len(stored)), "HEAD")]
        vouched = {record.get(key) for record in records for key in ("checksum", "previous", "entry")}
        shared = max((entry.sequence + 1 for entry in history.entries if entry.checksum in vouched), default=0)
        for file, content in list(stored.items())[:shared]:
            if self._log.file(file) != content:
                self._put(file, [content])
        return shared > 0

    def _notes(self) -> None:
        log, theirs = self._log, self._theirs
        is_expected = log.file("SETTINGS") is not None or parsed(log.file("HEAD")).get("has_settings", True)
        if is_expected and not parsed(log.file("SETTINGS")) and (content := theirs.note("SETTINGS")):
            self._put("SETTINGS", [content])
            notice(f"the settings of {log.name} are now as they were last pushed.")
        if log.file("SQL") is not None and not parsed(log.file("SQL")) and (content := theirs.note("SQL")):
            self._put("SQL", [content])
        if not parsed(log.file("KEPT")) and (content := theirs.note("KEPT")) and self._fits_their_kept():
            self._put("KEPT", [content])
            notice(f"{log.name} now keeps the versions that the remote keeps.")
        if not parsed(log.file("HEAD")):
            log.write_head(log.head(), self._scratch)
            self._repaired.append(str(log.path("HEAD")))

    def _fits_their_kept(self) -> bool:
        """It must neither bring back versions that were collected here since, nor give up any that never were."""
        log = self._log
        files = map(entry_file, range(max(log.listed_sequences()) + 1))
        history = History((log.file(file) or b"", log.path(file)) for file in files)
        needed = history.data_files(self._theirs.kept).keys()
        present = {f"data/{name}" for name in fs.names(log.data_directory)}
        return needed == present if log.file("KEPT") is None else needed <= present

    def _data(self, history: History) -> None:
        damage = verify(self._project, self._log.name, full=False).damage
        files = history.data_files(self._theirs.kept).values()
        damaged = [file for file in files if str(self._log.path(file.path)) in damage]
        with progress(f"repairing {self._log.name}", sum(file.size for file in damaged)) as advance:
            for file in damaged:
                with self._as_far_as_possible():
                    self._put(file.path, advancing(self._theirs.chunks(file), advance))

    def _put(self, file: str, chunks: Iterable[bytes]) -> None:
        draft, path = self._scratch / "fetched", self._log.directory / file
        fs.remove(draft)
        fs.write_flushing(draft, chunks)
        fs.sync(draft)
        fs.make_directory(path.parent)
        if path.parent == self._log.data_directory:
            fs.restrict(path.parent, self._access)
            fs.restrict(draft, self._access)
        fs.rename(draft, path)
        fs.sync(path.parent)
        self._repaired.append(str(path))
