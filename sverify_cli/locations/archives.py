"""The files in a zip or tar archive. They are read as streams, and their paths are never used to write anything."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, cast

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.location import Location
from sverify_cli.locations.seekable import SeekableFile, require_modest, unless_broken

MOST_FILES = 100_000
_MOST_EXPANSION = 200
# Workbooks and other office documents are zip archives too.
_DOCUMENT_MARKS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
_UNPACK = "Unpack the archive, and give the directory."


class Member(Location):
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
    return [(name, Member(file, name, partial(archive.open, entry))) for name, entry in named]


def _tar_members(file: SeekableFile) -> list[tuple[str, Location]]:
    import tarfile

    packed, expanded = file.size, 0
    members: list[tuple[str, Location]] = []
    file.decompress(_MOST_EXPANSION)
    file.file.seek(0)
    with unless_broken(file.label, "a tar archive"):
        archive = tarfile.TarFile(fileobj=file.file)
        for count, entry in enumerate(archive, 1):
            _require_within_limits(file.label, packed, count, expanded := expanded + entry.size)
            if entry.isfile():
                members.append((entry.name, Member(file, entry.name, partial(archive.extractfile, entry))))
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
    require_modest(label, packed, expanded, _MOST_EXPANSION)
