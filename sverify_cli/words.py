"""What people type and read: names, lists of them, and text made safe to show. Nothing here is slow to import."""

import os
import re
from collections.abc import Iterable
from typing import Any, Literal

Policy = Literal["error", "quarantine", "hold"]
FilePath = str | os.PathLike[str]

# Control characters, those that reorder text or break a line unseen, and those that XML cannot hold.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_NAME_IN_LIST = re.compile(r',(\s*"(?:[^"]|"")*"\s*(?=,|\Z)|[^,]*)')


def as_list(items: object) -> list[Any]:
    """Wherever a list is taken, a bare string or path is one item and not its letters."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        return [] if items is None else [items]
    return list(items)


def keep_as_list(record: object, field: str) -> None:
    """`as_list` for a field of a frozen dataclass. A list or tuple stays what it is, so that records compare alike."""
    if not isinstance(items := getattr(record, field), list | tuple):
        object.__setattr__(record, field, as_list(items))


def as_unicode(text: str) -> str:
    """An argument or a variable may hold bytes that are not text. They become escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def visible(text: str, *, keep_layout: bool = False) -> str:
    """Text that a terminal will show and not obey."""
    if text.isprintable():
        return text
    return re.sub(f"[{_UNSAFE}]" if keep_layout else rf"[{_UNSAFE}\t\n]", lambda found: ascii(found[0])[1:-1], text)


def width_of(text: str) -> int:
    """In a terminal, where some characters take two cells and some none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def column_list(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def literal(text: str) -> str:
    """Text without a NUL, quoted for SQL."""
    return "'" + text.replace("'", "''") + "'"


def as_typed(name: str) -> str:
    """As it must be written in a list of names."""
    return quoted(name) if "," in name or '"' in name else name


def unquoted_name(typed: str) -> str:
    """The inverse of `quoted`. A name without quotes stays as it is."""
    inner = re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', typed)
    return inner[1].replace('""', '"') if inner else typed


def split_names(text: str) -> list[str]:
    """The parts of `a,"b,c"`, each as it was typed."""
    return _NAME_IN_LIST.findall(f",{text}")
