"""How a CSV file is written, from its first lines: the separator, the header, padding and quoting."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.csv.syntax import LINE_END, CsvSyntax, literal
from sverify_cli.formats.grid import AmbiguousLine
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

DELIMITERS = ",\t;|"
_SAMPLE_SIZE = 1 << 20
_EXCEL_HINT = rb'(?i)"?sep=([\t -!#-~])"?[,;\t]*(?:\r\n|\n|\r)'
_MARKS = r"\^~:\x01\x1e\x1f§¦þ@*!"  # What unusual separators are made of.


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
    syntax.require_few_fields(data, file.place(end))
    offset, fault = syntax.trouble(data)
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
