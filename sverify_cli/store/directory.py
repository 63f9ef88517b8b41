"""The layout of `.sverify/`: which tables there are, and where each keeps its lock, cache and scratch files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from sverify_cli.errors import NotFound, Refused, UsageError, suggestion
from sverify_cli.events import notice
from sverify_cli.store import fs
from sverify_cli.store.disk_log import DiskLog
from sverify_cli.store.locks import locked
from sverify_cli.store.names import NAME, require_name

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
    def discover(cls) -> Self:
        """The one in `SVERIFY_PROJECT`, else the nearest upward, else the one that a write would create here."""
        if configured := os.environ.get("SVERIFY_PROJECT"):
            return cls(Path(configured))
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
        if self.root.exists() and not self.root.is_dir():
            raise UsageError(f"the project {self.root} is a file. Name a directory.")
        if not fs.exists(self.state):
            fs.make_directory(self.state)
            notice(f"started a project in {self.state}")
        fs.make_directory(self.state / "locks", durable=False)
        with locked(self.state / "locks" / name.lower(), name):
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

    def drop(self, name: str) -> None:
        self.log(name)
        with self.writing(name) as scratch:
            fs.rename(self.log(name).directory, scratch / "dropped")
            fs.sync(self.tables)
            with suppress(OSError):
                fs.remove(self.cache(name))
