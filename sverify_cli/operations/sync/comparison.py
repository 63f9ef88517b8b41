"""How each table stands between a project and a remote, and the frame that push and pull both run in."""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from sverify_cli.errors import Damaged, NotFound, Refused, SverifyError, UsageError
from sverify_cli.locations.locate import locate_directory
from sverify_cli.operations.settings import Settings
from sverify_cli.rules.model import References
from sverify_cli.store import fs
from sverify_cli.store.directory import STATE, ProjectDirectory
from sverify_cli.store.entry import known_fields
from sverify_cli.store.layers import REMOTES
from sverify_cli.store.log import Kept, checksummed_json, entry_file, if_intact, parse_checksummed
from sverify_cli.store.remote import Index, Remote, RemoteTable, entry_key
from sverify_cli.store.replica import File, History, LocalTable, Purpose, State, local_tables
from sverify_cli.words import FilePath

Standing = Literal["same", "ahead", "behind", "diverged", "dropped here", "dropped there"]
_ATTEMPTS = 20
_LOCK = ".remotes"


@dataclass(frozen=True)
class TableSync:
    """What a push or a pull did about one table. The versions are those of the side that it writes to."""

    name: str
    action: Literal["created", "updated", "removed", "kept", "skipped"]
    previous_version: int | None = None
    version: int | None = None
    note: str | None = None
    """Why it was skipped, or what else there is to know."""

    @property
    def summary(self) -> str:
        """All but its name, in words."""
        versions = [f"v{each}" for each in dict.fromkeys([self.previous_version, self.version]) if each is not None]
        outcome = self.action if self.action == "skipped" else f"{self.action}, {'→'.join(versions)}"
        return f"{outcome} ({self.note})" if self.note else outcome


@dataclass
class SyncResult:
    """What a push or a pull did, or would do. Tables that are the same on both sides are left out."""

    remote: str
    dry_run: bool
    push: int
    """The number of the remote's newest push."""
    tables: list[TableSync] = field(default_factory=list)
    files: int = 0
    bytes: int = 0
    removed_files: int = 0


def _record(project: ProjectDirectory) -> dict[str, Any]:
    """`.sverify/REMOTES`: the `last` remote, and how each table stood when it was last the same here and at a remote.

    Only that tells a drop here from a new table there, and on which side the settings have changed.
    """
    try:
        content = fs.read(project.layers.committing / REMOTES) or fs.read(project.state / REMOTES)
        stored = {} if content is None else parse_checksummed(content, project.state / REMOTES)
    except Damaged as error:
        error.hint = "Remove it and name the remote. The next pull then also fetches the tables that were dropped here."
        raise
    return {"last": stored.get("last"), "remotes": stored.get("remotes", {})}


def remote_of(project: ProjectDirectory, given: FilePath | None) -> Remote:
    """The one that is given, or else the one last used."""
    if given is None:
        if not (last := _record(project)["last"]):
            raise UsageError("this project has no remote yet.", "no-remote", hint="Name a directory or an s3:// URL.")
        given = last["location"]
    location = locate_directory(given, "a remote")
    if location.path and STATE in location.path.resolve().parts:
        raise UsageError(f"{location} is inside a project's store.", "not-a-remote", hint="Name a new directory.")
    return Remote(location)


def no_remote(remote: Remote) -> NotFound:
    hint = "Check its name. `sverify-cli push REMOTE` starts a remote."
    return NotFound(f"nothing has been pushed to {remote.location}.", "no-remote", hint=hint)


