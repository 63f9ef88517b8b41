"""The bytes at a location, made ready to be read more than once."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING

from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.locations.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_SIZE = 4 << 20
_MOST_EXPANSION = 2000  # Twice what gzip can reach.
# Anything may expand to this much, and beyond it only to some multiple of its own size.
FREE_EXPANSION = 1 << 30
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\0",
}


class SeekableFile:
    """A regular file. It closes when the last block that could name one of its lines is gone."""

    def __init__(self, label: str, file: IO[bytes]) -> None:
        self.label = label
        self.file = file
        self._stamp = self._stamp_now()

    def __del__(self) -> None:
        self.file.close()

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    @property
    def is_untouched(self) -> bool:
        """Whether nobody has written to it since it was opened, so that every pass has read the same bytes."""
        return self._stamp_now() == self._stamp

    def _stamp_now(self) -> tuple[int, int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def read(self, offset: int, count: int) -> bytes:
        return os.pread(self.file.fileno(), count, offset)

    def as_arrow_file(self) -> pa.NativeFile:
        import pyarrow as pa

        os.lseek(self.file.fileno(), 0, os.SEEK_SET)
        return pa.OSFile(os.dup(self.file.fileno()))

    def blocks(self, start: int = 0, size: int = BLOCK_SIZE) -> Iterator[bytes]:
        return (self.read(offset, size) for offset in range(start, self.size, size))

    def become(self, content: Iterable[bytes]) -> None:
        replacement = spooled(content)
        self.file.close()
        self.file = replacement
        self._stamp = self._stamp_now()

    @property
    def _codec(self) -> str | None:
        head = self.read(0, 16)
        return next((codec for codec, signature in _SIGNATURES.items() if re.match(signature, head)), None)

    def decompress(self, most_expansion: int = _MOST_EXPANSION) -> None:
        if self._codec:
            self.become(self.decompressed(BLOCK_SIZE, most_expansion))

    def decompressed(self, size: int, most_expansion: int = _MOST_EXPANSION) -> Iterator[bytes]:
        """Its content in blocks of this size, whether it is compressed or not."""
        if (codec := self._codec) is None:
            yield from self.blocks(0, size)
            return
        import lzma

        import pyarrow as pa

        packed, length = self.as_arrow_file(), 0
        opened = lzma.LZMAFile if codec == "xz" else partial(pa.CompressedInputStream, compression=codec)
        with unless_broken(self.label, codec), opened(packed) as stream:
            while block := stream.read(size):
                require_modest(self.label, self.size, length := length + len(block), most_expansion)
                yield block


def seekable(location: Location) -> IO[bytes]:
    """Anything but a plain file is copied to a temporary one, since types may need a second pass."""
    with location.reading() as stream:
        if location.path is None or not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return spooled(iter(partial(stream.read, BLOCK_SIZE), b""))
        return duplicate(stream)


def duplicate(file: IO[bytes]) -> IO[bytes]:
    """It stays open when the first is closed."""
    return os.fdopen(os.dup(file.fileno()), "rb")


def spooled(content: Iterable[bytes]) -> IO[bytes]:
    from tempfile import TemporaryFile

    with ExitStack() as closing:
        file = closing.enter_context(TemporaryFile())
        file.writelines(content)
        file.seek(0)
        closing.pop_all()
        return file


@contextmanager
def unless_broken(label: str, kind: str) -> Iterator[None]:
    """Blames the file for whatever a library raises as it reads it. A panic in Rust is not even an Exception."""
    try:
        yield
    except BaseException as error:
        is_failure = isinstance(error, Exception) or type(error).__name__ == "PanicException"
        # As when TMPDIR is full. A seek to a damaged offset is EINVAL.
        is_machines = isinstance(error, MemoryError) or getattr(error, "errno", None) not in (None, errno.EINVAL)
        if not is_failure or is_machines or isinstance(error, SverifyError):
            raise
        reason = " ".join(str(error).split())[:200]
        problem = f"{label} is cut off, damaged or not {kind} ({reason})."
        raise UnreadableInput(problem, hint="Fetch it again.") from None


def require_modest(label: str, packed: int, expanded: int, ratio: int) -> None:
    if expanded > max(FREE_EXPANSION, packed * ratio):
        raise UnreadableInput(
            f"{label} expands to more than the limit, which is {FREE_EXPANSION >> 30} GiB or {ratio:,} times its size.",
            hint="If you trust it, unpack it yourself.",
        )


def unpacked_name(name: str) -> str:
    """What a file is called once it has been decompressed."""
    return re.sub(r"(?i)\.(?:gz|zst|bz2|xz)$", "", name)
