"""How SQL fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sverify_cli.errors import UsageError

_DEEPEST_RECURSION = 20_000


class SqlError(UsageError):
    code = "bad-sql"


@contextmanager
def deep_trees(label: str) -> Iterator[None]:
    """Room to walk a syntax tree, which may nest deeper than Python's default allows."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_RECURSION))
    try:
        yield
    except RecursionError:
        raise SqlError(f"{label}: the SQL is nested too deeply. Flatten it.") from None
