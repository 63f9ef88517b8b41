"""The bytes at a location, made ready to be read more than once: copied, decompressed or taken from an archive.

An archive's files are read as streams, and their paths are never used to write anything.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING, cast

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
MOST_FILES = 100_000
_MOST_ARCHIVE_EXPANSION = 200
# Workbooks and other office documents are zip archives too.
_DOCUMENT_MARKS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_UNPACK = "Unpack the archive, and give the directory."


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
                _require_modest(self.label, self.size, length := length + len(block), most_expansion)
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


def _require_modest(label: str, packed: int, expanded: int, ratio: int) -> None:
    if expanded > max(FREE_EXPANSION, packed * ratio):
        raise UnreadableInput(
            f"{label} expands to more than the limit, which is {FREE_EXPANSION >> 30} GiB or {ratio:,} times its size.",
            hint="If you trust it, unpack it yourself.",
        )


def unpacked_name(name: str) -> str:
    """What a file is called once it has been decompressed."""
    return re.sub(r"(?i)\.(?:gz|zst|bz2|xz)$", "", name)


class _Member(Location):
    def __init__(self, archive: SeekableFile, name: str, open_stream: Callable[[], IO[bytes] | None]) -> None:
        super().__init__(f"{archive.label}/{name}")
        self._open_stream = open_stream
        self._archive = archive  # It closes when it is dropped.

    @contextmanager
    def reading(self) -> Iterator[IO[bytes]]:
        with unless_broken(self.label, "what its archive says"), cast(IO[bytes], self._open_stream()) as stream:
            yield stream


def is_tar(head: bytes) -> bool:
    return head.startswith((b"ustar\0", b"ustar  \0"), 257)


def members_of(file: SeekableFile) -> list[tuple[str, Location]] | None:
    """Each with its path inside. None if the file is no archive."""
    if file.read(0, 4) in (b"PK\x03\x04", b"PK\x05\x06"):
        return _zip_members(file)
    return _tar_members(file) if is_tar(next(file.decompressed(512), b"")) else None


def _zip_members(file: SeekableFile) -> list[tuple[str, Location]] | None:
    import zipfile

    with unless_broken(file.label, "a zip archive or an xlsx workbook"):
        archive = zipfile.ZipFile(file.file)
    if _DOCUMENT_MARKS & set(archive.namelist()):
        return None
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    # `zipfile` yields no more than an entry declares.
    _require_within_limits(file.label, file.size, len(entries), sum(entry.file_size for entry in entries))
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
    if any(entry.flag_bits & 1 or entry.compress_type not in methods for entry in entries):
        raise UnreadableInput(f"{file.label} is encrypted, or packed in a way that cannot be read here.", hint=_UNPACK)
    named = ((entry.filename.replace("\\", "/"), entry) for entry in entries)
    return [(name, _Member(file, name, partial(archive.open, entry))) for name, entry in named]


def _tar_members(file: SeekableFile) -> list[tuple[str, Location]]:
    import tarfile

    packed, expanded = file.size, 0
    members: list[tuple[str, Location]] = []
    file.decompress(_MOST_ARCHIVE_EXPANSION)
    file.file.seek(0)
    with unless_broken(file.label, "a tar archive"):
        archive = tarfile.TarFile(fileobj=file.file)
        for count, entry in enumerate(archive, 1):
            _require_within_limits(file.label, packed, count, expanded := expanded + entry.size)
            if entry.isfile():
                members.append((entry.name, _Member(file, entry.name, partial(archive.extractfile, entry))))
            elif not entry.isdir():
                raise UnreadableInput(f"{file.label}/{entry.name} is a link or a device.", hint=_UNPACK)
        # `tarfile` takes a missing or broken header for the end, which is really marked by zeros.
        rest = file.blocks(archive.offset)
        if file.size - archive.offset < tarfile.BLOCKSIZE or any(block.strip(b"\0") for block in rest):
            raise EOFError("it does not end after its last file")
    return members


def _require_within_limits(label: str, packed: int, files: int, expanded: int) -> None:
    if files > MOST_FILES:
        raise UnreadableInput(f"{label} holds more than the limit of {MOST_FILES:,} files.", hint=_UNPACK)
    _require_modest(label, packed, expanded, _MOST_ARCHIVE_EXPANSION)
