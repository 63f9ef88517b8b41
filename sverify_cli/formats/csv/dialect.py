"""The dialects of CSV: their grammar, and which one a file's first lines show.

The grammar is stricter than pyarrow's, which accepts an unclosed quote and text after a closed one.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.grid import MOST_COLUMNS, AmbiguousLine, Place, require_few_columns
from sverify_cli.formats.header import (
    SAMPLE_ROWS,
    Header,
    Row,
    Top,
    columns_flag,
    filled,
    find_header,
    is_value,
    padded,
    read_header,
    skips_to_try,
)
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes
from sverify_cli.values.cells import replaced_where

DELIMITERS = ",\t;|"
_SAMPLE_SIZE = 1 << 20
_EXCEL_HINT = rb'(?i)"?sep=([\t -!#-~])"?[,;\t]*(?:\r\n|\n|\r)'
_MARKS = r"\^~:\x01\x1e\x1f§¦þ@*!"  # What unusual separators are made of.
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

    def trouble(self, data: bytes, place: Place) -> tuple[int, tuple[str, str] | None]:
        """Where the record at the start of `data` goes wrong, with the fault and its cure. None if it may go on."""
        field = f"(?:{self._field}{literal(self.delimiter)})"
        if _matched(f"{field}{{{MOST_COLUMNS}}}+", data):  # Refused at once, without waiting for the record's end.
            require_few_columns(MOST_COLUMNS + 1, place)
        start = _matched(f"{field}*+", data)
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


@dataclass(frozen=True)
class Dialect:
    syntax: CsvSyntax
    header: Header
    body: int
    """The offset of the first row."""
    quotes_names: bool = False
    """Then quotes do not tell the text "NA" from the marker. The header does not vary with one night's rows."""
    quotes_nulls: bool = False
    """The writer quotes every cell, so it has no other way to write NULL than `""`."""
    has_plain_backslashes: bool = False
    """Some backslash is no escape, as in a Windows path, so none is taken for one."""


@dataclass(frozen=True)
class _Sample(Top):
    """The first records, as one delimiter divides them."""

    syntax: CsvSyntax
    starts: list[int]
    """Of each row, and then of what follows the last."""
    ends: list[int]

    @property
    def width(self) -> int:
        return len(self.first_row)

    @property
    def is_even(self) -> bool:
        return all(len(row) == self.width for row in self.rows if filled(row))


def find_dialect(file: TextFile, naming: Naming, default: str) -> Dialect:
    """A line that has the table's column names settles every question."""
    options = naming.options
    start, delimiter = file.start, options.delimiter
    hint = re.match(_EXCEL_HINT, file.read(start, 256))
    if hint and hint[0].strip(b'"\r\n').decode() not in naming.expected:
        start, delimiter = start + hint.end(), delimiter or hint[1].decode()
    usual = options.remembered.get("delimiter")
    # Each costs a grammar. One that the file lacks can only make a lone column of it.
    head, may_be_lone = file.read(start, _SAMPLE_SIZE), len(naming.expected) == 1
    others = (each for each in (default, *DELIMITERS) if may_be_lone or each.encode() in head)
    candidates = [delimiter] if delimiter else dict.fromkeys([usual or default, *others])
    asked = asked_syntax(file, options)
    by_skip = {
        skip: [_sample(file, start, skip, replace(asked, delimiter=each), naming) for each in candidates]
        for skip in skips_to_try(naming)
    }
    sample, row = find_header(by_skip, lambda samples: _best_first(file, samples, usual), naming, file.findings)
    if not any(map(filled, sample.rows)):
        raise _no_header(file, sample)
    return _dialect(file, sample, row, naming)


def _sample(file: TextFile, start: int, skip: int, syntax: CsvSyntax, naming: Naming) -> _Sample:
    data, footer = _sample_bytes(file, start), naming.options.usual("skip_footer")
    skipped = sum(map(len, data.splitlines(keepends=True)[:skip])) if skip else 0
    if footer and len(data) < _SAMPLE_SIZE:
        # A footer would make the right delimiter look uneven. The header stays, should there be no footer after all.
        lines = data[skipped:].rstrip().splitlines(keepends=True)
        data = data[: skipped + sum(map(len, lines[:-footer]))] if len(lines) > footer + 1 else data
    records = list(islice(syntax.leading_records(data, skipped), SAMPLE_ROWS))
    if not syntax.trims and _is_padded([row for row, *_ in records if len(row) > 1], naming):
        return _sample(file, start, skip, replace(syntax, trims=True), naming)
    ends = [start + end for *_, end in records]
    starts = [*(start + offset for _, offset, _ in records), *(ends[-1:] or [start + skipped])]
    rows = [row for row, *_ in records]
    return _Sample(rows, lambda row: file.place(starts[row]), file.line_at(start), syntax, starts, ends)


