"""Finding a CSV file's separator and header from its first lines."""

import re
import shlex
from dataclasses import dataclass, replace
from itertools import chain, islice

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats import header
from sverify_cli.formats.csv.doubts import note_odd_separators
from sverify_cli.formats.csv.habits import asked_syntax
from sverify_cli.formats.csv.syntax import CsvSyntax
from sverify_cli.formats.heading import Heading, columns_flag, comment_prefix, read_heading
from sverify_cli.formats.names import Naming
from sverify_cli.formats.text import TextFile
from sverify_cli.words import quoted

DELIMITERS = ",\t;|"
_SAMPLE_SIZE = 1 << 20
_EXCEL_HINT = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")


@dataclass(frozen=True)
class Dialect:
    syntax: CsvSyntax
    heading: Heading
    body: int
    """The offset of the first row."""
    quotes_everything: bool = False
    """Judged by the header, so that it does not vary with one night's rows."""


@dataclass(frozen=True)
class _Sample:
    """The first records, as one delimiter divides them."""

    syntax: CsvSyntax
    rows: list[list[str]]
    starts: list[int]
    ends: list[int]
    """Of the skipped lines, and then of each row."""

    @property
    def first(self) -> int:
        return header.first_filled(self.rows) or 0

    @property
    def width(self) -> int:
        return len(self.rows[self.first]) if self.rows else 0

    @property
    def is_even(self) -> bool:
        return all(len(row) == self.width for row in self.rows if header.filled(row))


def find_dialect(file: TextFile, naming: Naming, default: str) -> Dialect:
    """A line that has the table's column names settles every question."""
    options = naming.options
    start, delimiter = file.start, options.delimiter
    hint = _EXCEL_HINT.match(file.read(start, 256))
    if hint and hint[0].strip(b'"\r\n').decode() not in naming.expected:
        start, delimiter = start + hint.end(), delimiter or hint[1].decode()
    usual = options.habits.get("delimiter")
    candidates = [delimiter] if delimiter else dict.fromkeys([usual or default, default, *DELIMITERS])
    asked = asked_syntax(file, options)
    syntaxes = [replace(asked, delimiter=each) for each in candidates]

    usual_skip = options.habits.get("skip_rows", 0)
    skips = [usual_skip, 0] if options.skip_rows is None else [options.skip_rows]
    by_skip = {skip: _samples(file, start, skip, syntaxes, options.usual("skip_footer") or 0) for skip in skips}
    for sample in chain(*by_skip.values()):
        if (row := header.known_header(sample.rows, naming)) is not None:
            if row > sample.first:
                file.findings.note(
                    "titles",
                    f"{file.place(sample.starts[row])} is the header; the lines above it were skipped, "
                    f"as --skip-rows {file.line_at(sample.starts[row]) - file.line_at(start)} would.",
                )
            return _dialect(file, start, sample, row, naming)

    first_rows = {skip: [each.rows[each.first] for each in samples if each.rows] for skip, samples in by_skip.items()}
    samples = by_skip[header.likeliest_skip(first_rows, naming, file.label, file.findings)]
    chosen = _choose(file, samples, usual)
    if options.skip_rows is None and not usual_skip and not options.usual("no_header"):
        for sample in [chosen] if chosen.width > 1 else samples:
            if (row := header.header_below_title(sample.rows, sample.first)) is not None:
                advice = header.title_advice(file.line_at(sample.starts[row]) - file.line_at(start))
                if prefix := comment_prefix(sample.rows[sample.first][0]):
                    advice += f"; --comment {shlex.quote(prefix)} skips any number of such lines"
                alone = "; if the file has one column, --delimiter tab keeps its lines whole" * (chosen.width == 1)
                raise file.fault(sample.starts[sample.first], advice + alone)
    return _dialect(file, start, chosen, chosen.first, naming)


