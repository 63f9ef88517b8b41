"""The few things that a remote needs of a directory or a bucket."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from sverify_cli.errors import Damaged
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import TreeLocation
from sverify_cli.locations.s3.objects import StoredObject
from sverify_cli.store import fs


class DamagedRemote(Damaged):
    cure = "Push a project that is whole to a new remote, or try an earlier push with `pull --at N`."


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
        """The files two levels down."""
        return [f"{directory}/{one}/{two}" for one in self.names(directory) for two in self.names(f"{directory}/{one}")]

    def restrict(self, directory: str, access: int) -> None:
        fs.make_directory(path := self._path(directory))
        if access != 0o777:
            fs.restrict(path, access & fs.access_to(path))

    def write(self, name: str, chunks: Iterable[bytes], *, exclusive: bool = False) -> None:
        fs.make_directory((path := self._path(name)).parent)
        draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}.tmp")
        try:
            fs.write_large(draft, chunks)
            (fs.link_new if exclusive else fs.rename)(draft, path)
        finally:
            fs.remove(draft)
        fs.sync(path.parent)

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

    def write(self, name: str, chunks: Iterable[bytes], *, exclusive: bool = False) -> None:
        with TemporaryFile() as file:  # Nothing is sent before its last chunk has passed the check.
            file.writelines(chunks)
            file.seek(0)
            (StoredObject.create if exclusive else StoredObject.upload)(self._root / name, file)

    def remove(self, name: str) -> None:
        (self._root / name).remove()


def backend_of(location: TreeLocation) -> Directory | Prefix:
    return Prefix(location) if isinstance(location, StoredObject) else Directory(Path(location.path or ""))
