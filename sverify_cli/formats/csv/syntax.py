"""The grammar of CSV, which is stricter than pyarrow's: that accepts an unclosed quote and text after a closed one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.grid import MOST_COLUMNS, Place, require_few_columns
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes
from sverify_cli.values.cells import replaced_where

LINE_END = r"(?:\r\n|\n|\r)"
_TRIM = "--trim if spaces stand around its fields"
_CONTROLS = {b"t": b"\t", b"n": b"\n", b"r": b"\r", b"b": b"\b", b"f": b"\f", b"v": b"\v", b"0": b"\0", b"Z": b"\x1a"}
# Bytes that UTF-8 never has stand in for an escaped backslash and quote, so that neither is read twice.
_HELD = {b"\\": b"\xff", b'"': b"\xfe"}


def literal(text: str) -> str:
    return "".join(rf"\x{byte:02x}" for byte in text.encode())


@dataclass(frozen=True)
class CsvSyntax:
    delimiter: str
    quotes: bool = True
    escapes: bool = False
    trims: bool = False
    comment: str | None = None

    @cached_property
    def gap(self) -> bytes:
        return self.delimiter.encode()

    @cached_property
    def _inside_quotes(self) -> str:
        return r'(?:[^"\\]++|\\[\s\S]|"")*+' if self.escapes else r'[^"]*+(?:""[^"]*+)*+'

    @cached_property
    def _field(self) -> str:
        gap, quote = literal(self.delimiter), '"' if self.quotes else ""
        # A quote inside a bare field, as in 5" pipe, is plain text.
        if len(self.gap) == 1 and not self.escapes:
            bare = rf"[^{quote}{gap}\r\n\x00][^{gap}\r\n\x00]*+"
        else:
            plain = rf"(?!{gap})[^\r\n\x00]"
            character = rf"\\(?:\r\n|[^\x00])|(?!\\){plain}" if self.escapes else plain
            bare = f'(?!")(?:{character})++' if self.quotes else f"(?:{character})++"
        before = " *+" if self.trims else ""
        after = "" if self.delimiter.startswith(" ") else before
        quoted = f'"{self._inside_quotes}"{after}|' if self.quotes else ""
        return f"{before}(?:{quoted}(?:{bare})?)"

    @cached_property
    def _record(self) -> str:
        fields = rf"{self._field}(?:{literal(self.delimiter)}{self._field})*+"
        either = rf"(?>{literal(self.comment)}[^\r\n]*+|{fields})" if self.comment else fields
        return either + LINE_END

    @cached_property
    def _token(self) -> re.Pattern[bytes]:
        return re.compile(rf"{self._field}(?:{literal(self.delimiter)}|\n)".encode())

    def is_plain(self, data: bytes) -> bool:
        """Whether these bytes use nothing that pyarrow's parser lacks."""
        has_comment = self.comment and self.comment.encode() in data
        has_padded_quotes = self.trims and (b'"' in data or self.delimiter == " ")
        return len(self.gap) == 1 and not (has_padded_quotes or has_comment or (self.escapes and b"\\" in data))

    def valid_length(self, data: bytes) -> int:
        """How many bytes at the start of `data` are whole, well-formed records."""
        # A CR at the very end may be half of a CRLF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if not ((self.quotes and b'"' in data) or b"\0" in data or (self.escapes and b"\\" in data)):
            return end
        if self.is_plain(data):
            # RE2 is many times faster, but says only yes or no. It needs no possessive quantifiers.
            record = replace(self, escapes=False, trims=False, comment=None)._record.replace("*+", "*")
            if pc.match_substring_regex(pa.array([data[:end]], pa.binary()), rf"\A(?:{record})*\z")[0].as_py():
                return end
        return _matched(rf"(?:{self._record})*+", data[:end])

    def require_few_fields(self, data: bytes, place: Place) -> None:
        """Refuses the record at the start of `data` as soon as it has too many, without waiting for its end."""
        if _matched(f"(?:{self._field}{literal(self.delimiter)}){{{MOST_COLUMNS}}}+", data):
            require_few_columns(MOST_COLUMNS + 1, place)

    def trouble(self, data: bytes) -> tuple[int, tuple[str, str] | None]:
        """Where the record at the start of `data` goes wrong, with the fault and its cure. None if it may go on."""
        start = _matched(rf"(?:{self._field}{literal(self.delimiter)})*+", data)
        if start + _matched(rf'(?: *"{self._inside_quotes}\\?\Z)?', data[start:]) == len(data):
            return start, None
        end = start + _matched(self._field, data[start:])
        if data[end:] in (b"", b"\r", b"\\"):
            return start, None
        if 0 in data[end : end + 2]:
            return end, ("a NUL byte", "The file is damaged or binary, or needs --encoding utf-16-le.")
        is_padding = re.match(rf" +(?:{literal(self.delimiter)}|{LINE_END})".encode(), data[end:])
        cure = _TRIM if is_padding else self.cure_for(data[start:end])
        return start, ("text follows the closing quote of a field", f"Pass {cure}.")

    def cure_for(self, text: bytes) -> str | None:
        """The flag under which this text would be split in another way."""
        if not self.escapes and (b'\\"' in text or b"\\" + self.gap in text):
            return "--escape backslash if a backslash protects the next character"
        if not self.trims and self.gap + b' "' in text:
            return _TRIM
        return "--quote none if the file's quotes are plain text" if self.quotes and b'"' in text else None

    def leading_records(self, data: bytes, start: int) -> Iterator[tuple[list[str], int, int]]:
        """The fields, start and end of each record from `start`, until one is malformed. For a few lines only."""
        while record := re.compile(self._record.encode()).match(data, start):
            start = record.end()
            if not (self.comment and record[0].startswith(self.comment.encode())):
                yield self.texts(record[0].removesuffix(b"\n").removesuffix(b"\r")), record.start(), start

    def texts(self, line: bytes) -> list[str]:
        if self.is_plain(line) and b'"' not in line and not self.trims:
            return line.decode(errors="replace").split(self.delimiter)
        tokens = self._token.findall(line + b"\n")
        fields = [*(token[: -len(self.gap)] for token in tokens[:-1]), tokens[-1][:-1]]
        return [self._text(field.decode(errors="replace")) for field in fields]

    def _text(self, field: str) -> str:
        field = field.strip(" ") if self.trims else field
        field = field[1:-1].replace('""', '"') if self.quotes and field[:1] == '"' else field
        return re.sub(r"\\(\W)", r"\1", field) if self.escapes else field

    def rows(self, data: bytes, *, keep_blank: bool) -> tuple[pa.Array, Ints]:
        """The records of valid data that are rows, as bytes without their line ends, and where each starts."""
        records = pa.array(re.findall(self._record.encode(), data), pa.binary())
        lines = pc.replace_substring_regex(records, rf"{LINE_END}\z", "", max_replacements=1)
        is_row = np.ones(len(lines), np.bool_)
        if not keep_blank:
            is_row &= as_mask(pc.match_substring_regex(lines, "(?s)." if " " in self.delimiter else "[^ ]"))
        if self.comment:
            is_row &= ~as_mask(pc.starts_with(lines, self.comment))
        return lines.filter(is_row), offsets_and_bytes(records)[0][:-1][is_row]

    def fields(self, lines: pa.Array) -> tuple[Ints, pa.Array]:
        """All fields of these rows as they are written, and how many each row has."""
        ended = offsets_and_bytes(pc.binary_join_element_wise(lines, b"", b"\n"))[1].tobytes()
        tokens = pa.array(self._token.findall(ended), pa.binary())
        is_last = pc.ends_with(tokens, "\n")
        fields = pc.if_else(is_last, pc.binary_slice(tokens, 0, -1), pc.binary_slice(tokens, 0, -len(self.gap)))
        return np.diff(np.flatnonzero(as_mask(is_last)), prepend=-1), fields

    def values(self, fields: pa.Array, markers: Sequence[str]) -> pa.Array:
        """Fields in UTF-8 as text. Quotes protect a marker, and make an empty field empty text."""
        if self.trims:
            fields = pc.ascii_trim(fields.view(pa.string()), " ").view(pa.binary())
        nulls = pa.array(["", *markers, "\\N"] if self.escapes else ["", *markers], pa.binary())
        fields = pc.if_else(pc.is_in(fields, nulls), None, fields)
        is_quoted = pc.and_(pc.starts_with(fields, '"'), self.quotes)
        has_escapes = self.escapes and pc.match_substring(fields, "\\").true_count
        for byte, held in _HELD.items() if has_escapes else ():
            fields = pc.replace_substring(fields, b"\\" + byte, held)
        fields = replaced_where(
            fields, is_quoted, lambda some: pc.replace_substring(pc.binary_slice(some, 1, -1), '""', '"')
        )
        if has_escapes:
            for letter, control in _CONTROLS.items():
                fields = pc.replace_substring(fields, b"\\" + letter, control)
            # Before any other letter the backslash stays, since some writers escape nothing but quotes.
            fields = pc.replace_substring_regex(fields, r"\\([\x00-/:-@\[-`{-~])", r"\1")
            for byte, held in _HELD.items():
                fields = pc.replace_substring(fields, held, byte)
        return fields.view(pa.string())


def _matched(pattern: str, data: bytes) -> int:
    match = re.match(pattern.encode(), data)
    return match.end() if match else 0