def _samples(file: TextFile, start: int, skip: int, syntaxes: list[CsvSyntax], footer: int) -> list[_Sample]:
    data = _sample_bytes(file, start)
    skipped = sum(len(line[0]) for line in islice(_LINE.finditer(data), skip))
    if footer and len(data) < _SAMPLE_SIZE:
        # A footer would make the right delimiter look uneven. The header stays, should there be no footer after all.
        lines = data[skipped:].rstrip().splitlines(keepends=True)
        data = data[: skipped + sum(map(len, lines[:-footer]))] if len(lines) > footer + 1 else data
    samples = []
    for syntax in syntaxes:
        records = list(islice(syntax.leading_records(data, skipped), header.SAMPLE_ROWS))
        starts, ends = [start + each[1] for each in records], [start + each[2] for each in records]
        samples.append(_Sample(syntax, [each[0] for each in records], starts, [start + skipped, *ends]))
    return samples


def _sample_bytes(file: TextFile, start: int) -> bytes:
    data = file.read(start, _SAMPLE_SIZE)
    return data + b"\n" if len(data) < _SAMPLE_SIZE and not data.endswith((b"\n", b"\r")) else data


def _choose(file: TextFile, samples: list[_Sample], usual: str | None) -> _Sample:
    splitting = [sample for sample in samples if sample.width > 1]
    even = [sample for sample in splitting if sample.is_even]
    # Tabs are hardly ever part of a name, while commas and semicolons are.
    if decided := [sample for sample in even if sample.syntax.delimiter in (usual, "\t")]:
        return decided[0]
    if len(even) > 1:
        raise UnreadableInput(
            f"{file.label} can be split by {listed(sample.syntax.delimiter for sample in even)} alike. "
            "Name the separator with --delimiter."
        )
    return max(even or splitting or samples[:1], key=lambda sample: sample.width)


def _dialect(file: TextFile, top: int, sample: _Sample, row: int, naming: Naming) -> Dialect:
    syntax = sample.syntax
    if header.first_filled(sample.rows) is None:
        end = sample.ends[-1]
        data = _sample_bytes(file, end)
        if end >= file.size or syntax.valid_length(data) == len(data):
            raise UnreadableInput(f"{file.label} has no header line. Check the delivery, and any --skip-rows.")
        offset, fault = syntax.trouble(data)
        raise file.fault(end + offset, ". ".join(fault or ["the header never ends", "Check it for an unclosed quote"]))
    rows, start, end = sample.rows[row:], sample.starts[row], sample.ends[row + 1]
    file.require_utf8(line := file.read(start, end - start), start)

    def skip_to(number: int) -> int:
        return file.line_at(sample.starts[row + number]) - file.line_at(top)

    heading = read_heading(rows, skip_to, file.place(start), naming, file.findings)
    note_odd_separators(file, rows, syntax, naming)
    body = [each for each in rows[heading.header is not None :] if header.filled(each)]
    names, heading = heading.names, _with_trailing_gaps(heading, body)
    if len(body) == 1 and len(heading.names) > len(names) and not naming.options.usual("columns"):
        file.findings.note(
            "trailing",
            f"{file.label}: its one row has more fields than the header, and the last, which is empty, is left out. "
            f"If no value in it holds the separator, pass {columns_flag(names)} to confirm the columns.",
        )
    all_quoted = syntax.delimiter.join(map(quoted, rows[0])).encode() == line.rstrip(b"\r\n")
    needlessly = all_quoted and any(re.fullmatch(r"\w([\w .-]*\w)?", name) for name in rows[0])
    return Dialect(syntax, heading, start if heading.header is None else end, needlessly and syntax.quotes)


def _with_trailing_gaps(heading: Heading, body: list[list[str]]) -> Heading:
    """Some writers end every row with a separator but not the header, or the other way round."""
    names, widths = heading.names, {len(row) for row in body}
    if len(widths) != 1 or len(names) == 1:
        return heading
    width = widths.pop()
    if any(names[width:]) or any(header.filled(row[len(names) :]) for row in body):
        return heading
    return replace(heading, names=[*names[:width], *[""] * (width - len(names))])
