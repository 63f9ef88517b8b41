"""How SQL fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sverify_cli.errors import UsageError

_DEEPEST_RECURSION = 20_000


class SqlError(UsageError):
    code = "bad-sql"

    def __init__(self, reason: str, code: str | None = None, *, hint: str = "", label: str = "") -> None:
        """`label` says whose SQL it is."""
        super().__init__(f"{label}: {reason}" if label else reason, code, hint=hint)
        self.reason = reason


@contextmanager
def deep_trees(label: str = "") -> Iterator[None]:
    """Room to walk a syntax tree, which may nest deeper than Python's default allows."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_RECURSION))
    try:
        yield
    except RecursionError:
        raise SqlError("the SQL is nested too deeply.", hint="Flatten it.", label=label) from None
