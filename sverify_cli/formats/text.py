"""A text file in UTF-8, whatever it came in, and the line that a byte of it is on."""

import codecs
from collections.abc import Iterator

from sverify_cli.errors import UnreadableInput
from sverify_cli.events import notice
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.seekable import SeekableFile

MAX_RECORD_SIZE = 128 << 20

TOO_LONG = f"this row is longer than the limit of {MAX_RECORD_SIZE >> 20} MiB"

# UTF-32's mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class TextFile(SeekableFile):
    start = 0
    """Where the content begins, after any byte-order mark."""

    def to_utf8(self, options: ReadOptions) -> None:
        head = self.read(0, 4)
        encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), options.encoding)
        if encoding is None and "encoding" in options.habits and not self._is_plain_utf8():
            encoding = options.habits["encoding"]
        if encoding and not codecs.lookup(encoding).name.startswith("utf-8"):
            if encoding == options.encoding and self._is_plain_utf8() and not all(map(bytes.isascii, self.blocks())):
                notice(f"{self.label} is read as {encoding}, as asked, but it looks like UTF-8.")
            self.become(text.encode() for text in self._decoded(encoding))
        if self.read(0, 3) == codecs.BOM_UTF8:
            self.start = 3

    def _decoded(self, encoding: str) -> Iterator[str]:
        decoder, line = codecs.getincrementaldecoder(encoding)(), 1
        try:
            for block in self.blocks():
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
        for block in self.blocks(offset):
            line += block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n") - (after_cr and block[:1] == b"\n")
            after_cr = block.endswith(b"\r")
        return line

    def place(self, offset: int) -> str:
        return f"{self.label}, line {self.line_at(offset)}"

    def fault(self, offset: int, text: str) -> UnreadableInput:
        return UnreadableInput(f"{self.place(offset)}: {text}.")
