"""Directories that each have the layout of `.sverify/`, read as one: a file is the topmost one of its name.

A transaction's stage lies over the project for those inside it. Renaming the stage to `committing` lays it over the
project for everyone, and so is the commit. Its files then move down one by one. Readers look from the top down, so
they miss none that is moving, and what they see is the same however far that has come.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from sverify_cli.store import fs
from sverify_cli.store.fs import locked
from sverify_cli.store.names import NAME

TRANSACTION = "locks/.transaction"
"""A stage's id and options. In the project, those of the last one to be committed."""
REMOTES = "REMOTES"
"""What push and pull remember. A pull commits it with its tables."""

_Result = TypeVar("_Result")


class Layers:
    def __init__(self, state: Path, stage: Path | None = None) -> None:
        self.state, self.committing = state, state / "committing"
        self.top = stage or state
        """Where writes go."""

    def _top_down(self) -> list[Path]:
        shared = [self.committing, self.state] if fs.exists(self.committing) else [self.state]
        return shared if self.top is self.state else [self.top, *shared]

    def names(self) -> list[str]:
        found: set[str] = set()
        dropped: set[str] = set()
        for layer in self._top_down():
            found |= set(fs.names(layer / "tables")) - dropped
            dropped.update(() if layer is self.state else fs.names(layer / "dropped"))
        return sorted(filter(NAME.fullmatch, found))

    def directories(self, name: str) -> Iterator[Path]:
        """Where a table's files may be. A drop hides the layers below it."""
        for layer in self._top_down():
            yield layer / "tables" / name
            if layer is not self.state and fs.exists(layer / "dropped" / name):
                return

    def cache(self, name: str) -> Path:
        return self.top / "cache" / name.lower()

    def reading(self, name: str) -> AbstractContextManager[None]:
        """Around each look at how a table stands, of which a transaction takes note."""
        return nullcontext()

    def at_one_moment(self, read: Callable[[], _Result]) -> _Result:
        """Read again until no transaction has committed meanwhile. Writes to single tables cause no retry."""
        while True:
            before = self._last_transaction()
            try:
                result = read()
            except Exception:
                if self._last_transaction() == before:
                    raise
            else:
                if self._last_transaction() == before:
                    return result

    def _last_transaction(self) -> bytes | None:
        return fs.read(self.committing / TRANSACTION) or fs.read(self.state / TRANSACTION)

    def commit_lock(self) -> AbstractContextManager[None]:
        """It is held only to rename and remove files, and its holder never waits for a table's lock."""
        fs.make_directory(self.state / "locks", durable=False)
        return locked(self.state / "locks" / ".commit", "the project", is_brief=True)

    def finish_commit(self) -> None:
        """Whoever is about to write calls this, since the transaction's own process may have died."""
        if fs.exists(self.committing):
            with self.commit_lock():
                self.roll_forward()

    def roll_forward(self) -> None:
        """For the holder of the commit lock. What is still in `committing` is what is still to do."""
        source, tables = self.committing, self.state / "tables"
        if not fs.exists(source):
            return
        fs.sync(self.state)  # Whoever committed may have been stopped before that was durable.
        for name in fs.names(source / "dropped"):
            self._drop(name)
        if fs.names(source / "tables"):
            fs.make_directory(tables)
            _move_down(source / "tables", tables)
        for name in fs.names(source / "cache"):
            with suppress(OSError):
                fs.make_directory(self.state / "cache", durable=False)
                fs.remove(self.state / "cache" / name)
                fs.rename(source / "cache" / name, self.state / "cache" / name)
        for name in (REMOTES, TRANSACTION):
            if fs.exists(source / name):
                fs.rename(source / name, self.state / name)
        fs.remove(source)
        fs.sync(self.state)

    def _drop(self, name: str) -> None:
        """The marker goes before a new table takes the name, or a second attempt would drop that one."""
        marker, table = self.committing / "dropped" / name, self.state / "tables" / name
        if fs.exists(table):
            fs.rename(table, marker / "table")
        fs.sync(table.parent)
        fs.remove(self.state / "cache" / name.lower())
        fs.remove(marker)
        fs.sync(marker.parent)


def _move_down(source: Path, target: Path) -> None:
    """In the order of any commit: data, entries, settings, and then the `HEAD` that tells of them."""
    if not (fs.is_real_directory(source) and fs.exists(target)):
        fs.rename(source, target)
        return
    fs.restrict(target, fs.permissions(source))
    for name in sorted(fs.names(source), key=lambda name: (name.isupper(), name == "HEAD")):
        if name == "HEAD":
            fs.sync(target)
        _move_down(source / name, target / name)
    fs.sync(target)
