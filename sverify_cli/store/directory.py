"""The layout of `.sverify/`: which tables there are, and where each keeps its lock, cache and scratch files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

from sverify_cli.errors import NotFound, Refused, UsageError, suggestion
from sverify_cli.events import committed, notice
from sverify_cli.locations.locate import local_directory
from sverify_cli.store import fs
from sverify_cli.store.disk_log import DiskLog
from sverify_cli.store.locks import in_use, locked, unused
from sverify_cli.store.names import NAME, require_name
from sverify_cli.words import FilePath

STATE = ".sverify"
_GIT_FILES = {
    ".gitignore": b"# Keep every table, whatever the outer rules say.\n!*\n/locks/\n/cache/\n/tmp/\n",
    ".gitattributes": b"# Converted line ends would break the checksums.\n* -text\n",
}


class ProjectDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.state = self.root / STATE
        self.tables = self.state / "tables"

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

    def names(self) -> list[str]:
        return [name for name in fs.names(self.tables) if NAME.fullmatch(name)]

    def log(self, name: str) -> DiskLog:
        """The log of a table that exists."""
        names = self.names()
        if require_name(name) in names:
            return DiskLog(name, self.tables / name)
        self.require_project(f"no table {name!r}: ")
        hint = suggestion(name, names) or " `sverify-cli source list` shows the tables."
        raise NotFound(f"no table {name!r} in {self.root}.{hint}", "no-table")

    def require_project(self, context: str = "") -> None:
        if not fs.exists(self.state):
            raise NotFound(
                f"{context}{self.root} is not a project. Name one with --project or SVERIFY_PROJECT, "
                "or start one with `sverify-cli source init`.",
                "no-project",
            )

    def require_free(self, name: str) -> None:
        for taken in self.names():
            if taken.lower() == name.lower():
                clash = "" if taken == name else f", and {name} differs from it only in case"
                raise Refused(
                    f"the table {taken} already exists{clash}. Choose another name, "
                    f"or give it new rows with `sverify-cli replace {taken} FILE`.",
                    "name-taken",
                )

    def cache(self, name: str) -> Path:
        return self.state / "cache" / name.lower()

    def scratch_names(self) -> list[str]:
        """The names, in lower case, that have files of a running or interrupted write."""
        return [name for name in fs.names(self.state / "tmp") if NAME.fullmatch(name)]

    def scratch(self, name: str) -> Path:
        return self.state / "tmp" / name.lower()

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Hold a table's lock. Yields an empty scratch directory on the table's file system."""
        with self._started(), locked(self.state / "locks" / name.lower(), name):
            scratch = self.scratch(name)
            fs.remove(scratch)
            fs.make_directory(scratch, durable=False)
            try:
                for file, content in _GIT_FILES.items():
                    if not fs.exists(self.state / file):
                        fs.replace_durably(self.state / file, content, scratch)
                yield scratch
            finally:
                with suppress(OSError):  # The next writer, or gc, clears what is left.
                    fs.remove(scratch)

    @contextmanager
    def _started(self) -> Iterator[None]:
        """Start the project if there is none, and take it away again if its first write comes to nothing."""
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"the project {self.root} is a file. Name a directory.")
        made = [place for place in (self.state, self.root, *self.root.parents) if not fs.exists(place)]
        try:
            # Once there are tables the project stays, so it needs no holding.
            with nullcontext() if fs.exists(self.tables) else in_use(self.state):
                fs.make_directory(self.state / "locks", durable=False)
                yield
        finally:
            if made and fs.exists(self.tables):
                notice(f"started a project in {self.state}")
            elif made:
                self._unstart(made[1:])

    def _unstart(self, parents: list[Path]) -> None:
        with suppress(OSError), unused(self.state):
            if not fs.exists(self.tables):
                # Renamed first, so that a writer who comes now starts afresh and not in what is being removed.
                fs.rename(self.state, abandoned := self.root / f"{STATE}-{os.urandom(4).hex()}.tmp")
                fs.remove(abandoned)
                for parent in parents:
                    fs.remove_if_empty(parent)

    def drop(self, name: str) -> None:
        self.log(name)
        with self.writing(name) as scratch:
            fs.rename(self.log(name).directory, scratch / "dropped")
            committed(f"the drop of {name}")
            fs.sync(self.tables)
            with suppress(OSError):
                fs.remove(self.cache(name))
