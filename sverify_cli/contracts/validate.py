"""Validating a record, and checking its promises on rows."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sverify_cli.contracts import shape
from sverify_cli.contracts.delta_log import is_delta_table
from sverify_cli.contracts.found import Found
from sverify_cli.contracts.locations import find, names_table
from sverify_cli.contracts.record import Contract, require_readable
from sverify_cli.contracts.rules import promised
from sverify_cli.errors import InvalidContract, SverifyError, UsageError
from sverify_cli.formats.options import ReadOptions
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.names import parse_reference

if TYPE_CHECKING:
    from sverify_cli.contracts.check import Outcome
    from sverify_cli.rows.bag import Bag


@dataclass
class Validation:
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
    def exit_status(self) -> int:
        broken = any(outcome.is_broken for outcome in self.outcomes)
        failed = bool(self.faults or self.stale or broken or (self.strict and self.warnings))
        return max(int(failed), self.error.exit_status if self.error else 0)


@dataclass
class Validator:
    project: ProjectDirectory
    at: int | None = None
    strict: bool = False
    on_stored_rows: bool = False
    data: str | None = None
    """Other rows to check the promises on."""
    options: ReadOptions = field(default_factory=ReadOptions)

    def validate(self, location: str) -> Validation:
        result = Validation(location, self.strict)
        try:
            found = find(location, self.project, self.at)
            result.stale, record = found.stale, found.record
            require_readable(record)
            result.faults, result.warnings = shape.faults(record), list(shape.warnings(record))
            if result.faults:
                return result
            rules = promised(Contract.from_record(record))
            result.promises = len(rules)
            if (rows := self._stored_rows(found) if self.on_stored_rows else self._given_rows) is not None:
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

    def _stored_rows(self, found: Found) -> "Bag":
        if found.kind == "delta":
            from sverify_cli.contracts.delta_rows import delta_rows

            return delta_rows(found.location, self.at)
        if found.kind == "view" or (found.kind == "parquet" and Path(found.location).is_file()):
            return rows_at(found.location, self.project, ReadOptions())
        why = "an Iceberg table's rows cannot be read" if found.kind == "iceberg" else "no rows can be read there"
        raise UsageError(f"--rows on {found.location}: {why}. Give the rows as a file, with --data.", "no-rows")


def rows_at(word: str, project: ProjectDirectory, options: ReadOptions) -> "Bag":
    """The rows of a file, a table of the project, or a Delta table."""
    if names_table(word, project):
        from sverify_cli.store.disk import DiskTable

        name, version = parse_reference(word)
        return DiskTable(project, name).read(version)[1]
    if is_delta_table(Path(word)):
        from sverify_cli.contracts.delta_rows import delta_rows

        return delta_rows(word, None)
    from sverify_cli.formats.file_bag import file_bag

    return file_bag(word, options)
