"""A record together with where it was found."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from sverify_cli.contracts.record import Contract, parse_record
from sverify_cli.errors import InvalidContract, UsageError
from sverify_cli.events import notice

Kind = Literal["json", "parquet", "delta", "iceberg", "view", "database"]


@dataclass(frozen=True)
class Found:
    """A contract, and where it was found."""

    location: str
    kind: Kind
    text: str | bytes
    where: str
    """For people."""
    commit: int | None = None
    """The Delta version or view version that carries it."""
    stale: str | None = None
    """Why the rows may no longer be the ones that the record is about."""

    @property
    def record(self) -> Any:
        """The JSON as it is stored, valid or not."""
        return parse_record(self.text)

    @property
    def contract(self) -> Contract:
        """The record as a `Contract`. Raises ValueError if it is not valid."""
        try:
            return Contract.from_json(self.text)
        except (InvalidContract, UsageError) as error:
            raise type(error)(f"{self.location}: {error}", error.code) from None

    def noting_staleness(self) -> Self:
        """Give a notice if it is stale."""
        if self.stale:
            notice(f"the contract of {self.location} is stale: {self.stale}.")
        return self


def no_record(location: str, why: str) -> InvalidContract:
    return InvalidContract(f"{location} has no contract: {why}.", "no-record")
