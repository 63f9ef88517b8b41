"""Validating a record, and checking its promises on rows."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING

from sverify_cli.connectors.lookup import find, rows_at, stored_rows
from sverify_cli.contracts.found import Found, not_odcs
from sverify_cli.contracts.record import Contract, Finding, faults, promised, require_readable, warnings
from sverify_cli.contracts.report import NotChecked, Validation, ValidationReport
from sverify_cli.errors import InvalidContract, SverifyError, UsageError, listed, without_passwords
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations import undo
from sverify_cli.locations.database import database_at
from sverify_cli.locations.locate import STANDARD_STREAM, locate, names_table, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.rules.model import Rule
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.rows.bag import Bag


@dataclass
class Validator:
    project: ProjectDirectory
    at: int | None = None
    strict: bool = False
    on_stored_rows: bool = False
    data: FilePath | None = None
    """Other rows to check the promises on."""
    options: ReadOptions = field(default_factory=ReadOptions)
    object: str | None = None
    skip_unsupported: bool = False
    spark: str | None = None
    """The address of the Spark Connect server that is to check the rows."""
    _read: "dict[tuple[str, ...], Bag]" = field(default_factory=dict, init=False)

    def validate(self, locations: Sequence[FilePath], junit: FilePath | None = None) -> ValidationReport:
        if not locations:
            raise UsageError("name at least one contract to validate.")
        if self.spark is not None:
            if not self.on_stored_rows and self.data is None:
                raise UsageError("--spark says where to check rows.", hint="Say which, with --rows or --data.")
            if replace(self.options, table=None) != ReadOptions():
                raise UsageError(
                    "Spark reads the rows itself.", hint="Leave out the options that say how to read a file."
                )
        elif self.on_stored_rows and self.data is not None:
            raise UsageError("--rows and --data each say which rows to check.", hint="Give one of them.")
        require_stdin_once([*locations, self.data])
        target = None if junit is None else self._report_file(junit, [*locations, *filter(None, [self.data])])
        report = ValidationReport([self._validate(os.fspath(location)) for location in locations])
        if target:
            with undo.recording(None):  # It tells why a transaction failed.
                target.write(report.junit())
        return report

    def _report_file(self, junit: FilePath, inputs: Sequence[FilePath]) -> Location:
        if os.fspath(junit) == STANDARD_STREAM:
            raise UsageError("--junit needs a file, since stdout has the report.", hint="Name one.")
        target = locate(junit)
        target.require_writable()
        for word in inputs:
            try:
                is_input = target.is_same(locate(word))
            except UsageError:  # It is reported with its contract.
                continue
            if is_input:
                raise UsageError(f"--junit would overwrite {target}, which is to be read.", hint="Name another file.")
        return target

    def _validate(self, location: str) -> Validation:
        result = Validation(without_passwords(location), self.strict)
        try:
            found = find(location, self.project, self.at, self.options.table)
            (self._validate_odcs if found.kind == "odcs" else self._validate_record)(location, found, result)
        except InvalidContract as error:
            result.faults = [Finding("$", str(error))]
        except SverifyError as error:
            result.error = error
        return result

    def _validate_record(self, word: str, found: Found, result: Validation) -> None:
        if self.object is not None:
            raise not_odcs(found.location)
        result.stale, record = found.stale, found.record
        require_readable(record)
        result.faults, result.warnings = faults(record), list(warnings(record))
        if result.faults:
            return
        rules = promised(Contract.from_record(record))
        result.promises, result.rules = len(rules), list(map(str, rules))
        if self.spark is not None:
            self._check_on_spark(self.spark, word, found, rules, result)
        elif (rows := self._rows(word, found)) is not None:
            from sverify_cli.rules.check import check

            result.outcomes, result.rows = [*check(rows, rules)], rows

    def _check_on_spark(self, address: str, word: str, found: Found, rules: list[Rule], result: Validation) -> None:
        from sverify_cli.connectors.spark.check import check_on_spark
        from sverify_cli.connectors.spark.tables import given_table, stored_table

        table = stored_table(word, found, self.at) if self.data is None else given_table(self.data, self.project)
        rows, outcomes, unchecked = check_on_spark(address, table, rules)
        result.outcomes, result.rows = [*outcomes], rows
        result.not_checked = [NotChecked(str(rule), reason) for rule, reason in unchecked.items()]
        self._require_all_checked(result)

    def _validate_odcs(self, word: str, found: Found, result: Validation) -> None:
        from sverify_cli.contracts.odcs.contract import OdcsContract

        if self.spark is not None:
            raise UsageError(
                f"{found.location} is an ODCS contract, whose rules run only here.", hint="Leave out --spark."
            )
        contract = OdcsContract.parse(found.text)
        result.is_odcs, result.faults = True, contract.faults()
        if result.faults:
            return
        contract = contract.choose(self.object)
        if self.data is not None:
            contract = contract.about(self.options.table or re.split("[@.]", PurePath(self.data).name)[0])
        result.rules = [str(rule) for rule in contract.rules if not rule.is_prose]
        result.promises, result.listed = len(result.rules), [str(rule) for rule in contract.rules if rule.is_prose]
        if (rows := self._rows(word, found, contract.text_columns)) is not None:
            self._check_odcs(contract, rows, result)

    def _check_odcs(self, contract: "OdcsContract", rows: "Bag", result: Validation) -> None:
        from sverify_cli.contracts.odcs.check import check, undescribed

        word = os.fspath(self.data or "")
        is_table = names_table(word, self.project.names())
        origin = word.partition("@")[0] if is_table else database_at(locate(word), self.options.table)
        outcomes = check(contract, rows, self.project, origin)
        result.outcomes, result.rows = [each for each in outcomes if not each.unchecked], rows
        result.not_checked = [NotChecked(str(each.rule), each.unchecked) for each in outcomes if each.unchecked]
        if extra := undescribed(contract, rows):
            result.warnings.append(Finding("$.schema", f"it does not mention the column(s) {listed(extra)}."))
        self._require_all_checked(result)

    def _require_all_checked(self, result: Validation) -> None:
        if result.not_checked and not self.skip_unsupported:
            raise UsageError(
                f"{result.location}: {len(result.not_checked)} rule(s) could not be checked.",
                "not-checked",
                hint="Pass --skip-unsupported to go by the others.",
            )

    def _rows(self, word: str, found: Found, text_columns: tuple[str, ...] = ()) -> "Bag | None":
        if self.on_stored_rows:
            return stored_rows(word, found, self.project, self.at, self.options.table)
        if self.data is None:
            return None
        if text_columns not in self._read:
            if self._read and not names_table(self.data, self.project.names()) and locate(self.data).is_stream:
                raise UsageError(
                    f"{word} types the columns otherwise, and a pipe is read once.", hint="Give --data a file."
                )
            self._read[text_columns] = rows_at(self.data, self.project, self.options, text_columns)
        return self._read[text_columns]
