"""Text shown so that two values which differ also look different."""

from itertools import takewhile
from operator import eq

_JOINERS = "\u200c\u200d"  # Unseen, but part of ordinary words and emoji.
_CONTEXT = 10


def delimited(value: str) -> str:
    """Quotes show what would otherwise be invisible, or pass for a NULL."""
    return f'"{value}"' if value in ("", "NULL") or value != value.strip() else value


def legible(value: str) -> str:
    """`delimited`, with what has no look of its own, such as a line end or a no-break space, as its escape."""
    text = delimited(value)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in _JOINERS else ascii(each)[1:-1] for each in text)


def from_difference(old: str | None, new: str | None, width: int | None) -> tuple[str | None, str | None]:
    """Both without their common start, if a cut at `width` would otherwise hide where they differ."""
    if old and new and width and (same := sum(takewhile(bool, map(eq, old, new)))) > width - _CONTEXT:
        return f"…{old[same - _CONTEXT :]}", f"…{new[same - _CONTEXT :]}"
    return old, new
