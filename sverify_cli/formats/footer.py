"""Closing lines, in CSV and in spreadsheets."""

import re
from collections.abc import Callable, Sequence

from sverify_cli.formats.findings import Findings
from sverify_cli.formats.header import Row, filled
from sverify_cli.formats.options import ReadOptions


def is_total(cell: str) -> bool:
    return bool(re.fullmatch(r"(grand |sub-?)?(totals?|sum):?", cell.strip().lower()))


def skips_footer(
    closing: Sequence[Row], above: Row, is_row: Callable[[Row], bool], options: ReadOptions, label: str, found: Findings
) -> bool:
    """Whether the last lines are left out. A count that is only remembered never takes what looks like a row."""
    last = _label(closing[-1]) if closing else None
    if options.skip_footer:
        found.learned["footer_label"] = last or ""
        return True
    is_as_before = last == options.habits.get("footer_label", "") and last != _label(above)
    first = next(filter(filled, closing), None)
    starts_footer = first is not None and (first is not closing[0] or not is_row(first) or is_total(first[0]))
    if starts_footer or (is_as_before and (len(closing) == 1 or _label(closing[0]) != _label(above))):
        return True
    found.note(
        "footer",
        f"{label} does not end in its usual footer, so it may be cut off. All its lines are read as rows. "
        f"Pass --skip-footer {options.usual('skip_footer')} to leave out the last all the same, "
        "or --skip-footer 0 if there is no footer now.",
    )
    return False


def _label(row: Row) -> str:
    """What stays the same in a footer from night to night."""
    return re.sub(r"\d+", "9", row[0].strip())[:80] if row else ""
