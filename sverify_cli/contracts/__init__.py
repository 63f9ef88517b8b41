"""Contracts: our own record and ODCS files. Here is what the readers of both share."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from sverify_cli.errors import InvalidContract

MAX_CONTRACT_SIZE = 4 << 20


class Finding(NamedTuple):
    path: str
    message: str

    @classmethod
    def at(cls, path: Iterable[str | int], message: str) -> Self:
        """A schema's message starts with the value, which may be long."""
        return cls("$" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path), message[-200:])

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Malformed(InvalidContract):
    """A contract departs from its schema."""

    def __init__(self, problem: str, faults: Iterable[Finding]) -> None:
        self.faults = sorted(set(faults))
        super().__init__(problem + "".join(f"\n  {fault}" for fault in self.faults))
