"""The bytes at a location, made ready to be read more than once."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING, cast

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.location import Location

if TYPE_CHECKING:
    import pyarrow as pa

BLOCK_SIZE = 4 << 20
_MOST_EXPANSION = 2000  # Twice what gzip can reach.
SUFFIX = r"\.(?:gz|zst|bz2|xz)"
# Anything may expand to this much, and beyond it only to some multiple of its own size.
FREE_EXPANSION = 1 << 30
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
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

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        return (self.read(offset, min(BLOCK_SIZE, end - offset)) for offset in range(start, end, BLOCK_SIZE))

    def become(self, content: Iterable[bytes]) -> None:
        replacement = spooled(content)
        self.file.close()
        self.file = replacement
        self._stamp = self._stamp_now()

    def decompress(self, most_expansion: int = _MOST_EXPANSION) -> None:
        if codec := codec_of(self.read(0, 16)):
            self.become(self._decompressed(codec, most_expansion))

    def _decompressed(self, codec: str, most_expansion: int) -> Iterator[bytes]:
        length = 0
        with decompressing(self.as_arrow_file(), codec, self.label) as stream:
            for chunk in chunks(stream):
                require_modest(self.label, self.size, length := length + len(chunk), most_expansion)
                yield chunk


def seekable(location: Location) -> IO[bytes]:
    """Anything but a plain file is copied to a temporary one, since types may need a second pass."""
    with location.reading() as stream:
        if location.path is None or not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            return spooled(chunks(stream))
        return os.fdopen(os.dup(stream.fileno()), "rb")


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, BLOCK_SIZE), b"")


def spooled(content: Iterable[bytes]) -> IO[bytes]:
    from tempfile import TemporaryFile

    with ExitStack() as closing:
        file = closing.enter_context(TemporaryFile())
        file.writelines(content)
        file.seek(0)
        closing.pop_all()
        return file


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, signature in _SIGNATURES.items() if re.match(signature, head)), None)


@contextmanager
def decompressing(packed: pa.NativeFile, codec: str, label: str) -> Iterator[IO[bytes]]:
    import lzma

    import pyarrow as pa

    try:
        if codec == "xz":
            with lzma.open(packed) as stream:
                yield cast(IO[bytes], stream)
        else:
            yield pa.CompressedInputStream(packed, "bz2" if codec == "bzip2" else codec)
    except (OSError, EOFError, pa.ArrowException, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # The machine failed, as when TMPDIR is full.
            raise
        raise damaged(label, f"{codec}: {error}") from None


def damaged(label: str, reason: object) -> UnreadableInput:
    return UnreadableInput(f"{label} is cut off or damaged ({reason}).", hint="Fetch it again.")


def require_modest(label: str, packed: int, expanded: int, ratio: int) -> None:
    if expanded > max(FREE_EXPANSION, packed * ratio):
        raise UnreadableInput(
            f"{label} expands to more than the limit, which is {FREE_EXPANSION >> 30} GiB or {ratio:,} times its size.",
            hint="If you trust it, unpack it yourself.",
        )


def unpacked_name(name: str) -> str:
    """What a file is called once it has been decompressed."""
    return re.sub(f"{SUFFIX}$", "", name)
