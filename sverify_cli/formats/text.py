"""One file of a delivery: decompressed, of a known format and, if that is text, in UTF-8 and with its lines counted."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.catalog import FORMATS, READABLE, Format, by_extension
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Place
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.seekable import BLOCK_SIZE, SeekableFile, is_tar, unpacked_name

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
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": ("an old or encrypted Excel file", "Save it as .xlsx or CSV."),
    rb"(?s).{8}DUCK[^ -~]": ("a DuckDB database", "Export a table as Parquet."),
    rb"Obj\x01": ("an Avro file", "Convert it to Parquet or JSON Lines."),
    rb"ORC[\x00-\x08]": ("an ORC file", "Convert it to Parquet."),
    rb"%PDF-\d": ("a PDF document, not a table", "Check the download."),
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": ("packed with 7-Zip, RAR or LZ4", "Unpack it first."),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml)": ("an HTML or XML page, not a table", "Check the download."),
}
_JSON_START = re.compile(rb'\s*(\[\s*(\{|\[|\]\s*$)|\{\s*["}])')
_FENCED = re.compile(rb"(?s)```\w*(\r?\n.*\n)```\s*")
_LINE_STRIDE = 1 << 16
# Nearly any bytes are valid in any code page, so an example here would be followed and would garble the text.
_NAME_IT = "Ask which encoding the file was saved in, and name that with --encoding, or have it saved as UTF-8."


class EmptyInput(UnreadableInput):
    """There is not even a header."""


class TextFile(SeekableFile):
    def __init__(self, label: str, file: IO[bytes], findings: Findings) -> None:
        super().__init__(label, file)
        self.findings = findings
        self.start = 0
        """Where the content begins, after any byte-order mark."""
        self._format: Format | None = None
        self._lines_at_strides = {0: 1}

    def recognise(self, options: ReadOptions) -> Format:
        """Make the content readable, once, and say what it is."""
        if self._format is None:
            self.decompress()
            self._format = self._recognise(options)
        return self._format

    def _recognise(self, options: ReadOptions) -> Format:
        head = self.read(0, 512)
        for pattern, (what, hint) in _OTHER_FORMATS.items():
            if re.match(pattern, head) and not options.input_format:
                raise UnreadableInput(f"{self.label} is {what}.", hint=hint)
        if is_tar(head):
            raise UnreadableInput(f"{self.label} is an archive inside a delivery.", hint="Give it by itself.")
        declared = FORMATS.get(options.input_format or "")
        # Text that says nothing of itself is CSV, of any separator.
        named = by_extension(unpacked_name(self.label), READABLE) or FORMATS["csv"]
        kind = declared or next((each for each in FORMATS.values() if head.startswith(each.signatures)), named)
        # JSON Lines has no other way to say "no rows".
        if not head and kind.name != "jsonl":
            raise EmptyInput(f"{self.label} is empty (zero bytes).", hint="Check the delivery; a table has a header.")
        if not kind.is_text:
            return kind
        if not _is_utf8_codec(encoding := self._encoding(options)):
            self.become(map(str.encode, self._decoded(encoding)))
        self.start = 3 if self.read(0, 3) == codecs.BOM_UTF8 else 0
        if head.startswith(b"```") and (fenced := _FENCED.fullmatch(self.read(0, self.size))):
            self.findings.note("fence", f"{self.label} is inside a Markdown code fence, which was left out.")
            self.become([fenced[1]])
        if kind.name == "csv" and not declared and _JSON_START.match(self.read(self.start, 4096)):
            kind = FORMATS["json"]
        if kind.name in ("json", "jsonl") and (prefix := options.usual("comment")):
            # No value of JSON spans lines. The lines stay, so that their numbers do.
            comment = re.compile(rb"(?m)^[ \t]*" + re.escape(prefix.encode()) + rb"[^\r\n]*")
            self.become(comment.sub(b"", data) for data, _ in self.whole_lines())
            self.start = 0
        return kind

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
            problem = f"the byte 0x{data[error.start]:02X} is not UTF-8"
            raise self.fault(offset + error.start, problem, _NAME_IT) from None

    def whole_lines(self) -> Iterator[tuple[bytes, int]]:
        """Blocks of them, each with its offset."""
        offset = self.start
        while data := self.read(offset, BLOCK_SIZE):
            while b"\n" not in data and offset + len(data) < self.size:
                if len(data) >= MAX_RECORD_SIZE:
                    raise self.fault(offset, TOO_LONG)
                data = self.read(offset, 2 * len(data))
            length = len(data) if offset + len(data) == self.size else data.rfind(b"\n") + 1
            yield data[:length], offset
            offset += length

    def line_at(self, offset: int) -> int:
        """Lines are counted only when there is something to report, and then only once."""
        known, stride = self._lines_at_strides, int(offset) // _LINE_STRIDE
        for each in range(len(known) - 1, stride):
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
