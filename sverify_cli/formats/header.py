"""Telling a header from the title lines above it, in CSV and in spreadsheets."""

import re
from collections.abc import Sequence

from sverify_cli.rows.types import find_column

SAMPLE_ROWS = 50
Row = Sequence[str]

_VALUE = re.compile(r"[-+]?[\d.,]*\d|\d{4}-\d\d-\d\d.*")


def filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def first_filled(rows: Sequence[Row]) -> int | None:
    return next((number for number, row in enumerate(rows) if filled(row)), None)


def known_header(rows: Sequence[Row], expected: Sequence[str]) -> int | None:
    """The row that names exactly the expected columns."""
    for number, row in enumerate(rows):
        names = filled(row)
        if expected and len(names) == len(expected) and {find_column(name, expected) for name in names} == {*expected}:
            # In a single column, a value could pass for the header: it must be first, or follow a gap.
            return number if len(expected) > 1 or not number or not filled(rows[number - 1]) else None
    return None


def header_below_title(rows: Sequence[Row], first: int) -> int | None:
    """The likelier header, if `rows[first]` looks like a title."""
    later = [number for number in range(first + 1, len(rows)) if filled(rows[number])]
    if not later:
        return None
    width = len(rows[later[-1]])
    full = max(len(filled(rows[number])) for number in later)
    candidate = next((number for number in later if len(filled(rows[number])) == full), later[0])
    body = [number for number in later if number >= candidate]
    if full < 2 or len(body) < 2 or any(len(rows[number]) != width for number in body) or has_values(rows[candidate]):
        return None
    after_lone_gap = not filled(rows[candidate - 1]) and body[1] == candidate + 1
    narrower = len(filled(rows[first])) < full
    types_appear_below = any(has_values(rows[number]) for number in body)
    return candidate if narrower or (after_lone_gap and candidate == later[0] and types_appear_below) else None


def has_values(row: Row) -> bool:
    """Numbers and dates are seldom the names of columns."""
    return any(_VALUE.fullmatch(cell.strip()) for cell in row)


def title_advice(header: int) -> str:
    return f"this looks like a title above the header. Pass --skip-rows {header}, or --skip-rows 0 if it is the header"
