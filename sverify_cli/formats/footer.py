"""Closing lines, in CSV and in spreadsheets."""

import re
from collections.abc import Callable, Sequence

from sverify_cli.formats.findings import Findings
from sverify_cli.formats.header import Row, filled
from sverify_cli.formats.options import ReadOptions

_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum)( rows| records)?(:? *\(.*\)|: *[\d.,]*)?")


def is_total(row: Row) -> bool:
    """Whether the first thing in a row is the label of a sum."""
    return any(_TOTAL.fullmatch(cell.strip()) for cell in filled(row)[:1])


def skips_footer(
    closing: Sequence[Row], above: Row, is_row: Callable[[Row], bool], options: ReadOptions, label: str, found: Findings
) -> bool:
    """Whether the last lines are left out. A count that is only remembered never takes what looks like a row."""
    labels = "\n".join(map(_label, closing))
    if options.skip_footer:
        found.learned["footer_label"] = labels
        return True
    if not (first := next(filter(filled, closing), None)):
        return True
    is_like_rows = _label(first) == (_label(above) if above else _label(["9"]))
    is_as_before = labels == options.habits.get("footer_label") and not is_like_rows
    if is_as_before or first is not closing[0] or not is_row(first) or is_total(first):
        return True
    found.note(
        "footer",
        f"{label} does not end in its usual footer, so it may be cut off. All its lines are read as rows. "
        f"Pass --skip-footer {options.usual('skip_footer')} to leave out the last all the same, "
        "or --skip-footer 0 if there is no footer now.",
    )
    return False


def _label(row: Row) -> str:
    """What stays the same in a footer's line from night to night: its first word, and the cell that it is in."""
    word = re.match(r",*\s*[^\s,]*", ",".join(row))
    return re.sub(r"\d[\d.]*", "9", word[0])[:80] if word and filled(row) else ""
