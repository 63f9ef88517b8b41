"""A record together with where it was found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from sverify_cli.contracts.record import Contract, parse_record
from sverify_cli.errors import InvalidContract, UsageError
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
            raise UsageError(
                f"{self.location} is an ODCS file, which records no plan and no source versions.",
                "no-lineage",
                hint="Name a contract that `contract record` or a view made.",
            )
        if self.kind == "view":  # Our own log needs no validation, whose library is slow to load.
            return Contract.from_record(self.record)
        with self._naming_it():
            return Contract.from_json(self.text)

    def odcs(self, object: str | None = None) -> "OdcsContract":
        """An ODCS file as an `OdcsContract`, of one object if that is named. Raises ValueError if it is not valid."""
        from sverify_cli.contracts.odcs.contract import OdcsContract

        if self.kind != "odcs":
            raise not_odcs(self.location)
        with self._naming_it():
            contract = OdcsContract.parse(self.text)
            if faults := contract.faults():
                raise InvalidContract("the file is not valid ODCS:" + "".join(f"\n  {fault}" for fault in faults))
            return contract.choose(object)

    def promises(self, object: str | None = None) -> "Contract | OdcsContract":
        """`contract` or `odcs`, whichever it is."""
        return self.odcs(object) if self.kind == "odcs" or object is not None else self.contract

    @contextmanager
    def _naming_it(self) -> Iterator[None]:
        try:
            yield
        except (InvalidContract, UsageError) as error:
            raise type(error)(f"{self.location}: {error.problem}", error.code, hint=error.hint) from None

    def noting_staleness(self) -> Self:
        """Give a notice if it is stale."""
        if self.stale:
            notice(f"the contract of {self.location} is stale: {self.stale}.")
        return self


def not_odcs(location: str) -> UsageError:
    return UsageError(
        f"{location} is not an ODCS file, so it has no object to pick.", "no-object", hint="Leave out --object."
    )


def no_record(location: str, why: str) -> InvalidContract:
    return InvalidContract(f"{location} has no contract: {why}.", "no-record")
