"""The layout of `.sverify/`: which tables there are, and where each keeps its lock, cache and scratch files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self, TypeVar

from sverify_cli.errors import NotFound, Refused, UsageError, suggestion
from sverify_cli.events import committed, notice
from sverify_cli.locations.locate import local_directory
from sverify_cli.store import fs
from sverify_cli.store.layers import Layers
from sverify_cli.store.log import DiskLog
from sverify_cli.store.names import require_name
from sverify_cli.store.stage import Stage
from sverify_cli.words import FilePath

STATE = ".sverify"
_GIT_FILES = {
    ".gitignore": b"# Keep every table, whatever the outer rules say.\n!*\n/locks/\n/cache/\n/tmp/\n",
    ".gitattributes": b"# Converted line ends would break the checksums.\n* -text\n",
}
_Result = TypeVar("_Result")


class ProjectDirectory:
    """As this process sees it: through a stage, inside a transaction."""

    def __init__(self, root: Path, layers: Layers | None = None) -> None:
        self.root = root.absolute()
        self.state = self.root / STATE
        self._inherited = Stage.inherited()
        if layers is None and self._inherited and self._inherited.state == self.state.resolve():
            layers = self._inherited
        self.layers = layers or Layers(self.state)
        self.stage = layers if isinstance(layers, Stage) else None

    @classmethod
    def at(cls, directory: FilePath) -> Self:
        return cls(local_directory(directory, "a project"))

    @classmethod
    def discover(cls) -> Self:
        """The one in `SVERIFY_PROJECT`, else the nearest upward, else the one that a write would create here."""
        if configured := os.environ.get("SVERIFY_PROJECT"):
            return cls.at(configured)
        here = Path.cwd()
        return cls(next((place for place in (here, *here.parents) if fs.exists(place / STATE)), here))

    def outside(self) -> Self:
        """As it is for those who are in no transaction."""
        return type(self)(self.root, Layers(self.state))

    def scanning(self) -> Self:
        """For a look at every table. In a transaction that is no read of them, or any write would be a conflict."""
        return type(self)(self.root, Stage(self.stage.top, pins=False)) if self.stage else self

    def require_no_transaction(self, command: str) -> None:
        """For a command whose work no abort could take back."""
        if self.stage or self._inherited:
            raise UsageError(
                f"`{command}` cannot run inside a transaction.", "in-transaction", hint="Run it afterwards."
            )

    def at_one_moment(self, read: Callable[[], _Result]) -> _Result:
        """For a reader of several tables, to see all of a transaction or none. `read` may be called again."""
        return self.layers.at_one_moment(read)

    def names(self) -> list[str]:
        return self.layers.names()

    def unchecked_log(self, name: str) -> DiskLog:
        """The log of a table that need not exist."""
        return DiskLog(name, self.layers)

    def log(self, name: str) -> DiskLog:
        """The log of a table that exists."""
        if require_name(name) in self.names():
            return self.unchecked_log(name)
        with self.layers.reading(name):
            names = self.names()
        self.require_project(f"no table {name!r}: ")
        hint = suggestion(name, names).lstrip() or "`sverify-cli source list` shows the tables."
        raise NotFound(f"no table {name!r} in {self.root}.", "no-table", hint=hint)

    def require_project(self, context: str = "") -> None:
        if not fs.exists(self.state):
            raise NotFound(
                f"{context}{self.root} is not a project.",
                "no-project",
                hint="Name one with --project or SVERIFY_PROJECT, or start one with `sverify-cli source init`.",
            )

    def require_free(self, name: str) -> None:
        for taken in self.names():
            if taken.lower() == name.lower():
                clash = "" if taken == name else f", and {name} differs from it only in case"
                raise Refused(
                    f"the table {taken} already exists{clash}.",
                    "name-taken",
                    hint=f"Choose another name, or give it new rows with `sverify-cli replace {taken} FILE`.",
                )

    def scratch(self, name: str) -> Path:
        return self.layers.top / "tmp" / name.lower()

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Hold a table's lock. Yields an empty scratch directory on the table's file system."""
        if self._inherited and not self.stage:
            raise UsageError(
                f"{self.root} cannot be written inside a transaction of {self._inherited.state.parent}.",
                "in-transaction",
                hint="Write it afterwards, or start the transaction with that --project.",
            )
        entered = self.stage.entered() if self.stage else self._started()
        with entered, fs.locked(self.layers.top / "locks" / name.lower(), name):
            with self.layers.reading(name):
                self.layers.finish_commit()
            scratch = self.scratch(name)
            fs.remove(scratch)
            fs.make_directory(scratch, durable=False)
            try:
                self._write_git_files(scratch)
                yield scratch
            finally:
                with suppress(OSError):  # The next writer, or gc, clears what is left.
                    fs.remove(scratch)

    @contextmanager
    def transaction(self, *, message: str | None = None, dry_run: bool = False) -> Iterator[tuple[Self, Stage]]:
        """Yields the project as it is inside a new one, and the stage, which is undone unless it is committed."""
        with self._started(), Stage.begun(self.state, message=message, dry_run=dry_run) as stage:
            self._write_git_files(stage.top)
            yield type(self)(self.root, stage), stage

    def _write_git_files(self, scratch: Path) -> None:
        for file, content in _GIT_FILES.items():
            if not fs.exists(self.state / file):
                fs.put_durably(self.state / file, content, scratch)

    def _has_tables(self) -> bool:
        return fs.exists(self.layers.committing) or fs.exists(self.state / "tables")

    @contextmanager
    def _started(self) -> Iterator[None]:
        """Start the project if there is none, and take it away again if its first write comes to nothing."""
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"the project {self.root} is a file.", hint="Name a directory.")
        made = [place for place in (self.state, self.root, *self.root.parents) if not fs.exists(place)]
        try:
            # Once there are tables the project stays, so it needs no holding.
            with nullcontext() if self._has_tables() else fs.in_use(self.state, fs.SHARED, durable=True):
                fs.make_directory(self.state / "locks", durable=False)
                yield
        finally:
            if made and self._has_tables():
                notice(f"started a project in {self.state}")
            elif made:
                self._unstart(made[1:])

    def _unstart(self, parents: list[Path]) -> None:
        with suppress(OSError), fs.tried(self.state, fs.EXCLUSIVE) as is_unused:
            if is_unused and not self._has_tables():
                # Renamed first, so that a writer who comes now starts afresh and not in what is being removed.
                fs.rename(self.state, abandoned := self.root / f"{STATE}-{os.urandom(4).hex()}.tmp")
                fs.remove(abandoned)
                for parent in parents:
                    fs.remove_if_empty(parent)

    def drop(self, name: str) -> None:
        self.log(name)
        with self.writing(name) as scratch:
            (log := self.log(name)).prepare()
            # In a stage, what was staged of the table becomes the marker that hides the project's.
            marker = self.layers.top / "dropped" / name
            fs.rename(log.directory, marker if self.stage and not fs.exists(marker) else scratch / "dropped")
            self.tell_committed(f"the drop of {name}")
            fs.sync(log.directory.parent)
            with suppress(OSError):
                fs.remove(self.layers.cache(name))

    def tell_committed(self, what: str) -> None:
        committed(f"{what} (to the transaction)" if self.stage else what)
