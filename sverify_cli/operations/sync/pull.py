"""`pull`: fetching what the project lacks into a transaction's stage, so that all of it appears at once."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from sverify_cli.errors import NotFound, Refused, suggestion
from sverify_cli.events import progress
from sverify_cli.operations.sync.comparison import Comparison, SyncResult, TableSync, no_remote, synchronise
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.log import Kept, entry_file
from sverify_cli.store.remote.remote import RemoteTable, index_file
from sverify_cli.store.remote.tables import LocalTable, advancing, write_all
from sverify_cli.store.stage import Stage
from sverify_cli.store.transaction import commit_stage, staging
from sverify_cli.words import FilePath

_SKIPPED = {
    "ahead": "the project is ahead, and `push` sends that",
    "dropped here": "dropped here, and `pull --theirs {}` brings it back",
    "dropped there": "dropped there, and `source drop {} --yes` drops it here too",
}


@dataclass
class _Delivery:
    """What one table is to get."""

    theirs: RemoteTable
    ours: LocalTable | None
    """None if it is new."""
    small: dict[str, bytes] = field(default_factory=dict)
    data: list[DataFile] = field(default_factory=list)
    head: Entry | None = None

    @property
    def size(self) -> int:
        return sum(map(len, self.small.values())) + sum(file.size for file in self.data)


def pull(project: ProjectDirectory, remote: FilePath | None, *, theirs: Sequence[str], dry_run: bool) -> SyncResult:
    project.require_no_transaction("pull")
    return synchronise(project, remote, lambda sides: _pull(sides, theirs, dry_run), dry_run=dry_run)


def _pull(sides: Comparison, taken: Sequence[str], dry_run: bool) -> SyncResult:
    remote, index = sides.remote, sides.index
    if not index.number:
        raise no_remote(remote)
    if index.number < (seen := sides.record.last_seen(index)):
        error = remote.damaged(index_file(seen), "is missing")
        error.hint = "`sverify-cli push` sends again what this project has."
        raise error
    for name in (name for name in taken if name.lower() not in sides.keys):
        hint = suggestion(name, map(sides.name, sides.keys)).lstrip()
        raise NotFound(f"no table {name!r}, here or at {remote.location}.", "no-table", hint=hint)
    standings = {key: sides.standing(key) for key in sides.keys}
    forced = {key for key in map(str.lower, taken) if standings[key] not in ("same", "behind")}
    forced &= sides.theirs.keys() | sides.common.keys()
    blocked = [key for key in sides.keys if standings[key] == "diverged"]
    blocked += [key for key in sides.theirs if standings[key] == "dropped there"]
    sides.refuse([key for key in blocked if key not in forced])

    result = SyncResult(str(remote.location), dry_run, index.number)
    renamed: dict[str, LocalTable] = {}
    deliveries, common = [], dict(sides.common)
    for key in sides.keys:
        ours, theirs, standing, name = sides.ours.get(key), sides.theirs.get(key), standings[key], sides.name(key)
        here = ours.state.version if ours else None
        if key in forced and ours:
            other = _free_name(name, [*sides.keys, *map(str.lower, renamed)])
            result.tables.append(TableSync(other, "kept", None, here, f"it was {name} here"))
            renamed[other], ours, here = ours, None, None
        elif key not in forced and standing in _SKIPPED:
            result.tables.append(TableSync(name, "skipped", here, here, _SKIPPED[standing].format(name)))
            if not (ours and theirs and ours.state.table_id == theirs.state.table_id):
                continue
        if theirs is None:
            continue
        is_ahead = ours is not None and standing == "ahead"
        delivery = _delivery(ours, theirs, is_ahead=is_ahead)
        common[key] = theirs.state
        if delivery.small or (ours and ours.access & ~theirs.listed.access):
            deliveries.append(delivery)
            result.files += len(delivery.small) + len(delivery.data)
            result.bytes += delivery.size
            if not is_ahead:
                name, there = theirs.state.name, theirs.state.version
                result.tables.append(TableSync(name, "updated" if ours else "created", here, there))
    if not dry_run:
        sides.record.note(index, common)
        sides.record.note_last(remote.location, index)
        _commit(sides, deliveries, renamed)
    return result


def _free_name(name: str, taken: list[str]) -> str:
    names = (f"{name[:115]}_ours{number if number > 1 else ''}" for number in count(1))
    return next(each for each in names if each.lower() not in taken)


def _delivery(ours: LocalTable | None, theirs: RemoteTable, *, is_ahead: bool) -> _Delivery:
    events = theirs.read_events(ours.unexpired(theirs.events - ours.events()) if ours else theirs.events)
    delivery = _Delivery(theirs, ours, {f"journal/{name}": content for name, content in events.items()})
    if ours and (is_ahead or (ours.state == theirs.state and theirs.kept.oldest_version <= ours.kept.oldest_version)):
        return delivery
    history = theirs.history(ours)
    here = history.data_files(ours.kept, ours.state) if ours else {}
    kept = history.joined(ours.kept, theirs.kept, ours.state.version, "pull") if ours else theirs.kept
    delivery.data = [file for path, file in history.data_files(kept).items() if path not in here]
    for entry, stored in history.after(ours.state if ours else None):
        delivery.small[entry_file(entry.sequence)] = stored
    for name in ("SETTINGS", "SQL"):
        if (content := theirs.note(name)) and content != (ours.notes.get(name) if ours else None):
            delivery.small[name] = content
    if kept != (ours.kept if ours else Kept()):
        delivery.small["KEPT"] = kept.content()
    delivery.head = history.entries[-1]
    return delivery


def _commit(sides: Comparison, deliveries: list[_Delivery], renamed: dict[str, LocalTable]) -> None:
    project = sides.project
    if not (deliveries or renamed):
        sides.record.save(project.state)
        return
    with ExitStack() as stack:
        stage = stack.enter_context(staging(project, message=None, dry_run=False))
        staged = ProjectDirectory(project.root, stage)
        for name, ours in renamed.items():
            _pin(staged, stage, name, None)
            _link_tree(ours.log.directory, staged.unchecked_log(name).directory)
            _restricted(staged.cache(name), ours.access)
            _pin(staged, stage, ours.state.name, ours)  # Only now, so that a gc during the linking is noticed.
            fs.make_directory(stage.directory / "dropped" / ours.state.name)
        for delivery in deliveries:
            _pin(staged, stage, delivery.theirs.state.name, delivery.ours)
            _stage(staged, delivery)
        sides.record.save(stage.directory)  # It commits with the tables that it tells of.
        stack.enter_context(stage.closed())
        commit_stage(stage, f"the pull of {', '.join(stage.written())}")
        sides.is_done = True
    for delivery in deliveries:
        if delivery.data and delivery.ours and delivery.ours.kept.first > delivery.theirs.kept.first:
            from sverify_cli.store.gc import collect

            # The new versions may be patches on files with rows that were collected here.
            collect(project, delivery.ours.state.name, keep=None, dry_run=False)


def _pin(staged: ProjectDirectory, stage: Stage, name: str, expected: LocalTable | None) -> None:
    """From here on the stage notices if the table moves."""
    with stage.reading(name):
        found = [LocalTable(staged.log(each)) for each in staged.names() if each.lower() == name.lower()]
    if [(each.state, each.kept) for each in found] != ([(expected.state, expected.kept)] if expected else []):
        raise Refused(f"{name} was written during the pull.", "conflict", hint="Run it again.")


def _link_tree(old: Path, new: Path) -> None:
    fs.make_like(new, old)
    for name in fs.names(old):
        (_link_tree if fs.is_real_directory(old / name) else fs.link)(old / name, new / name)
    fs.sync(new)


def _restricted(directory: Path, access: int) -> None:
    fs.make_directory(directory, durable=False)
    fs.restrict(directory, access)


def _stage(staged: ProjectDirectory, delivery: _Delivery) -> None:
    theirs, name = delivery.theirs, delivery.theirs.state.name
    (log := staged.unchecked_log(name)).prepare()
    access = theirs.listed.access & (delivery.ours.access if delivery.ours else 0o777)
    _restricted(log.data_directory, access)
    _restricted(staged.cache(name), access)  # A row that can be guessed can be found by its hash.
    for part in {Path(file).parent for file in delivery.small}:
        fs.make_directory(log.directory / part, durable=False)
    files = {file.path: theirs.chunks(file) for file in delivery.data}
    files |= {path: iter([content]) for path, content in delivery.small.items()}
    with progress(f"pulling {name}", delivery.size) as advance:
        write_all({log.directory / path: advancing(chunks, advance) for path, chunks in files.items()})
    for file in delivery.data:
        fs.restrict(log.directory / file.path, access)
    if delivery.head:
        fs.make_directory(scratch := staged.scratch(name), durable=False)
        log.write_head(delivery.head, scratch)
