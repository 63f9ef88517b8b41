"""A text file in UTF-8, whatever it came in, and the line that a byte of it is on."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Place
from sverify_cli.formats.options import UTF8_FIRST, ReadOptions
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
_LINE_STRIDE = 1 << 16
_UTF8_LINE = re.compile(
    rb"(?<![^\r\n])(?:[^\r\n\x80-\xff]*+(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})[\x80-\xbf])++"
    rb"[^\r\n\x80-\xff]*+(?![^\r\n])"
)
_UTF8_PAIR = re.compile(rb"[\xc2-\xf4][\x80-\xbf]")


class TextFile(SeekableFile):
    def __init__(self, label: str, file: IO[bytes], findings: Findings) -> None:
        super().__init__(label, file)
        self.findings = findings
        self.start = 0
        """Where the content begins, after any byte-order mark."""
        self._lines_at_strides = {0: 1}

    def to_utf8(self, options: ReadOptions) -> None:
        head = self.read(0, 4)
        mark = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
        encoding = options.encoding
        if encoding is None and "encoding" in options.habits and not self._is_plain_utf8():
            encoding = options.habits["encoding"]
        if encoding and encoding.startswith(UTF8_FIRST) and mark in (None, "utf-8"):
            self._recode(map(str.encode, self._decoded_by_line(encoding.removeprefix(UTF8_FIRST))))
        elif (encoding := mark or encoding) and not codecs.lookup(encoding).name.startswith("utf-8"):
            if not mark:
                self._look_for_utf8(encoding)
            self._recode(map(str.encode, self._decoded(encoding)))
        if self.read(0, 3) == codecs.BOM_UTF8:
            self.start = 3

    def blank_comments(self, prefix: str) -> None:
        """For JSON, in which no value spans lines. The lines stay, so that their numbers do."""
        comment = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*" + re.escape(prefix.encode()) + rb"[^\r\n]*")
        self._recode(comment.sub(b"", block) for block in self._whole_lines())
        self.start = 3 * (self.read(0, 3) == codecs.BOM_UTF8)

    def _recode(self, content: Iterator[bytes]) -> None:
        self.become(content)
        self._lines_at_strides = {0: 1}

    def _look_for_utf8(self, encoding: str) -> None:
        if self._is_plain_utf8():
            if not all(map(bytes.isascii, self.blocks())):
                self.findings.note(
                    "encoding",
                    f"{self.label} is read as {encoding}, as asked, but it looks like UTF-8. "
                    f"Pass --encoding {UTF8_FIRST}{encoding} to read whatever is valid UTF-8 as that.",
                )
        # In an encoding of several bytes a character, a short line can be valid UTF-8 by chance.
        elif len(bytes(range(256)).decode(encoding, "replace")) == 256 and (mixed := self._mixed(encoding)):
            self.findings.note("encoding", f"{self.label} is read as {encoding}, but {mixed}.")

    def _mixed(self, encoding: str) -> str | None:
        offset = 0
        for block in self._whole_lines():
            if _UTF8_PAIR.search(block) and (found := _UTF8_LINE.search(block)):
                return (
                    f"line {self.line_at(offset + found.start())} is valid UTF-8, so it mixes two encodings. "
                    f"Pass --encoding {UTF8_FIRST}{encoding} to read each line in its own"
                )
            offset += len(block)
        return None

    def _whole_lines(self) -> Iterator[bytes]:
        rest = b""
        for block in self.blocks():
            data = rest + block
            end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 or len(data) * (len(data) > MAX_RECORD_SIZE)
            yield data[:end]
            rest = data[end:]
        yield rest

    def _decoded_by_line(self, fallback: str) -> Iterator[str]:
        offset = 0
        for block in self._whole_lines():
            for line in [block] if is_utf8(block) else block.splitlines(keepends=True):
                try:
                    yield line.decode("utf-8" if is_utf8(line) else fallback)
                except UnicodeError:
                    raise self._not_in(f"UTF-8 or {fallback}", self.line_at(offset)) from None
                offset += len(line)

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
            raise self._not_in(encoding, line) from None

    def _not_in(self, encoding: str, line: int) -> UnreadableInput:
        return UnreadableInput(
            f"{self.label}, line {line}: this is not {encoding} text, or it is cut off. "
            "Name the right encoding with --encoding."
        )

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
            mixed = self._mixed("windows-1252")
            cure = f", but {mixed}" if mixed else ". Name the file's encoding, for example with --encoding windows-1252"
            raise self.fault(offset + error.start, f"the byte 0x{data[error.start]:02X} is not UTF-8{cure}") from None

    def line_at(self, offset: int) -> int:
        """Lines are counted only when there is something to report, and then only once."""
        known, stride = self._lines_at_strides, int(offset) // _LINE_STRIDE
        for each in islice(range(stride), len(known) - 1, None):
            known[each + 1] = known[each] + self._line_ends(each * _LINE_STRIDE, (each + 1) * _LINE_STRIDE)
        return known[stride] + self._line_ends(stride * _LINE_STRIDE, int(offset))

    def _line_ends(self, start: int, end: int) -> int:
        data = self.read(start, end - start)
        is_split_pair = start > 0 and data[:1] == b"\n" and self.read(start - 1, 1) == b"\r"
        return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") - is_split_pair

    def place(self, offset: int) -> Place:
        return Place(self.label, self.line_at(offset))

    def fault(self, offset: int, text: str) -> UnreadableInput:
        return UnreadableInput(f"{self.place(offset)}: {text}.")


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
