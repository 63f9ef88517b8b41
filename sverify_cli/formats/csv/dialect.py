"""Finding a CSV file's separator and header from its first lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.events import notice
from sverify_cli.formats import header
from sverify_cli.formats.csv.syntax import CsvSyntax
from sverify_cli.formats.grid import header_names
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.words import quoted

DELIMITERS = ",\t;|"
_SAMPLE_SIZE = 1 << 20
_EXCEL_HINT = re.compile(rb'"?sep=([\t -!#-~])"?[,;\t]*(?:\r\n|\n|\r)', re.IGNORECASE)
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\n|\r)")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    body: int
    """The offset of the first row."""
    quotes_everything: bool = False
    """Judged by the header, so that it does not vary with one night's rows."""


@dataclass(frozen=True)
class _Sample:
    """The first records, as one delimiter divides them."""

    delimiter: str
    rows: list[list[str]]
    offsets: list[int]

    @property
    def first(self) -> int:
        return header.first_filled(self.rows) or 0

    @property
    def width(self) -> int:
        return len(self.rows[self.first]) if self.rows else 0

    @property
    def is_even(self) -> bool:
        return all(len(row) == self.width for row in self.rows if header.filled(row))


def find_dialect(delivery: TextFile, options: ReadOptions, default: str, expected: Sequence[str]) -> Dialect:
    """`expected` are the stored column names: a line that has them settles every question."""
    start, delimiter = delivery.start, options.delimiter
    hint = _EXCEL_HINT.match(delivery.read(start, 256))
    if hint and hint[0].strip(b'"\r\n').decode() not in expected:
        start, delimiter = start + hint.end(), delimiter or hint[1].decode()
    candidates = delimiter or "".join(dict.fromkeys(options.habits.get("delimiter", "") + default + DELIMITERS))

    usual_skip = options.habits.get("skip_rows", 0)
    skips = [usual_skip, 0] if options.skip_rows is None else [options.skip_rows]
    by_skip = {skip: _samples(delivery, start, skip, candidates) for skip in skips}
    for sample in chain(*by_skip.values()):
        if (row := header.known_header(sample.rows, expected)) is not None:
            if row > sample.first:
                notice(f"{delivery.place(sample.offsets[row])} is the header; the lines above it were skipped.")
            return _dialect(delivery, sample, row, expected)

    first_rows = {skip: [each.rows[each.first] for each in samples if each.rows] for skip, samples in by_skip.items()}
    samples = by_skip[header.likeliest_skip(first_rows, expected, delivery.label)]
    chosen = _choose(delivery, samples, options.habits.get("delimiter"))
    if options.skip_rows is None and not usual_skip:
        for sample in [chosen] if chosen.width > 1 else samples:
            if (row := header.header_below_title(sample.rows, sample.first)) is not None:
                lines_above = delivery.line_at(sample.offsets[row]) - delivery.line_at(start)
                alone = "; if the file has one column, --delimiter tab keeps its lines whole" * (chosen.width == 1)
                raise delivery.fault(sample.offsets[sample.first], header.title_advice(lines_above) + alone)
    return _dialect(delivery, chosen, chosen.first, expected)


def _samples(delivery: TextFile, start: int, skip: int, delimiters: str) -> list[_Sample]:
    data = _sample_bytes(delivery, start)
    skipped = sum(len(line[0]) for line in islice(_LINE.finditer(data), skip))
    samples = []
    for delimiter in delimiters:
        records = list(islice(CsvSyntax(delimiter).leading_records(data, skipped), header.SAMPLE_ROWS))
        offsets = [start + end for end in (skipped, *(end for _, end in records))]
        samples.append(_Sample(delimiter, [fields for fields, _ in records], offsets))
    return samples


def _sample_bytes(delivery: TextFile, start: int) -> bytes:
    data = delivery.read(start, _SAMPLE_SIZE)
    return data + b"\n" if len(data) < _SAMPLE_SIZE and not data.endswith((b"\n", b"\r")) else data


def _choose(delivery: TextFile, samples: list[_Sample], usual: str | None) -> _Sample:
    splitting = [sample for sample in samples if sample.width > 1]
    even = [sample for sample in splitting if sample.is_even]
    # Tabs are hardly ever part of a name, while commas and semicolons are.
    if decided := [sample for sample in even if sample.delimiter in (usual, "\t")]:
        return decided[0]
    if len(even) > 1:
        raise UnreadableInput(
            f"{delivery.label} can be split by {listed(sample.delimiter for sample in even)} alike. "
            "Name the separator with --delimiter."
        )
    return max(even or splitting or samples[:1], key=lambda sample: sample.width)


def _dialect(delivery: TextFile, sample: _Sample, row: int, expected: Sequence[str]) -> Dialect:
    if header.first_filled(sample.rows) is None:
        end = sample.offsets[-1]
        if end >= delivery.size:
            raise UnreadableInput(f"{delivery.label} has no header line. Check the delivery, and any --skip-rows.")
        offset, reason = CsvSyntax(sample.delimiter).trouble(_sample_bytes(delivery, end))
        raise delivery.fault(end + offset, reason or "the header never ends. Check it for a quote that is not closed")
    start, end = sample.offsets[row : row + 2]
    delivery.require_utf8(line := delivery.read(start, end - start), start)
    names = header_names(sample.rows[row], delivery.place(start), expected)
    if not expected and header.has_values(names):
        notice(f"{delivery.place(start)} is taken as the header, though it holds numbers or dates.")
    if len(names) > 1 and all(name.startswith(" ") and name not in expected for name in sample.rows[row][1:]):
        notice(f"{delivery.label} has a space after each separator. Text keeps such spaces; names and numbers do not.")
    all_quoted = sample.delimiter.join(map(quoted, sample.rows[row])).encode() == line.rstrip(b"\r\n")
    return Dialect(sample.delimiter, names, end, all_quoted and any(name.isidentifier() for name in sample.rows[row]))
