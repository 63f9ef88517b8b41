"""`push`: sending what a remote lacks, and with `--prune` removing what the project has let go."""

from functools import partial

from sverify_cli.errors import Damaged, Refused
from sverify_cli.events import committed
from sverify_cli.operations.sync.comparison import Comparison, SyncResult, TableSync, lacking, synchronise
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import checksummed_json
from sverify_cli.store.remote import (
    NOTES,
    OBJECTS,
    Index,
    Listed,
    RemoteTable,
    entry_key,
    several_at_a_time,
    with_progress,
)
from sverify_cli.store.replica import File, LocalTable
from sverify_cli.words import FilePath

_SKIPPED = {
    "behind": "the remote is ahead, and `pull` fetches that",
    "dropped here": "dropped here, and `push --prune` removes it there",
    "dropped there": "dropped there, so not sent again",
}


def push(project: ProjectDirectory, remote: FilePath | None, *, prune: bool, dry_run: bool) -> SyncResult:
    project.require_no_transaction("push")
    project.require_project()
    return synchronise(project, remote, partial(_push, sent={}, prune=prune), dry_run=dry_run)


def _push(sides: Comparison, *, sent: dict[str, File], prune: bool) -> None:
    """`sent` has the objects of attempts that lost a race, so that none is sent twice."""
    _require_forward(sides, prune=prune)
    remote, result, old = sides.remote, sides.result, sides.index
    tables, common, objects = dict(sides.theirs), dict(sides.common), dict[str, File]()
    for key, standing in sides.standings.items():
        name, there = sides.name(key), tables[key].state.version if key in tables else None
        if standing == "dropped here" and prune:
            result.tables.append(TableSync(name, "removed", there))
            del tables[key]
        elif standing in _SKIPPED:
            result.tables.append(TableSync(name, "skipped", there, there, _SKIPPED[standing]))
        else:
            ours, theirs = sides.ours[key], tables.get(key)
            if theirs and theirs.state.table_id != ours.state.table_id:
                theirs = None
            tables[key], new_objects = _updated(sides, ours, theirs, prune=prune)
            common[key] = ours.state
            objects |= new_objects
            if theirs is None or tables[key].listed != theirs.listed:
                result.tables.append(TableSync(name, "updated" if theirs else "created", there, ours.state.version))

    if not result.dry_run and (unsent := {path: file for path, file in objects.items() if path not in sent}):
        with with_progress("pushing", unsent) as chunks:
            remote.files.write(chunks)
    sent |= objects
    garbage = _garbage(sides, tables, objects) if prune else []
    index, listed = old, {key: table.listed for key, table in tables.items()}
    if garbage or listed != old.tables or not old.number:
        index = Index(old.id, old.number + 1, old.prunes + bool(garbage), listed)
    result.push, result.removed_files = index.number, len(garbage)
    result.files, result.bytes = len(sent), sum(file.size for file in sent.values())
    if result.dry_run:
        return
    if index is not old:
        sides.remember(sides.project.state, old, common=sides.common, offered=common)
        remote.publish(index)
        sides.is_done = True
        committed(f"push {index.number} to {remote.location}")
    sides.remember(sides.project.state, index, common=common)
    several_at_a_time(remote.files.remove, garbage)


def _updated(
    sides: Comparison, ours: LocalTable, theirs: RemoteTable | None, *, prune: bool
) -> tuple[RemoteTable, dict[str, File]]:
    """The remote's table as it is to be, and the objects that it needs for that."""
    remote, prunes = sides.remote, sides.index.prunes
    old = theirs or RemoteTable(remote, Listed(ours.state), prunes)
    files, kept = ours.read_events(ours.events - old.events), old.kept
    events = {file.key for file in files.values()} | (ours.unexpired(old.events) if prune else old.events)
    if events != old.events:
        files["JOURNAL"] = File.of(checksummed_json({"events": sorted(events)}))
    if prune or theirs is None or theirs.state != ours.state:
        versions, kept = lacking(ours, theirs, ours.history, "prune" if prune else "push")
        files |= versions

    notes = {note: name for note, name in old.listed.notes.items() if note != "SQL" or ours.state.sql}
    notes |= {note: f"{prunes}-{files[note].key}" for note in NOTES if note in files}
    new = RemoteTable(remote, Listed(ours.state, old.access & ours.access, notes), prunes)
    new.kept, new.events = kept, events  # Their notes are not there to be read yet.
    if new.access != old.access and not sides.result.dry_run:
        remote.files.restrict(new.directory, new.access)
    return new, {f"{new.directory}/{prunes}-{file.key}": file for file in files.values()}


