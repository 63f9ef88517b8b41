"""What people type: names, and lists of them. Nothing here is slow to import."""

import os
import re
from collections.abc import Iterable
from typing import Any, Literal

Policy = Literal["error", "quarantine", "hold"]
FilePath = str | os.PathLike[str]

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


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def unquoted_name(typed: str) -> str:
    """The inverse of `quoted`. A name without quotes stays as it is."""
    inner = re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', typed)
    return inner[1].replace('""', '"') if inner else typed


def split_names(text: str) -> list[str]:
    """The parts of `a,"b,c"`, each as it was typed."""
    return _NAME_IN_LIST.findall(f",{text}")