def _sample_bytes(file: TextFile, start: int) -> bytes:
    data = file.read(start, _SAMPLE_SIZE)
    return data + b"\n" if len(data) < _SAMPLE_SIZE and not data.endswith((b"\n", b"\r")) else data


def _is_padded(rows: Sequence[Row], naming: Naming) -> bool:
    """Whether spaces beside the separators are the writer's habit, as in `1, Ann`, and not one cell's."""

    def spaced(row: Row) -> list[bool]:
        return [before.endswith(" ") or after.startswith(" ") for before, after in pairwise(row)]

    if not rows or any(name.lstrip() in naming.expected for name in rows[0] if name.startswith(' "')):
        return False
    has_spaced_quotes = any(re.fullmatch(r' +".*" *', cell) for row in rows for cell in row[1:] if cell[:1] == " ")
    names = max(rows, key=len)
    has_own_spaces = any(name != name.strip() for name in set(names).intersection(naming.expected))
    return has_spaced_quotes or (
        all(spaced(names)) and not has_own_spaces and any(any(spaced(row)) for row in rows[1:])
    )


def _best_first(file: TextFile, samples: Sequence[_Sample], usual: str | None) -> list[_Sample]:
    """Others follow only if none divides the first lines evenly, as when a title is among them."""
    splitting = [sample for sample in samples if sample.width > 1]
    even = [sample for sample in splitting if sample.is_even]
    # Tabs are hardly ever part of a name, while commas and semicolons are.
    if decided := [sample for sample in even if sample.syntax.delimiter in (usual, "\t")]:
        return decided[:1]
    if len(even) > 1:
        both = listed(sample.syntax.delimiter for sample in even)
        raise UnreadableInput(
            f"{file.label} can be split by {both} alike.", hint="Name the separator with --delimiter."
        )
    return even or sorted(samples, key=lambda sample: -sample.width)


def _no_header(file: TextFile, sample: _Sample) -> UnreadableInput:
    end, syntax = sample.starts[-1], sample.syntax
    data = _sample_bytes(file, end)
    if end >= file.size or syntax.valid_length(data) == len(data):
        return UnreadableInput(f"{file.label} has no header line.", hint="Check the delivery, and any --skip-rows.")
    offset, fault = syntax.trouble(data, file.place(end))
    return file.fault(end + offset, *(fault or ("the header never ends", "Check it for an unclosed quote.")))


def _dialect(file: TextFile, sample: _Sample, row: int, naming: Naming) -> Dialect:
    syntax, first, start, end = sample.syntax, sample.rows[row], sample.starts[row], sample.ends[row]
    file.require_utf8(line := file.read(start, end - start), start)
    if not (naming.options.usual("delimiter") or naming.known(first)):
        _require_whole_separator(sample, row)
    header = read_header(sample, row, naming, file.findings)
    body = sample.below(row if header.written is not None else row - 1)
    header = _as_wide_as_rows(header, body, sample, row)
    data = _sample_bytes(file, start)
    has_plain_name = any(re.fullmatch(r"\w([\w .-]*\w)?", name) for name in first)
    quotes_names = syntax.quotes and has_plain_name and _is_all_quoted(line, syntax, header)
    quotes_nulls = quotes_names and _is_all_quoted(data[: sample.starts[-1] - start], syntax, header)
    has_paths = b"\\" in data and bool(re.search(rb"\\[^\\tnrN]|\b[A-Z]:\\", data.replace(b"\\\\", b"")))
    return Dialect(syntax, header, start if header.written is None else end, quotes_names, quotes_nulls, has_paths)


def _is_all_quoted(lines: bytes, syntax: CsvSyntax, header: Header) -> bool:
    field, gap = r' *+"[^"]*+(?:""[^"]*+)*+"', literal(syntax.delimiter)
    last_gap = "" if header.names[-1] else f"(?:{gap})?"
    return bool(re.fullmatch(f"(?:{field}(?:{gap}{field})*+{last_gap}|{LINE_END})*+".encode(), lines))


