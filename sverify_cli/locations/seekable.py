"""The bytes at a location, made ready to be read more than once, and a receipt of their size and SHA-256."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from threading import BoundedSemaphore, Thread
from typing import IO, cast

import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.location import Location
from sverify_cli.parallel import THREADS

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

    def decompress(self) -> None:
        if codec := codec_of(self.read(0, 16)):
            self.become(self._decompressed(codec))

    def _decompressed(self, codec: str) -> Iterator[bytes]:
        length = 0
        with decompressing(self.as_arrow_file(), codec, self.label) as stream:
            for chunk in chunks(stream):
                require_modest(self.label, self.size, length := length + len(chunk), _MOST_EXPANSION)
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


_BLOCK_SIZE = 1 << 20


class _Opening:
    """A file as it was when it was opened. A thread hashes it through a descriptor of its own."""

    def __init__(self, location: Location, file: IO[bytes], turns: BoundedSemaphore) -> None:
        self.location, self.status = location, os.fstat(file.fileno())
        is_original = location.path is not None and not location.is_stream
        self.modified = self.status.st_mtime_ns if is_original else location.modified
        self._sha256: str | None = None
        turns.acquire()
        self._thread = Thread(target=self._hash, args=(os.dup(file.fileno()), turns.release), daemon=True)
        self._thread.start()

    def _hash(self, descriptor: int, done: Callable[[], None]) -> None:
        try:
            with suppress(OSError):  # The reader meets the same fault, and reports it.
                digest = hashlib.sha256()
                for offset in range(0, self.status.st_size, _BLOCK_SIZE):
                    digest.update(os.pread(descriptor, _BLOCK_SIZE, offset))
                self._sha256 = digest.hexdigest()
        finally:
            done()
            os.close(descriptor)

    @property
    def sha256(self) -> str | None:
        self._thread.join()
        return self._sha256

    def is_of(self, status: os.stat_result) -> bool:
        """Whether that is this local file, untouched."""
        same_times = (status.st_size, status.st_mtime_ns) == (self.status.st_size, self.modified)
        return same_times and os.path.samestat(status, self.status)

    @property
    def was_written_to(self) -> bool:
        """Another file that has taken its name since does no harm."""
        with suppress(OSError):
            if self.location.path is not None and not self.location.is_stream:
                status = self.location.path.stat()
                return os.path.samestat(status, self.status) and not self.is_of(status)
        return False


class Receipt:
    """For one location that a user has named. What is never opened, such as a database, has only a name."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.name = "-" if isinstance(location, StandardStream) else location.label
        self._openings: dict[str, list[_Opening]] = {}
        self._turns = BoundedSemaphore(THREADS)  # A directory may have more files than can be open at once.

    def open(self, location: Location, inside: str = "") -> IO[bytes]:
        """`seekable`, of the location itself or of the file at a path inside it."""
        file, openings = seekable(location), self._openings.setdefault(inside, [])
        if not (openings and openings[-1].is_of(os.fstat(file.fileno()))):
            openings.append(_Opening(location, file, self._turns))
        return file

    def _files(self) -> list[tuple[str, _Opening]]:
        return [(inside, openings[-1]) for inside, openings in sorted(self._openings.items()) if openings]

    @property
    def size(self) -> int | None:
        return sum(file.status.st_size for _, file in files) if (files := self._files()) else None

    @property
    def sha256(self) -> str | None:
        """Of a directory, that of the lines which `sha256sum` prints for the files that were read, by name."""
        if not (files := self._files()) or not files[0][0]:
            return files[0][1].sha256 if files else None
        return hashlib.sha256(os.fsencode("".join(f"{file.sha256}  {name}\n" for name, file in files))).hexdigest()

    @property
    def modified(self) -> int | None:
        """The latest modification time, in nanoseconds. A pipe has none."""
        return max((file.modified for _, file in self._files() if file.modified is not None), default=None)

    def require_unchanged(self) -> None:
        """After the last pass. Rows from two states of a file would be those of neither."""
        for openings in filter(None, self._openings.values()):
            if len({each.sha256 for each in openings}) > 1 or openings[-1].was_written_to:
                raise UnreadableInput(
                    f"{openings[0].location} changed while it was being read.",
                    "input-changed",
                    hint="Run this again when it is whole.",
                )