def _garbage(sides: Comparison, tables: dict[str, RemoteTable], objects: dict[str, File]) -> list[str]:
    """If something that stays is lost already, what would go may be the last copy of its rows."""
    needed = set()
    for key, table in tables.items():
        history = sides.ours[key].history if sides.standings[key] in ("same", "ahead") else table.history()
        keys = table.events | {name[-64:] for name in table.listed.notes.values()}
        keys |= {entry_key(entry.sequence, entry.checksum) for entry in history.entries}
        keys |= {file.sha256 for file in history.data_files(table.kept).values()}
        needed |= {(table.directory, key) for key in keys}
    present = sides.remote.objects(OBJECTS, sides.index.prunes)
    for directory, key in sorted(needed - set(present.values())):
        if f"{directory}/{sides.index.prunes}-{key}" not in objects:
            raise Damaged(sides.remote.label(f"{directory}/*-{key}"), "is missing, so nothing was pruned")
    return sorted(path for path, key in present.items() if key not in needed)


def _require_forward(sides: Comparison, *, prune: bool) -> None:
    """Only a prune removes anything there, and no push undoes one."""
    dropped = sides.those("dropped here") if prune else []
    sides.refuse(sides.those("diverged") + [key for key in dropped if sides.theirs[key].state != sides.common[key]])
    ahead, behind = sides.those("ahead"), sides.those("behind")
    for key in (key for key in ahead + behind if key in sides.ours and key in sides.theirs):
        ours, theirs, name = sides.ours[key], sides.theirs[key], sides.name(key)
        if ours.state.table_id != theirs.state.table_id:
            if not prune:
                raise Refused(
                    f"{name} was dropped and made anew here, and {sides.remote.location} still has the old one.",
                    "needs-prune",
                    hint=f"`sverify-cli push --prune` replaces it for good, and `pull --theirs {name}` brings it back.",
                )
        elif key in ahead and ours.kept.first < theirs.kept.first:
            _require_nothing_pruned(ours, theirs)
        elif key in behind and prune and ours.kept.first > theirs.kept.first:
            problem = f"{name} has moved on at the remote, where it may rest on rows that gc has removed here."
            raise Refused(problem, "behind", hint="Run `sverify-cli pull`, and then prune again.")
    for key, (rule, *_) in sides.references_between(ahead, behind).items():
        problem = f"{sides.name(key)} requires {rule}, and each side has changed one of the two tables."
        raise Refused(problem, "behind", hint="Run `sverify-cli pull`, which checks that rule, and push again.")


def _require_nothing_pruned(ours: LocalTable, theirs: RemoteTable) -> None:
    """A version that was written here before a prune was pulled is a patch on files with the forgotten rows."""
    history, oldest = ours.history, theirs.kept.first
    contents = {entry.version: history.as_kept(entry, ours.kept).contents for entry in history.entries}
    pruned = {file.path for version, each in contents.items() if version < oldest for file in each.files}
    pruned -= history.data_files(theirs.kept, theirs.state).keys()
    for version, each in contents.items():
        if version > theirs.state.version and len(each.files) > 1 and pruned & {file.path for file in each.files}:
            raise Refused(
                f"{ours.state.name}@v{version} rests on files that were pruned from the remote, "
                "and to send them would bring back rows that were forgotten.",
                "pruned",
                hint=f"Run `sverify-cli gc {ours.state.name} --keep {sum(v >= oldest for v in contents)}` first.",
            )