def _require_whole_separator(sample: _Sample, row: int) -> None:
    """Refuses a file in which the same punctuation stands around every separator, or on every line of a lone column."""
    first, gap = sample.rows[row], sample.syntax.delimiter
    lines = [gap.join(each) for each in (first, *sample.below(row))]
    pattern = rf"[{_MARKS}#$%]*{re.escape(gap)}[{_MARKS}#$%]*" if len(first) > 1 else f"[{_MARKS}]+"
    if len(lines) < 2 or is_value(lines[0]) or not (found := re.search(pattern, lines[0])) or found[0] == gap:
        return
    if {line.count(found[0]) for line in lines} == {len(first) - 1 or lines[0].count(found[0])}:
        flags = [shlex.quote(each if each.isprintable() else repr(each)[1:-1]) for each in (found[0], gap)]
        hint = f"Pass --delimiter {flags[0]} if it does, or --delimiter {flags[1]} if not."
        raise AmbiguousLine(f"{sample.place(row)} seems to have the separator {found[0]!r}.", first, hint)


def _as_wide_as_rows(header: Header, body: list[list[str]], sample: _Sample, row: int) -> Header:
    """Some writers end every row with a separator but not the header, or the other way round."""
    names, widths = header.names, {len(each) for each in body}
    if len(widths) != 1 or (width := widths.pop()) == len(names):
        return header
    if len(names) == 1 or any(filled(each[len(names) :]) for each in body):
        if header.written is None or len(body) == 1 < len(names):
            return header
        raise UnreadableInput(
            f"{sample.place(row)}: the header is {width - len(names)} name(s) short: each row has {width} fields.",
            hint=f"Name them all, as with {columns_flag(padded(names, width))}; R leaves out the first name. If values "
            "hold the separator, as 1,5 does, have them quoted, or pass --delimiter tab for one column.",
        )
    # `Smith, J` before an empty last cell looks the same, which only a second row would show.
    is_shifted = len(body) == 1 and any(cell.startswith(" ") for cell in body[0])
    return header if any(names[width:]) or is_shifted else replace(header, names=padded(names[:width], width))


def asked_syntax(file: TextFile, options: ReadOptions) -> CsvSyntax:
    """That of the options, with no delimiter yet. A remembered one gives way to the CSV that this tool writes."""
    syntax = CsvSyntax(
        ",",
        quotes=options.usual("quote") != "none",
        escapes=options.usual("escape") == "backslash",
        trims=options.usual("trim"),
        comment=options.usual("comment"),
    )
    as_given = replace(syntax, quotes=options.quote != "none", escapes=options.escape == "backslash")
    if syntax == as_given or not any(_is_as_written(file, replace(syntax, delimiter=gap), options) for gap in ",\t"):
        return syntax
    if syntax.escapes != as_given.escapes and any(b"\\" in block for block in file.blocks()):
        done = "its backslashes are read as text, as by --escape none"
        file.findings.note("escapes", f"{file.label} is quoted as this tool writes it, so {done}.")
    return as_given


def _is_as_written(file: TextFile, syntax: CsvSyntax, options: ReadOptions) -> bool:
    """Whether the file has quotes just where our writer would put them, given what the source remembers."""
    gap, backslash = literal(syntax.delimiter), r"\\" if syntax.escapes else ""
    # With literal quotes, a value over several lines is more likely two stray quotes.
    inside = r'(?:[^"]|"")*+' if syntax.escapes else r'(?:[^"\r\n]|"")*+'
    reasons = [rf'[^"]*(?:""|[{gap}{backslash}\r\n]| ")', '"', " ", *(f'{literal(each)}"' for each in options.null)]
    reasons += [literal(syntax.comment)] if syntax.comment else []
    bare = rf'[^"{gap}{backslash}\r\n]*+'
    row_field, header_field = rf'(?:"(?={"|".join(reasons)}){inside}"|{bare})', rf'(?:"{inside}"|{bare})'
    header, row = (rf"{field}(?:{gap}{field})*+{LINE_END}" for field in (header_field, row_field))
    offset, pattern = file.start, f"{header}(?:{row})*+"
    while data := file.read(offset, BLOCK_SIZE):
        if not (found := re.match(pattern.encode(), data)) or not found.end():
            return False
        offset, pattern = offset + found.end(), f"(?:{row})*+"
    return True
