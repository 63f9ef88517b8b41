"""Text shown so that two values which differ also look different."""

from itertools import takewhile
from operator import eq
from unicodedata import east_asian_width, normalize

_JOINERS = "\u200c\u200d"  # Unseen, but part of ordinary words and emoji.
_UNSEEN = dict.fromkeys(map(ord, _JOINERS + "\ufe0e\ufe0f"))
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


def contrasted(old: str | None, new: str | None, width: int | None = None) -> tuple[str | None, str | None]:
    """Both values of a changed cell: as escapes if they look alike, and less a common start that would fill `width`."""
    if not (old and new):
        return old, new
    if _look(old) == _look(new):
        old, new = (each.encode("unicode_escape").decode() for each in (old, new))
    same = sum(takewhile(bool, map(eq, old, new))) if width else 0
    if width and same > _CONTEXT and _width(legible(old[: min(same, width)])) > width - _CONTEXT:
        return f"…{old[same - _CONTEXT :]}", f"…{new[same - _CONTEXT :]}"
    return old, new


def _look(value: str) -> str:
    """The same for an accent that is part of its letter and one that follows it."""
    return normalize("NFC", legible(value).translate(_UNSEEN))


def _width(text: str) -> int:
    return len(text) + sum(east_asian_width(each) in "WF" for each in text)
