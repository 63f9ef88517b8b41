"""The files in a zip or tar archive. Each is copied to a nameless temporary file, never to its own path."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from lzma import LZMAError
from typing import IO, cast

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.seekable import (
    BLOCK_SIZE,
    SeekableFile,
    chunks,
    codec_of,
    damaged,
    decompressing,
    require_modest,
    spooled,
)

MOST_FILES = 100_000
_MOST_EXPANSION = 200
# Workbooks and other office documents are zip archives too.
_DOCUMENT_MARKS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}

Member = tuple[str, Callable[[], IO[bytes]]]


def zip_members(file: SeekableFile) -> list[Member] | None:
    """None if it is a document, or could be a broken one."""
    try:
        archive = zipfile.ZipFile(file.file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        if file.label.lower().endswith(".zip"):
            raise damaged(file.label, f"zip: {error}") from None
        return None
    if _DOCUMENT_MARKS & set(archive.namelist()):
        return None
    entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
    # `zipfile` yields no more than an entry declares.
    _require_within_limits(file, len(entries), sum(entry.file_size for entry in entries))

    def unpacked(entry: zipfile.ZipInfo) -> Iterator[bytes]:
        label = f"{file.label}/{entry.filename}"
        if entry.flag_bits & 1:
            raise UnreadableInput(f"{label} is encrypted.", hint="Unpack the archive with its password.")
        try:
            with archive.open(entry) as stream:
                yield from chunks(stream)
        except NotImplementedError as error:
            raise UnreadableInput(f"{label} cannot be unpacked here ({error}).", hint="Unpack it yourself.") from None
        except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, OSError, ValueError) as error:
            raise damaged(label, f"zip: {error}") from None

    def copy(entry: zipfile.ZipInfo) -> IO[bytes]:
        return spooled(unpacked(entry))

    return [(entry.filename.replace("\\", "/"), partial(copy, entry)) for entry in entries]


def tar_members(file: SeekableFile) -> list[Member]:
    """A compressed tar can only be read from its start, so its files are copied out once, end to end."""
    spans: list[tuple[str, int, int]] = []

    def contents(archive: tarfile.TarFile) -> Iterator[bytes]:
        end = 0
        for count, entry in enumerate(archive, 1):
            _require_within_limits(file, count, end + entry.size)
            if entry.isfile():
                spans.append((entry.name, end, end := end + entry.size))
                yield from chunks(cast(IO[bytes], archive.extractfile(entry)))
            elif not entry.isdir():
                raise UnreadableInput(f"{file.label}/{entry.name} is a link or a device.", hint="Pack the file itself.")

    codec, packed = codec_of(file.read(0, 16)), file.as_arrow_file()
    with decompressing(packed, codec, file.label) if codec else nullcontext(packed) as stream:
        watched = _Watched(stream, file)
        try:
            with tarfile.open(fileobj=cast(IO[bytes], watched), mode="r|", bufsize=1 << 16) as archive:
                copies = SeekableFile(file.label, spooled(contents(archive)))
        except tarfile.TarError as error:
            raise damaged(file.label, f"tar: {error}") from None
        while watched.read(BLOCK_SIZE):
            pass
    # `tarfile` takes a missing or broken header for the end, which is really marked by zeros.
    if not watched.content_end <= archive.offset <= watched.length - tarfile.BLOCKSIZE:
        raise damaged(file.label, "tar: it does not end after its last file")

    def copy(start: int, end: int) -> IO[bytes]:
        return spooled(copies.blocks(start, end))

    return [(name, partial(copy, start, end)) for name, start, end in spans]


class _Watched:
    """A stream that knows how long it has been, and where its last byte other than zero was."""

    def __init__(self, stream: IO[bytes], archive: SeekableFile) -> None:
        self._stream = stream
        self._archive = archive
        self.length = self.content_end = 0

    def read(self, count: int) -> bytes:
        data = self._stream.read(count)
        if content := data.rstrip(b"\0"):
            self.content_end = self.length + len(content)
        self.length += len(data)
        _require_within_limits(self._archive, 0, self.length)
        return data


def _require_within_limits(archive: SeekableFile, files: int, expanded: int) -> None:
    if files > MOST_FILES:
        raise UnreadableInput(
            f"{archive.label} holds more than the limit of {MOST_FILES:,} files.",
            hint="Unpack it, and give the directory.",
        )
    require_modest(archive.label, archive.size, expanded, _MOST_EXPANSION)
