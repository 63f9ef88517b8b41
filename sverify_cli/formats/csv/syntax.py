"""The grammar of CSV, which is stricter than pyarrow's: that accepts an unclosed quote and text after a closed one."""

import re
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Ints

_LINE_END = r"(?:\r\n|\n|\r)"


class CsvSyntax:
    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        self._gap = gap = rf"\x{ord(delimiter):02x}"
        # A quote inside a bare field, as in 5" pipe, is plain text.
        self._field = rf'(?:"[^"]*+(?:""[^"]*+)*+"|(?:[^"{gap}\r\n\x00][^{gap}\r\n\x00]*+)?)'
        self._fields = rf"{self._field}(?:{gap}{self._field})*+"

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        return re.compile(rf"{self._fields}{_LINE_END}".encode())

    def valid_length(self, data: bytes) -> int:
        """How many bytes at the start of `data` are whole, well-formed records."""
        # A CR at the very end may be half of a CRLF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if b'"' not in data and b"\0" not in data:
            return end
        records = rf"(?:{self._fields}{_LINE_END})*+"
        # RE2 is many times faster, but says only yes or no. It needs no possessive quantifiers.
        whole = pa.array([data[:end]], pa.binary())
        if pc.match_substring_regex(whole, rf"\A{records.replace('*+', '*')}\z")[0].as_py():
            return end
        return self._matched(records, data[:end])

    def trouble(self, data: bytes) -> tuple[int, str | None]:
        """Where the record at the start of `data` goes wrong, and why. No reason means that it may just go on."""
        start = self._matched(rf"(?:{self._field}{self._gap})*+", data)
        if start + self._matched(r'(?:"[^"]*+(?:""[^"]*+)*+\Z)?', data[start:]) == len(data):
            return start, None
        end = start + self._matched(self._field, data[start:])
        if data[end:] in (b"", b"\r"):
            return start, None
        if data[end] == 0:
            return end, "a NUL byte. The file is damaged or binary, or needs --encoding utf-16-le"
        return start, "text follows the closing quote of a field. Inside quotes, write a quote as two quotes"

    @staticmethod
    def _matched(pattern: str, data: bytes) -> int:
        match = re.match(pattern.encode(), data)
        return match.end() if match else 0

    def leading_records(self, data: bytes, start: int) -> Iterator[tuple[list[str], int]]:
        """The fields and the end of each record from `start`, until one is malformed. For a few lines only."""
        one_field = re.compile(rf"({self._field})(?:{self._gap}|{_LINE_END})".encode())
        while record := self._record.match(data, start):
            fields = [field.decode(errors="replace") for field in one_field.findall(record[0])]
            start = record.end()
            yield [field[1:-1].replace('""', '"') if field[:1] == '"' else field for field in fields], start

    def records(self, data: bytes) -> pa.Array:
        """Valid data as one value per record, line ends included."""
        return pa.array(self._record.findall(data), pa.binary())

    def field_counts(self, records: pa.Array) -> Ints:
        unquoted = pc.replace_substring_regex(records, rf'(^|{self._gap})"(?:[^"]|"")*"', r"\1")
        counts: Ints = pc.count_substring(unquoted, self.delimiter).to_numpy() + 1
        return counts
