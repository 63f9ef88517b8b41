"""Telling a header from the title lines above it, in CSV and in spreadsheets."""

import re
from collections.abc import Iterator, Mapping, Sequence

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.names import Naming

SAMPLE_ROWS = 50
_MOST_TITLE_ROWS = 10
Row = Sequence[str]

_VALUE = re.compile(r"[-+]?[\d.,]*\d|\d{4}-\d\d-\d\d.*")
_NO_VALUE = re.compile(r"(?i)#?n/?a|n\.a\.|nan|-?inf|null|none|unknown|missing|--?|[?.]|\\N")


def filled(row: Row) -> list[str]:
    return list(filter(str.strip, row))


def first_filled(rows: Sequence[Row]) -> int | None:
    return next((number for number, row in enumerate(rows) if filled(row)), None)


def known_header(rows: Sequence[Row], naming: Naming) -> int | None:
    """The row that names exactly the expected columns, or is the header that `--columns` replaced before."""
    for number, row in enumerate(() if naming.options.no_header else rows):
        if naming.is_exactly(filled(row)) or list(row) == naming.options.habits.get("replaced_header"):
            # Rows of data above it would be lost, so what is above must look like titles.
            after_gap = 0 < number <= _MOST_TITLE_ROWS and not filled(rows[number - 1])
            are_titles = all(len(above) < len(row) or len(filled(above)) <= (len(row) > 2) for above in rows[:number])
            return number if after_gap or are_titles else None
    return None


def likeliest_skip(first_rows: Mapping[int, Sequence[Row]], naming: Naming, label: str, findings: Findings) -> int:
    """Whether to skip as remembered, when the columns have changed. Each count comes with the header it would give."""
    if naming.goes_by_position:
        named = (skip for skip, rows in first_rows.items() if any(map(naming.is_header, rows)))
        if (skip := next(named, None)) is not None:
            return skip
        usual = next(iter(first_rows))
        pairs = zip(first_rows.get(0, ()), first_rows[usual], strict=False) if usual else ()
        if any(_are_alike(skipped, row) for skipped, row in pairs):
            findings.note(
                "titles",
                f"{label} starts with what looks like a row, which the remembered --skip-rows leaves out. "
                f"Pass --skip-rows 0 if it is one, or --skip-rows {usual} if not.",
            )
        return usual
    shared = {skip: max((len(naming.known(row)) for row in rows), default=0) for skip, rows in first_rows.items()}
    if len(shared) > 1 and not any(shared.values()):
        raise UnreadableInput(f"{label}: no line has the table's columns. Say where the header is with --skip-rows N.")
    return max(shared, key=shared.__getitem__)


def _are_alike(one: Row, other: Row) -> bool:
    """Whether two rows have numbers or dates, and in the same places."""
    return has_values(one) and list(map(is_value, one)) == list(map(is_value, other))


def header_below_title(rows: Sequence[Row], first: int) -> int | None:
    """The likelier header, if `rows[first]` looks like a title."""
    counts = [len(filled(row)) for row in rows]
    later = [number for number in range(first + 1, len(rows)) if counts[number]]
    if not later:
        return None
    width = len(rows[later[-1]])
    full = max(counts[number] for number in later)
    candidate = counts.index(full, first + 1)
    body = [number for number in later if number >= candidate]
    if full < 2 or len(body) < 2 or any(len(rows[number]) != width for number in body) or has_values(rows[candidate]):
        return None
    after_lone_gap = not counts[candidate - 1] and body[1] == candidate + 1
    lacks_one_name = len(rows[first]) == width and not rows[first][0].strip() and counts[first] == width - 1
    narrower = counts[first] < full and not lacks_one_name
    stands_apart = after_lone_gap and candidate == later[0] and any(has_values(rows[number]) for number in body)
    return candidate if narrower or stands_apart else None


def names_what_follows(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has only words over the columns of numbers or dates, as a header does."""
    cells = filter(None, _over_values(row, below))
    are_words = (bool(re.search(r"[^\W\d]", cell)) and not _NO_VALUE.fullmatch(cell) for cell in cells)
    return next(are_words, False) and all(are_words)


def gives_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has something over columns of numbers or dates, but never one of those."""
    cells = []
    for cell in _over_values(row, below):
        if re.search(r"\d\d|^\W*\d", cell):
            return False
        cells.append(cell)
    return len(cells) > 1 and any(cell and not _NO_VALUE.fullmatch(cell) for cell in cells)


def _over_values(row: Row, below: Sequence[Row]) -> Iterator[str]:
    below = [each for each in below if len(each) == len(row) and filled(each)]
    return (cell.strip() for cell, *column in zip(row, *below, strict=True) if below and all(map(is_value, column)))


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()))


def has_values(row: Row) -> bool:
    """Numbers and dates are seldom the names of columns."""
    return any(map(is_value, row))


def title_advice(header: int) -> str:
    return f"this looks like a title above the header. Pass --skip-rows {header}, or --skip-rows 0 if it is the header"
