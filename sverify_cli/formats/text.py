"""A text file in UTF-8, whatever it came in, and the line that a byte of it is on."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Place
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
_LINE_STRIDE = 1 << 16
# Nearly any bytes are valid in any code page, so an example here would be followed and would garble the text.
_NAME_IT = "Ask which encoding the file was saved in, and name that with --encoding, or have it saved as UTF-8."


class TextFile(SeekableFile):
    def __init__(self, label: str, file: IO[bytes], findings: Findings) -> None:
        super().__init__(label, file)
        self.findings = findings
        self.start = 0
        """Where the content begins, after any byte-order mark."""
        self._lines_at_strides = {0: 1}

    def to_utf8(self, options: ReadOptions) -> None:
        encoding = self._encoding(options)
        if not _is_utf8_codec(encoding):
            self._recode(map(str.encode, self._decoded(encoding)))
        self._skip_mark()

    def _encoding(self, options: ReadOptions) -> str:
        head, named = self.read(0, 4), options.usual("encoding") or "utf-8"
        if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
            return marked
        if _is_utf8_codec(named) or not self._is_plain_utf8():
            return named
        if options.encoding and not all(map(bytes.isascii, self.blocks())):
            raise UnreadableInput(
                f"{self.label} is valid UTF-8, which --encoding {named} would garble.",
                hint="Leave --encoding out: a source remembers it for the files that need it.",
            )
        return "utf-8"

    def _is_plain_utf8(self) -> bool:
        """NUL and ESC give away UTF-16 and the ISO 2022 family, which pass for UTF-8."""
        try:
            return not any("\0" in text or "\x1b$" in text for text in self._decoded("utf-8"))
        except UnreadableInput:
            return False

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
            problem = f"{Place(self.label, line)}: this is not {encoding} text, or it is cut off."
            raise UnreadableInput(problem, hint=_NAME_IT) from None

    def require_utf8(self, data: bytes, offset: int) -> None:
        try:
            data.isascii() or data.decode()
        except UnicodeDecodeError as error:
            raise self.fault(
                offset + error.start, f"the byte 0x{data[error.start]:02X} is not UTF-8", _NAME_IT
            ) from None

    def blank_comments(self, prefix: str) -> None:
        """For JSON, in which no value spans lines. The lines stay, so that their numbers do."""
        comment = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*" + re.escape(prefix.encode()) + rb"[^\r\n]*")
        self._recode(comment.sub(b"", block) for block in self._whole_lines())
        self._skip_mark()

    def _whole_lines(self) -> Iterator[bytes]:
        rest = b""
        for block in self.blocks():
            data = rest + block
            end = len(data) if len(rest) > MAX_RECORD_SIZE else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
            yield data[:end]
            rest = data[end:]
        yield rest

    def _recode(self, content: Iterator[bytes]) -> None:
        self.become(content)
        self._lines_at_strides = {0: 1}

    def _skip_mark(self) -> None:
        self.start = 3 if self.read(0, 3) == codecs.BOM_UTF8 else 0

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

    def fault(self, offset: int, problem: str, hint: str = "") -> UnreadableInput:
        return UnreadableInput(f"{self.place(offset)}: {problem}.", hint=hint)


def _is_utf8_codec(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf-8")


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
