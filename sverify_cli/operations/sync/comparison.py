"""How each table stands between a project and a remote, and the frame that push and pull both run in."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal

from sverify_cli.errors import NotFound, Refused, SverifyError
from sverify_cli.operations.sync.record import Record
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.locks import locked
from sverify_cli.store.log import parse_entry
from sverify_cli.store.remote.remote import Remote, RemoteTable
from sverify_cli.store.remote.tables import LocalTable, State, local_tables
from sverify_cli.words import FilePath

Standing = Literal["same", "ahead", "behind", "diverged", "dropped here", "dropped there"]
_ATTEMPTS = 20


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


class Comparison:
    """A project and a remote, each at one moment. Tables go by their names in lower case."""

    def __init__(self, project: ProjectDirectory, remote: Remote) -> None:
        self.project, self.remote, self.record = project, remote, Record(project)
        self.index = remote.index(remote.newest())
        self.ours = local_tables(project)
        self.theirs = {key: RemoteTable(remote, each, self.index.prunes) for key, each in self.index.tables.items()}
        self.keys = sorted(self.ours.keys() | self.theirs.keys())
        self.common = {key: state for key, state in self.record.common(self.index).items() if key in self.keys}
        self.is_done = False
        """Whether the change is visible, so that a later failure is no reason to try again."""

    def name(self, key: str) -> str:
        return (self.ours.get(key) or self.theirs[key]).state.name

    def standing(self, key: str) -> Standing:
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
        sequence = ours.sequence + 1
        return parse_entry(*theirs.entries(sequence)[0], sequence, {}).previous == ours.entry

    def refuse(self, keys: list[str]) -> None:
        if keys:
            options = " ".join(f"--theirs {self.name(key)}" for key in keys)
            raise Refused(
                f"the project and {self.remote.location} have gone different ways, so nothing was changed:"
                + "".join(f"\n  {self._both_ways(key)}" for key in keys),
                "diverged",
                hint=f"`sverify-cli pull {options}` takes the remote's side, and keeps yours under another name.",
            )

    def _both_ways(self, key: str) -> str:
        common = self.common.get(key)

        def told(state: State | None) -> str:
            if state is None:
                return "dropped"
            if common and not _is_one_table(state, common):
                return f"made anew and at v{state.version}"
            is_edited = common and common.entry == state.entry and common != state
            return f"at v{state.version} with new settings or SQL" if is_edited else f"at v{state.version}"

        here, there = (told(side[key].state if key in side else None) for side in (self.ours, self.theirs))
        since = f"Both had v{common.version}." if common else "No version is known to be in common."
        return f"{self.name(key)} is {here} here, and {there} there. {since}"

    def is_outdated(self) -> bool:
        def marks(tables: dict[str, LocalTable]) -> object:
            return {key: (table.state, table.kept) for key, table in tables.items()}

        return self.remote.newest() != self.index.number or marks(local_tables(self.project)) != marks(self.ours)


def _is_one_table(one: State | None, other: State | None) -> bool:
    return bool(one and other and (one.name, one.table_id) == (other.name, other.table_id))


def _adds_nothing(one: State, other: State, common: State | None) -> bool:
    """Whether `other` has all that `one` has, given that their logs agree. `SQL` is about the newest entry alone."""
    common = common or other
    has_settings = one.settings in (None, other.settings) or (other.settings and one.settings == common.settings)
    has_sql = one.entry != other.entry or one.sql in (None, other.sql) or (other.sql and one.sql == common.sql)
    return bool(one.sequence <= other.sequence and has_settings and has_sql)


def no_remote(remote: Remote) -> NotFound:
    return NotFound(
        f"nothing has been pushed to {remote.location}.",
        "no-remote",
        hint="Check its name. `sverify-cli push REMOTE` starts a remote.",
    )


def synchronise(
    project: ProjectDirectory, given: FilePath | None, attempt: Callable[[Comparison], SyncResult], *, dry_run: bool
) -> SyncResult:
    """Neither side is held still, so an attempt that fails after one of them has moved is made again."""
    remote = Remote(Record(project).locate(given))
    with remote.blamed(), ExitStack() as held:
        if not dry_run:
            held.enter_context(project.started())
            fs.make_directory(project.state / "locks", durable=False)
            held.enter_context(locked(project.state / "locks" / ".remote", "this project's remotes"))
            project.layers.finish_commit()
        for _ in range(_ATTEMPTS):
            sides = Comparison(project, remote)
            if given is None:
                sides.record.require_last(remote.location, sides.index)
            try:
                return attempt(sides)
            except (SverifyError, OSError) as error:
                is_final = isinstance(error, SverifyError) and error.code not in ("damaged", "no-table", "conflict")
                if is_final or sides.is_done or not sides.is_outdated():
                    raise
    raise Refused(f"others were quicker {_ATTEMPTS} times, so nothing was changed.", "conflict", hint="Run it again.")
