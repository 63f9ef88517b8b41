"""The few things that a remote needs of a directory or a bucket."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from sverify_cli.errors import Damaged
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import TreeLocation
from sverify_cli.locations.s3.objects import StoredObject
from sverify_cli.store import fs
from sverify_cli.store.remote.tables import several_at_a_time, write_all


class DamagedRemote(Damaged):
    cure = "Push a project that is whole to a new remote."


class Directory:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def _path(self, name: str) -> Path:
        """Whoever can write to the remote must not be able to lead us elsewhere, or to leave us waiting on a pipe."""
        path = self._root / name
        if Path(os.path.realpath(path)) != path or path.is_fifo():
            raise DamagedRemote(path, "is or lies behind a link or a pipe")
        return path

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return LocalFile(str(path := self._path(name)), path).reading()

    def names(self, directory: str) -> Iterable[str]:
        return fs.names(self._path(directory))

    def walk(self, directory: str) -> list[str]:
        paths = [f"{directory}/{name}" for name in self.names(directory)]
        is_directory = fs.is_real_directory
        return [file for path in paths for file in (self.walk(path) if is_directory(self._root / path) else [path])]

    def restrict(self, directory: str, access: int) -> None:
        fs.make_directory(path := self._path(directory))
        if access != 0o777:
            fs.restrict(path, access & fs.access_to(path))

    def write(self, files: Mapping[str, Iterable[bytes]], *, exclusive: bool = False) -> None:
        suffix = f".{os.urandom(4).hex()}.tmp"
        drafts = {self._path(name + suffix): chunks for name, chunks in files.items()}
        try:
            for directory in (directories := {draft.parent for draft in drafts}):
                fs.make_directory(directory)
            write_all(drafts)
            for draft, name in zip(drafts, files, strict=True):
                (fs.link_new if exclusive else fs.rename)(draft, self._root / name)
        finally:
            for draft in drafts:
                fs.remove(draft)
        for directory in directories:
            fs.sync(directory)

    def remove(self, name: str) -> None:
        fs.remove(self._path(name))


class Prefix:
    def __init__(self, root: StoredObject) -> None:
        self._root = root

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return (self._root / name).reading()

    def names(self, directory: str) -> Iterator[str]:
        return (self._root / directory).first_names()

    def walk(self, directory: str) -> list[str]:
        return [f"{directory}/{name}" for name, _ in (self._root / f"{directory}/").files_inside() or ()]

    def restrict(self, directory: str, access: int) -> None:
        """Who may read is up to the bucket's policy."""

    def write(self, files: Mapping[str, Iterable[bytes]], *, exclusive: bool = False) -> None:
        def send(name: str) -> None:
            with TemporaryFile() as file:  # Nothing is sent before its last chunk has passed the check.
                file.writelines(files[name])
                file.seek(0)
                (StoredObject.create if exclusive else StoredObject.upload)(self._root / name, file)

        several_at_a_time(send, files)

    def remove(self, name: str) -> None:
        (self._root / name).remove()


def backend_of(location: TreeLocation) -> Directory | Prefix:
    return Prefix(location) if isinstance(location, StoredObject) else Directory(Path(location.path or ""))
