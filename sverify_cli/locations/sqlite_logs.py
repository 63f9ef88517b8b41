"""The file beside a SQLite database without which a copy of it may lack commits, or hold half a transaction."""

from collections.abc import Callable
from contextlib import suppress
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.database import SQLITE_SIGNATURE
from sverify_cli.locations.location import Location, TreeLocation

# A log that is not in use is empty, or starts with zeros.
_SIGNATURES = {"-wal": b"\x37\x7f\x06", "-journal": b"\xd9\xd5\x05\xf9"}


def is_wal_database(head: bytes) -> bool:
    return head.startswith(SQLITE_SIGNATURE) and head[18:20] == b"\2\2"


def require_no_log(label: str, open_file: Callable[[], IO[bytes]]) -> None:
    """Refuses a file of a delivery if it is a log that is in use."""
    for suffix, signature in _SIGNATURES.items():
        if label.endswith(suffix):
            with open_file() as file:
                if file.read(len(signature)) == signature:
                    raise _apart(label)


def require_none_beside(location: Location, head: bytes) -> None:
    """For a lone object, which is read from a copy."""
    if head.startswith(SQLITE_SIGNATURE) and isinstance(location, TreeLocation) and location.path is None:
        suffix, start = "-wal" if is_wal_database(head) else "-journal", b""
        log = location.parents()[0] / (location.name + suffix)
        with suppress(UnreadableInput):  # A reader may have the right to one object alone.
            start = log.held_now(len(_SIGNATURES[suffix]))
        if start == _SIGNATURES[suffix]:
            raise _apart(log.label)


def _apart(log: str) -> UnreadableInput:
    return UnreadableInput(
        f"{log} is the log of a SQLite database that was in use, and the two cannot be read together from here. "
        "Name the database by a path on this machine, or send a copy made by VACUUM INTO in place of both."
    )
