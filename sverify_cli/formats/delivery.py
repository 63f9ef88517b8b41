"""An input file, wherever it comes from: made seekable, decompressed, recognised and, if text, in UTF-8."""

import codecs
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.events import notice
from sverify_cli.formats.options import EXTENSIONS, InputFormat, ReadOptions

BLOCK_SIZE = 4 << 20
MAX_RECORD_SIZE = 128 << 20
TOO_LONG = f"this row is longer than the limit of {MAX_RECORD_SIZE >> 20} MiB"

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_SIGNATURES: dict[bytes, InputFormat] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
}
_STRANGERS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel file. Save it as .xlsx or CSV",
    rb"BZh[1-9]1AY|\xfd7zXZ": "compressed with bzip2 or xz. Decompress it into a pipe, and give '-' as the file",
    rb"(?i)\s*<(!doctype|html|\?xml)": "an HTML or XML page, not a table. Check the download",
}
# UTF-32's mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_JSON_START = re.compile(rb'\s*(\[\s*(\{|\[|\]\s*$)|\{\s*["}])')


class Delivery:
    """Anything but a plain file is copied to a temporary one, since types may need a second pass."""

    def __init__(self, label: str, file: IO[bytes]) -> None:
        self.label = label
        self.file = file
        self._format: InputFormat | None = None
        self.start = 0
        """Where the content begins, after any byte-order mark."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        label = os.fspath(path)
        if label == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise UnreadableInput("'-' means standard input, but nothing is piped in. Pipe a file or name one.")
            return cls("stdin", _spooled(_chunks(sys.stdin.buffer)))
        with ExitStack() as closing:
            try:
                file = closing.enter_context(Path(label).open("rb"))
            except OSError as error:
                raise UnreadableInput(f"cannot read {label}: {error.strerror}. Check the path.") from None
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return cls(label, _spooled(_chunks(file)))
            closing.pop_all()
            return cls(label, file)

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

    def recognise(self, options: ReadOptions) -> InputFormat:
        """Make the content readable, once, and say what it is."""
        self._format = self._format or self._recognise(options)
        return self._format

    def _recognise(self, options: ReadOptions) -> InputFormat:
        self._decompress()
        head = self.read(0, 256)
        for pattern, what in _STRANGERS.items():
            if re.match(pattern, head) and not options.input_format:
                raise UnreadableInput(f"{self.label} is {what}.")
        signed = next((kind for signature, kind in _SIGNATURES.items() if head.startswith(signature)), None)
        named = EXTENSIONS.get(Path(re.sub(r"\.(gz|zst)$", "", self.label.lower())).suffix)
        kind = options.input_format or signed or named
        # JSON Lines has no other way to say "no rows".
        if not head and kind != "jsonl":
            raise UnreadableInput(f"{self.label} is empty (zero bytes). Check the delivery; a table has a header.")
        if kind in ("parquet", "arrow", "xlsx"):
            return kind
        self._to_utf8(head, options)
        if kind in (None, "csv") and not options.input_format and _JSON_START.match(self.read(self.start, 4096)):
            return "json"
        return kind or "csv"

    def _become(self, chunks: Iterable[bytes]) -> None:
        replacement = _spooled(chunks)
        self.file.close()
        self.file = replacement

    def _decompress(self) -> None:
        head = self.read(0, 4)
        if codec := next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None):
            self._become(self._decompressed(codec))

    def _decompressed(self, codec: str) -> Iterator[bytes]:
        try:
            yield from _chunks(pa.CompressedInputStream(self.as_arrow_file(), codec))
        except (OSError, pa.ArrowException) as error:
            raise UnreadableInput(f"{self.label} is cut off or damaged ({codec}: {error}). Fetch it again.") from None

    def _to_utf8(self, head: bytes, options: ReadOptions) -> None:
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), options.encoding)
        if encoding is None and "encoding" in options.habits and not self._is_plain_utf8():
            encoding = options.habits["encoding"]
        if encoding and not codecs.lookup(encoding).name.startswith("utf-8"):
            if encoding == options.encoding and self._is_plain_utf8() and not all(map(bytes.isascii, self._blocks())):
                notice(f"{self.label} is read as {encoding}, as asked, but it looks like UTF-8.")
            self._become(text.encode() for text in self._decoded(encoding))
        if self.read(0, 3) == codecs.BOM_UTF8:
            self.start = 3

    def _blocks(self, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        return (self.read(offset, min(BLOCK_SIZE, end - offset)) for offset in range(0, end, BLOCK_SIZE))

    def _decoded(self, encoding: str) -> Iterator[str]:
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
        try:
            for block in self._blocks():
                yield (text := decoder.decode(block))
                line += text.count("\n")
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(encoding, "ignore").count("\n")
            raise UnreadableInput(
                f"{self.label}, line {line}: this is not {encoding} text, or it is cut off. "
                "Name the right encoding with --encoding."
            ) from None

    def _is_plain_utf8(self) -> bool:
        """NUL and ESC give away UTF-16 and the ISO 2022 family, which pass for UTF-8."""
        try:
            return not any("\0" in text or "\x1b$" in text for text in self._decoded("utf-8"))
        except UnreadableInput:
            return False

    def require_utf8(self, data: bytes, offset: int) -> None:
        try:
            data.isascii() or data.decode()
        except UnicodeDecodeError as error:
            raise self.fault(
                offset + error.start,
                f"the byte 0x{data[error.start]:02X} is not UTF-8. Name the file's encoding, "
                "for example with --encoding windows-1252",
            ) from None

    def line_at(self, offset: int) -> int:
        """Lines are counted only when there is something to report."""
        line, after_cr = 1, False
        for block in self._blocks(offset):
            line += block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n") - (after_cr and block[:1] == b"\n")
            after_cr = block.endswith(b"\r")
        return line

    def place(self, offset: int) -> str:
        return f"{self.label}, line {self.line_at(offset)}"

    def fault(self, offset: int, text: str) -> UnreadableInput:
        return UnreadableInput(f"{self.place(offset)}: {text}.")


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
