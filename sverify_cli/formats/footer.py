"""Closing lines, in CSV and in spreadsheets."""

import re
from collections.abc import Callable, Sequence
from itertools import dropwhile

from sverify_cli.formats.findings import Findings
from sverify_cli.formats.header import Row, filled
from sverify_cli.formats.options import ReadOptions

_TOTAL = re.compile(r"(?i)(grand |sub-?)?(totals?|sum)( rows| records)?(:? *\(.*\)|: *[\d.,]*)?")


def is_total(row: Row) -> bool:
    """Whether the first thing in a row is the label of a sum."""
    return any(_TOTAL.fullmatch(cell.strip()) for cell in filled(row)[:1])


def footer_length(
    closing: Sequence[Row], above: Row, is_row: Callable[[Row], bool], options: ReadOptions, label: str, found: Findings
) -> int:
    """How many of the last lines are left out. A count that is only remembered never takes what looks like a row."""
    usual, before = options.usual("skip_footer"), options.habits.get("footer_label", "").split("\n")
    # With no row above to go by, a line that starts with a number is taken for one.
    footer_labels = set(before) - {"", _label(above or ["9"])}

    def starts_footer(row: Row) -> bool:
        return not filled(row) or not is_row(row) or is_total(row) or _label(row) in footer_labels

    length = len(list(dropwhile(lambda row: not starts_footer(row), closing)))
    if not options.skip_footer:
        if length < len(closing):
            fault = "does not end in its usual footer, so it may be cut off. All its lines are read as rows"
            found.note(
                "footer",
                f"{label} {f'has a shorter footer than usual, of {length} line(s)' if length else fault}. "
                f"Pass --skip-footer {length} if that is right, or --skip-footer {usual} if those lines are no rows.",
            )
        return length
    # A script may pass the same count every night.
    if length < len(closing) and footer_labels and usual == options.habits.get("skip_footer"):
        found.note(
            "footer",
            f"{label} does not end in its usual footer, and --skip-footer {usual} leaves out what looks like a row. "
            f"Pass --skip-footer {length} if it is one, or --forget-options if not.",
        )
    else:
        found.learned["footer_label"] = "\n".join(map(_label, closing))
    return len(closing)


def _label(row: Row) -> str:
    """What stays the same in a footer's line from night to night: its first word, and the cell that it is in."""
    word = re.match(r",*\s*[^\s,]*", ",".join(row))
    return re.sub(r"\d[\d.]*", "9", word[0])[:80] if word and filled(row) else ""
