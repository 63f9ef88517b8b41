"""Table names, versions and `NAME@V`."""

import re
from numbers import Integral

from sverify_cli.errors import UsageError
from sverify_cli.store.entry import MAX_VERSION

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,127}")


def require_name(name: str) -> str:
    if "@" in name:
        raise UsageError(f"{name!r} names a version, which is read-only. Give the table's name alone.", "bad-name")
    if not NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} is not a table name. Use up to 128 letters, digits, '_' and '-', starting with a letter or '_'.",
            "bad-name",
        )
    return name


def require_version(version: object) -> int:
    if isinstance(version, bool) or not isinstance(version, Integral) or not 0 <= int(version) <= MAX_VERSION:
        raise UsageError(f"{version!r} is not a version. Use a whole number from 0 to {MAX_VERSION}.", "bad-version")
    return int(version)


def parse_version(given: int | str) -> int:
    """3, `3` or `v3`."""
    digits = re.fullmatch(r"v?([0-9]{1,30})", given) if isinstance(given, str) else None
    return require_version(int(digits[1]) if digits else given)


def optional_version(given: int | str | None) -> int | None:
    return None if given is None else parse_version(given)


def parse_reference(text: str) -> tuple[str, int | None]:
    """The name and version in `NAME`, `NAME@3`, `NAME@v3` or `NAME@latest`. None is the current version."""
    name, marked, version = text.partition("@")
    return require_name(name), parse_version(version) if marked and version != "latest" else None