class Comparison:
    """A project and a remote, each at one moment. Tables go by their names in lower case."""

    def __init__(self, project: ProjectDirectory, remote: Remote, *, dry_run: bool) -> None:
        self.project, self.remote, self.record = project, remote, _record(project)
        self.index = remote.index(remote.newest())
        self.ours = local_tables(project)
        self.theirs = {key: RemoteTable(remote, each, self.index.prunes) for key, each in self.index.tables.items()}
        self.keys = sorted(self.ours.keys() | self.theirs.keys())
        known = self.record["remotes"].get(self.index.id, {})
        self.last_seen: int = known.get("number", 0)
        self.common = self._in_common(known)
        self.result = SyncResult(str(remote.location), dry_run, self.index.number)
        self.is_done = False
        """Whether the change is visible, so that a later failure is no reason to try again."""

    def _in_common(self, known: dict[str, Any]) -> dict[str, State]:
        there = {key: table.state for key, table in self.theirs.items()}
        common, offered = (
            {key: State(**state) for key, state in known.get(part, {}).items() if key in self.keys}
            for part in ("common", "offered")
        )
        if self.index.number < self.last_seen:  # It has lost pushes, which nobody meant as a change.
            return {key: state for key, state in there.items() if _is_one_table(state, common.get(key))}
        return common | {key: state for key, state in offered.items() if there.get(key) == state}

    def remember(self, layer: Path, index: Index, **parts: dict[str, State]) -> None:
        """A push notes what it has `offered` first, since it may be killed just after that has become visible."""
        states = {part: {key: asdict(state) for key, state in each.items()} for part, each in parts.items()}
        record = self.record | {"remotes": self.record["remotes"] | {index.id: {"number": index.number, **states}}}
        if "offered" not in parts:
            location = self.remote.location
            record["last"] = {"id": index.id, "location": str(location.path.resolve() if location.path else location)}
        if record != self.record:
            fs.put_durably(layer / REMOTES, checksummed_json(record), self.project.scratch(_LOCK))

    def name(self, key: str) -> str:
        return (self.ours.get(key) or self.theirs[key]).state.name

    @cached_property
    def standings(self) -> dict[str, Standing]:
        return {key: self._standing(key) for key in self.keys}

    def those(self, *standings: Standing) -> list[str]:
        return [key for key in self.keys if self.standings[key] in standings]

    def _standing(self, key: str) -> Standing:
        ours, theirs = (side[key].state if key in side else None for side in (self.ours, self.theirs))
        common = self.common.get(key)
        if ours is None:
            return "dropped here" if _is_one_table(theirs, common) else "behind"
        if theirs is None:
            return "ahead" if not _is_one_table(ours, common) else "dropped there" if ours == common else "diverged"
        if ours == theirs:
            return "same"
        if not _is_one_table(ours, theirs):
            return "ahead" if theirs == common else "dropped there" if ours == common else "diverged"
        if _adds_nothing(ours, theirs, common) and self._leads_to(ours, self.theirs[key], common):
            return "behind"
        if _adds_nothing(theirs, ours, common) and self.ours[key].log.load(theirs.sequence).checksum == theirs.entry:
            return "ahead"
        return "diverged"

    def _leads_to(self, ours: State, theirs: RemoteTable, common: State | None) -> bool:
        if ours.sequence == theirs.state.sequence or (common and common.entry == ours.entry):
            return ours.sequence < theirs.state.sequence or ours.entry == theirs.state.entry
        return parse_checksummed(*theirs.entries(ours.sequence + 1)[0]).get("previous") == ours.entry

    def references_between(self, ahead: Collection[str], behind: Collection[str]) -> dict[str, list[References]]:
        """By their table, the rules that neither side has checked, since each changed one of the two tables."""
        found = {}
        for key in (*ahead, *behind) if ahead and behind else ():
            table, others = (self.ours[key], behind) if key in ahead else (self.theirs[key], ahead)
            stored = if_intact(table.note("SETTINGS")).get("settings", {})
            rules = Settings(**known_fields(Settings, stored)).references
            found[key] = [rule for rule in rules if rule.table.lower() in others]
        return {key: rules for key, rules in found.items() if rules}

    def refuse(self, keys: list[str]) -> None:
        if keys:
            options = " ".join(f"--theirs {self.name(key)}" for key in keys)
            raise Refused(
                f"the project and {self.remote.location} have both changed these tables or their settings:"
                + "".join(f"\n  {self._both_ways(key)}" for key in keys),
                "diverged",
                hint=f"`sverify-cli pull {options}` takes the remote's side, and keeps yours under another name.",
            )

    def _both_ways(self, key: str) -> str:
        sides, common = (self.ours, self.theirs), self.common.get(key)
        here, there = (f"at v{side[key].state.version}" if key in side else "dropped" for side in sides)
        since = f"Both had v{common.version}." if common else "No version is known to be in common."
        return f"{self.name(key)} is {here} here, and {there} there. {since}"

    def moved_here(self) -> set[str]:
        """The tables of the project that have been written or collected since."""
        then, now = (
            {key: (table.state, table.kept) for key, table in tables.items()}
            for tables in (self.ours, local_tables(self.project))
        )
        return {key for key in then.keys() | now.keys() if then.get(key) != now.get(key)}


