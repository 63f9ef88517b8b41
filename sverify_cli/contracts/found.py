"""A record together with where it was found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from sverify_cli.contracts.record import Contract, parse_record
from sverify_cli.errors import InvalidContract, SverifyError, UsageError, without_passwords
from sverify_cli.events import notice

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract

Kind = Literal["json", "parquet", "delta", "iceberg", "view", "database", "odcs"]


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
        if self.kind == "odcs":
            problem = f"{self.location} is an ODCS file, which records no plan and no source versions."
            raise UsageError(problem, "no-lineage", hint="Name a contract that `contract record` or a view made.")
        with self._naming_it():  # Our own log needs no validation.
            return Contract.from_record(self.record) if self.kind == "view" else Contract.from_json(self.text)

    def odcs(self, object: str | None = None) -> "OdcsContract":
        """An ODCS file as an `OdcsContract`, of one object if that is named. Raises ValueError if it is not valid."""
        from sverify_cli.contracts.odcs.contract import OdcsContract
        from sverify_cli.contracts.odcs.document import require_valid

        if self.kind != "odcs":
            problem = f"{self.location} is not an ODCS file, so it has no object to pick."
            raise UsageError(problem, "no-object", hint="Leave out --object.")
        with self._naming_it():
            require_valid((contract := OdcsContract.parse(self.text)).document)
            return contract.choose(object)

    def promises(self, object: str | None = None) -> "Contract | OdcsContract":
        """`contract` or `odcs`, whichever it is."""
        return self.odcs(object) if self.kind == "odcs" or object is not None else self.contract

    @contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except SverifyError as error:
            error.problem = without_passwords(f"{self.location}: {error.problem}")
            raise

    def noting_staleness(self) -> Self:
        """Give a notice if it is stale."""
        if self.stale:
            notice(f"the contract of {self.location} is stale: {self.stale}.")
        return self


def no_record(location: str, why: str) -> InvalidContract:
    return InvalidContract(f"{location} has no contract: {why}.", "no-record")
