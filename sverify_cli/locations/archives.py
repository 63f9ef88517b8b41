"""The files in a zip or tar archive. Each is copied to a nameless temporary file, never to its own path."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from lzma import LZMAError
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.seekable import SeekableFile, chunks, damaged, require_modest, spooled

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
    _require_within_limits(file.label, file.size, len(entries), sum(entry.file_size for entry in entries))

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
    packed, expanded, entries = file.size, 0, []
    file.decompress(_MOST_EXPANSION)
    file.file.seek(0)
    try:
        with tarfile.open(fileobj=file.file, mode="r:") as archive:
            for count, entry in enumerate(archive, 1):
                _require_within_limits(file.label, packed, count, expanded := expanded + entry.size)
                if entry.isfile() and not entry.issparse():
                    entries.append(entry)
                elif not entry.isdir():
                    problem = f"{file.label}/{entry.name} is a link, a device or a sparse file."
                    raise UnreadableInput(problem, hint="Unpack the archive, and give the directory.")
    except (tarfile.TarError, ValueError, OverflowError, MemoryError) as error:  # A header may claim any size.
        raise damaged(file.label, f"tar: {error}") from None
    # `tarfile` takes a missing or broken header for the end, which is really marked by zeros.
    if file.size - archive.offset < tarfile.BLOCKSIZE or any(each.strip(b"\0") for each in file.blocks(archive.offset)):
        raise damaged(file.label, "tar: it does not end after its last file")

    def copy(entry: tarfile.TarInfo) -> IO[bytes]:
        return spooled(file.blocks(entry.offset_data, entry.offset_data + entry.size))

    return [(entry.name, partial(copy, entry)) for entry in entries]


def _require_within_limits(label: str, packed: int, files: int, expanded: int) -> None:
    if files > MOST_FILES:
        raise UnreadableInput(
            f"{label} holds more than the limit of {MOST_FILES:,} files.", hint="Unpack it, and give the directory."
        )
    require_modest(label, packed, expanded, _MOST_EXPANSION)