def _is_one_table(one: State | None, other: State | None) -> bool:
    return bool(one and other and (one.name, one.table_id) == (other.name, other.table_id))


def _adds_nothing(one: State, other: State, common: State | None) -> bool:
    """Whether `other` has all that `one` has, given that their logs agree. `SQL` is about the newest entry alone."""
    common = common or other
    has_settings = one.settings in (None, other.settings) or (other.settings and one.settings == common.settings)
    has_sql = one.entry != other.entry or one.sql in (None, other.sql) or (other.sql and one.sql == common.sql)
    return bool(one.sequence <= other.sequence and has_settings and has_sql)


def lacking(
    source: LocalTable | RemoteTable, target: LocalTable | RemoteTable | None, history: History, by: Purpose
) -> tuple[dict[str, File], Kept]:
    """The files that bring `target` to the state of `source`, by their path in a table, and what it then keeps."""
    old, kept, held = target.state if target else None, source.kept, {}
    if target:
        kept = history.joined(target.kept, source.kept, target.state.version, by)
        held = history.data_files(target.kept, target.state)
    wanted = [file for path, file in history.data_files(kept).items() if path not in held]
    files = {file.path: File(file.sha256, file.size, source.chunks(file)) for file in wanted}
    for entry in history.entries[old.sequence + 1 if old else 0 :]:
        content, _ = history.stored[entry.sequence]
        files[entry_file(entry.sequence)] = File.of(content, entry_key(entry.sequence, entry.checksum))
    for name in ("SETTINGS", "SQL"):
        if (note := source.note(name)) and not (old and File.of(note).key in (old.settings, old.sql)):
            files[name] = File.of(note)
    if kept != (target.kept if target else Kept()):
        files["KEPT"] = File.of(kept.content())
    return files, kept


def synchronise(
    project: ProjectDirectory, given: FilePath | None, attempt: Callable[[Comparison], None], *, dry_run: bool
) -> SyncResult:
    """Neither side is held still, so an attempt that fails after one of them has moved is made again."""
    remote = remote_of(project, given)
    with nullcontext() if dry_run else project.writing(_LOCK), remote.blamed():
        for _ in range(_ATTEMPTS):
            sides = Comparison(project, remote, dry_run=dry_run)
            if given is None and sides.record["last"]["id"] != sides.index.id:  # As when a disk is not mounted.
                hint = "Check that it is mounted, or name the remote."
                raise NotFound(f"{remote.location} no longer holds the remote last used.", "no-remote", hint=hint)
            try:
                attempt(sides)
                return sides.result
            except (SverifyError, OSError) as error:
                is_final = isinstance(error, SverifyError) and error.code not in ("damaged", "no-table", "conflict")
                if is_final or sides.is_done or (remote.newest() == sides.index.number and not sides.moved_here()):
                    raise
    raise Refused(f"others were quicker {_ATTEMPTS} times, so nothing was changed.", "conflict", hint="Run it again.")
