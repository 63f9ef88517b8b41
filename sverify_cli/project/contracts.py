"""Finding, checking and writing contracts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sverify_cli.errors import UsageError
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.project.logs import Files, LogMethods
from sverify_cli.words import FilePath, as_list

if TYPE_CHECKING:
    from sverify_cli.contracts.diff import ContractDiff
    from sverify_cli.contracts.found import Found
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.contracts.record import Contract
    from sverify_cli.contracts.validate import ValidationReport
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.operations.freshness import ContractStatus


class ContractMethods(LogMethods):
    def contract(self, location: FilePath, at: int | None = None) -> Contract:
        """The record of a view, a JSON or Parquet file, or a Delta or Iceberg table. Warns if it is stale."""
        return self.find_contract(location, at).noting_staleness().contract

    def odcs_contract(self, location: FilePath, object: str | None = None) -> OdcsContract:
        """The contract in an ODCS file, or that of one of its objects."""
        return self.find_contract(location).odcs(object)

    def export_contract(
        self, location: FilePath, *, format: str = "odcs", output: FilePath | None = None, at: int | None = None
    ) -> OdcsContract:
        """The columns, key and promises of a source, or of anything with a contract. `output` is a file to write."""
        from sverify_cli.operations.as_odcs import export_contract

        if format != "odcs":
            raise UsageError(f"--format: a contract cannot be exported as {format!r}. Use odcs.")
        return export_contract(location, self.store, at, output)

    def find_contract(self, location: FilePath, at: int | None = None) -> Found:
        """`contract`, with where it was found and whether it is stale."""
        from sverify_cli.contracts.lookup import find

        return find(location, self.store, at)

    def contract_history(self, location: FilePath, at: int | None = None) -> list[Found]:
        """Every record of a Delta table or a view, newest first."""
        from sverify_cli.contracts.lookup import history

        return history(location, self.store, at)

    def contract_schema(self) -> str:
        """The JSON Schema of a record."""
        from sverify_cli.contracts.shape import schema_text

        return schema_text()

    def validate_contracts(
        self,
        *locations: FilePath,
        rows: bool = False,
        data: FilePath | None = None,
        strict: bool = False,
        at: int | None = None,
        options: ReadOptions | None = None,
        object: str | None = None,
        skip_unsupported: bool = False,
        junit: FilePath | None = None,
        spark: str | None = None,
    ) -> ValidationReport:
        """Check records and ODCS files against their schema and, with `rows` or `data`, their promises on rows."""
        from sverify_cli.contracts.validate import Validator
        from sverify_cli.formats.options import ReadOptions

        options = options or ReadOptions()
        validator = Validator(self.store, at, strict, rows, data, options, object, skip_unsupported, spark)
        return validator.validate(locations, junit)

    def record_contract(
        self,
        data: FilePath | None = None,
        *,
        view: str,
        plan: Files,
        source: Sequence[str],
        ensure: Sequence[str] = (),
        output: FilePath | None = None,
        force: bool = False,
        options: ReadOptions | None = None,
    ) -> Contract:
        """Make the contract of an output that another tool made. Each rule of `ensure` is checked on `data` first."""
        from sverify_cli.contracts.recording import Recording
        from sverify_cli.formats.options import ReadOptions

        recording = Recording(view, as_list(plan), as_list(source), as_list(ensure), data, options or ReadOptions())
        return recording.record(self.store, None if output is None else locate(output), force=force)

    def contract_status(self, location: FilePath, *, plan: Files = (), at: int | None = None) -> ContractStatus:
        """Whether an output is still current and, with `plan`, whether these files are still what made it."""
        from sverify_cli.operations.freshness import ContractStatus, source_statuses
        from sverify_cli.operations.refresh.view_file import is_plan

        plans: list[FilePath] = as_list(plan)
        require_stdin_once([location, *plans])
        found = self.find_contract(location, at)
        contract = found.contract
        plan_changed = not is_plan(contract.plan, plans) if plans else None
        return ContractStatus(contract.view, source_statuses(contract, self.store), plan_changed, found.stale)

    def diff_contracts(self, old: FilePath, new: FilePath, *, object: str | None = None) -> ContractDiff:
        """The promises that `new` drops from `old` and adds to it."""
        from sverify_cli.operations.contract_diff import diff_contracts

        return diff_contracts(old, new, self.store, object)
