"""The bytes at a location, made ready to be read more than once and in any order."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Self

import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.location import Location

BLOCK_SIZE = 4 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


class SeekableFile:
    """Anything but a plain file is copied to a temporary one, since types may need a second pass."""

    def __init__(self, label: str, file: IO[bytes]) -> None:
        self.label = label
        self.file = file

    @classmethod
    def open(cls, location: Location) -> Self:
        with location.reading() as stream:
            if location.path is None or not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                return cls(location.label, _spooled(_chunks(stream)))
            return cls(location.label, os.fdopen(os.dup(stream.fileno()), "rb"))

    @classmethod
    def of_bytes(cls, label: str, content: bytes) -> Self:
        return cls(label, _spooled([content]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self.file.fileno(), count, offset)

    def as_arrow_file(self) -> pa.NativeFile:
        os.lseek(self.file.fileno(), 0, os.SEEK_SET)
        return pa.OSFile(os.dup(self.file.fileno()))

    def blocks(self, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        return (self.read(offset, min(BLOCK_SIZE, end - offset)) for offset in range(0, end, BLOCK_SIZE))

    def become(self, chunks: Iterable[bytes]) -> None:
        replacement = _spooled(chunks)
        self.file.close()
        self.file = replacement

    def decompress(self) -> None:
        head = self.read(0, 4)
        if codec := next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None):
            self.become(self._decompressed(codec))

    def _decompressed(self, codec: str) -> Iterator[bytes]:
        try:
            yield from _chunks(pa.CompressedInputStream(self.as_arrow_file(), codec))
        except (OSError, pa.ArrowException) as error:
            raise UnreadableInput(f"{self.label} is cut off or damaged ({codec}: {error}). Fetch it again.") from None


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK_SIZE), b"")


def _spooled(chunks: Iterable[bytes]) -> IO[bytes]:
    from tempfile import TemporaryFile

    with ExitStack() as closing:
        file = closing.enter_context(TemporaryFile())
        file.writelines(chunks)
        file.seek(0)
        closing.pop_all()
        return file
