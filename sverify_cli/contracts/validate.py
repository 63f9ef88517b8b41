"""Validating a record, and checking its promises on rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from sverify_cli.contracts import iceberg, shape
from sverify_cli.contracts.found import Found
from sverify_cli.contracts.lookup import find
from sverify_cli.contracts.record import Contract, require_readable
from sverify_cli.contracts.rows_at import rows_at
from sverify_cli.contracts.rules import promised
from sverify_cli.errors import InvalidContract, SverifyError, UsageError, without_passwords
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.locate import locate, locate_directory, require_stdin_once
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.contracts.check import Outcome
    from sverify_cli.rows.bag import Bag


@dataclass
class Validation:
    """What was found out about one contract."""

    location: str
    strict: bool
    faults: list[shape.Finding] = field(default_factory=list)
    warnings: list[shape.Finding] = field(default_factory=list)
    stale: str | None = None
    promises: int = 0
    rows: "Bag | None" = None
    outcomes: "list[Outcome]" = field(default_factory=list)
    error: SverifyError | None = None
    """Why the record, or its rows, could not be checked."""

    @property
    def broken(self) -> "list[Outcome]":
        """The outcomes of the rules that do not hold."""
        return [outcome for outcome in self.outcomes if outcome.is_broken]

    @property
    def exit_status(self) -> int:
        """0 if it is valid, 1 if not, and that of `error` if it could not be checked."""
        failed = bool(self.faults or self.stale or self.broken or (self.strict and self.warnings))
        return max(int(failed), self.error.exit_status if self.error else 0)

    @property
    def valid(self) -> bool:
        """Whether everything that was asked for was checked, and holds."""
        return not self.exit_status

    @property
    def verdict(self) -> Literal["valid", "broken", "stale", "invalid"]:
        """The outcome in a word."""
        if self.valid:
            return "valid"
        return "broken" if self.broken else "stale" if self.stale and not self.faults else "invalid"


@dataclass(frozen=True)
class ValidationReport:
    """What `contract validate` found. It is true only if every contract is valid."""

    results: list[Validation]

    def __bool__(self) -> bool:
        return self.valid

    @property
    def valid(self) -> bool:
        """Whether every contract is valid."""
        return not self.exit_status

    @property
    def exit_status(self) -> int:
        """The highest of the results'."""
        return max(result.exit_status for result in self.results)

    @property
    def errors(self) -> list[SverifyError]:
        """Why some could not be checked: each reason once, the gravest first."""
        distinct = {str(result.error): result.error for result in self.results if result.error}
        return sorted(distinct.values(), key=lambda error: -error.exit_status)


@dataclass
class Validator:
    project: ProjectDirectory
    at: int | None = None
    strict: bool = False
    on_stored_rows: bool = False
    data: FilePath | None = None
    """Other rows to check the promises on."""
    options: ReadOptions = field(default_factory=ReadOptions)

    def validate(self, locations: Sequence[FilePath]) -> ValidationReport:
        if not locations:
            raise UsageError("name at least one contract to validate.")
        if self.on_stored_rows and self.data is not None:
            raise UsageError("--rows and --data each say which rows to check. Give one of them.")
        require_stdin_once([*locations, self.data])
        return ValidationReport([self._validate(os.fspath(location)) for location in locations])

    def _validate(self, location: str) -> Validation:
        result = Validation(without_passwords(location), self.strict)
        try:
            found = find(location, self.project, self.at, self.options.table)
            result.stale, record = found.stale, found.record
            require_readable(record)
            result.faults, result.warnings = shape.faults(record), list(shape.warnings(record))
            if result.faults:
                return result
            rules = promised(Contract.from_record(record))
            result.promises = len(rules)
            if (rows := self._stored_rows(location, found) if self.on_stored_rows else self._given_rows) is not None:
                from sverify_cli.contracts.check import check

                result.outcomes, result.rows = check(rows, rules), rows
        except InvalidContract as error:
            result.faults = [shape.Finding("$", str(error))]
        except SverifyError as error:
            result.error = error
        return result

    @cached_property
    def _given_rows(self) -> "Bag | None":
        return None if self.data is None else rows_at(self.data, self.project, self.options)

    def _stored_rows(self, word: str, found: Found) -> "Bag":
        if found.kind == "delta":
            from sverify_cli.contracts.delta_rows import delta_rows

            return delta_rows(locate_directory(word, "a Delta table"), self.at)
        if found.kind == "iceberg" and not (location := locate(word)).is_stream:
            from sverify_cli.contracts.iceberg_rows import iceberg_rows

            return iceberg_rows(iceberg.current_metadata(location) or location)
        if found.kind == "database":
            return rows_at(word, self.project, ReadOptions(table=self.options.table))
        if found.kind == "view" or (found.kind == "parquet" and not locate(word).is_stream):
            return rows_at(found.location, self.project, ReadOptions())
        raise UsageError(
            f"--rows on {found.location}: no rows can be read there. Give the rows as a file, with --data.", "no-rows"
        )
