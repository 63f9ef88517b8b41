"""`contract validate`: what it finds out about a contract and its rows, and the same as JUnit XML."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sverify_cli.connectors.lookup import find, rows_at, stored_rows
from sverify_cli.contracts import Finding, Malformed
from sverify_cli.contracts.record import Contract, Found, warnings
from sverify_cli.errors import InvalidContract, SverifyError, UsageError, listed, without_passwords
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.local import recording_undo
from sverify_cli.locations.locate import STANDARD_STREAM, locate, names_table, require_not_input, require_stdin_once
from sverify_cli.locations.location import database_at
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import FilePath, visible

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.check import Outcome

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class NotChecked(NamedTuple):
    rule: str
    reason: str


@dataclass
class Validation:
    """What was found out about one contract."""

    location: str
    strict: bool
    is_odcs: bool = False
    faults: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    stale: str | None = None
    rules: list[str] = field(default_factory=list)
    """What it promises, as reports show it."""
    listed: list[str] = field(default_factory=list)
    """What an ODCS contract says only to people."""
    rows: Bag | None = None
    outcomes: list[Outcome[Any]] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    """The rules that could not be run on the rows, each with the reason."""
    error: SverifyError | None = None
    """Why the record, or its rows, could not be checked."""

    @property
    def broken(self) -> list[Outcome[Any]]:
        """The outcomes of the rules that do not hold."""
        return [outcome for outcome in self.outcomes if outcome.is_broken]

    def explain(self, outcome: Outcome[Any]) -> str:
        """Why a rule is broken, with its first rows."""
        assert self.rows is not None
        return outcome.explain(self.rows)

    def _fails(self, outcome: Outcome[Any]) -> bool:
        return outcome.is_broken and (self.strict or not outcome.is_warning)

    @property
    def _is_faulty(self) -> bool:
        return bool(self.faults or self.stale or (self.strict and self.warnings))

    @property
    def exit_status(self) -> int:
        """0 if it is valid, 1 if not, and that of `error` if it could not be checked."""
        return self.error.exit_status if self.error else int(self._is_faulty or any(map(self._fails, self.outcomes)))

    @property
    def valid(self) -> bool:
        """Whether everything that was asked for was checked, and holds."""
        return not self.exit_status

    @property
    def verdict(self) -> Literal["valid", "broken", "stale", "invalid", "incomplete"]:
        """The outcome in a word."""
        if self.valid:
            return "valid"
        if any(map(self._fails, self.outcomes)):
            return "broken"
        if self.error and self.not_checked:
            return "incomplete"
        return "stale" if self.stale and not self.faults else "invalid"

    def _cases(self) -> Iterator[tuple[str, str | None, str]]:
        """Each JUnit case's name, tag and text. There is a failure or an error exactly when it is not valid."""
        faults = [*map(str, self.faults), *([f"stale: {self.stale}"] if self.stale else [])]
        text = "\n".join([*faults, *(f"warning: {warning}" for warning in self.warnings)])
        if self.error and not self.not_checked:
            yield "contract", "error", f"{self.error}\n{text}".rstrip()
        else:
            yield "contract", "failure" if self._is_faulty else "system-out" if text else None, text
        for outcome in self.outcomes:
            tag = "failure" if self._fails(outcome) else "system-out" if outcome.is_broken else None
            yield str(outcome.rule), tag, self.explain(outcome) if tag else ""
        for rule, reason in self.not_checked:
            yield rule, "error" if self.error else "skipped", f"not checked: {reason}"
        if self.rows is None:
            why = "its rows could not be checked" if self.error else "no rows were given"
            yield from ((rule, "skipped", f"not checked: {why}") for rule in self.rules)
        yield from ((rule, "skipped", "listed only") for rule in self.listed)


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

    def junit(self) -> bytes:
        """The report as JUnit XML: a suite for each contract, with a case for its shape and one for each rule."""
        root = Element("testsuites", name="sverify-cli contract validate")
        for result in self.results:
            location = visible(result.location, keep_layout=True)
            suite = SubElement(root, "testsuite", name=location)
            for name, tag, said in result._cases():
                case = SubElement(suite, "testcase", classname=location, name=visible(name, keep_layout=True))
                if tag:
                    text = visible(said, keep_layout=True)
                    SubElement(case, tag, {} if tag == "system-out" else {"message": text.split("\n")[0]}).text = text
        for element in (root, *root):
            element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTS.items()}
        indent(root)
        return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


@dataclass
class Validator:
    """Its fields are the flags of `contract validate`."""

    project: ProjectDirectory
    at: int | None
    strict: bool
    on_stored_rows: bool
    data: FilePath | None
    options: ReadOptions
    object: str | None
    skip_unsupported: bool
    spark: str | None
    _read: dict[tuple[str, ...], Bag] = field(default_factory=dict)

    def validate(self, locations: Sequence[FilePath], junit: FilePath | None) -> ValidationReport:
        if not locations:
            raise UsageError("name at least one contract to validate.")
        if self.spark is None and self.on_stored_rows and self.data is not None:
            raise UsageError("--rows and --data each say which rows to check.", hint="Give one of them.")
        if self.spark is not None and not self.on_stored_rows and self.data is None:
            raise UsageError("--spark says where to check rows.", hint="Say which, with --rows or --data.")
        if self.spark is not None and replace(self.options, table=None) != ReadOptions():
            raise UsageError("Spark reads the rows itself.", hint="Leave out the options that say how to read a file.")
        require_stdin_once([*locations, self.data])
        if junit == STANDARD_STREAM:
            raise UsageError("--junit needs a file, since stdout has the report.", hint="Name one.")
        if target := None if junit is None else locate(junit):
            target.require_writable()
            require_not_input(target, filter(None, [*locations, self.data]), "--junit")
        report = ValidationReport([self._validate(os.fspath(location)) for location in locations])
        if target:
            with recording_undo(None):  # It tells why a transaction failed.
                target.write(report.junit())
        return report

    def _validate(self, word: str) -> Validation:
        result = Validation(without_passwords(word), self.strict)
        try:
            found = find(word, self.project, self.at, self.options.table)
            result.stale, result.is_odcs = found.stale, found.kind == "odcs"
            result.warnings = [] if result.is_odcs else list(warnings(found.record))
            if isinstance(contract := found.promises(self.object), Contract):
                self._check_record(word, found, contract, result)
            else:
                self._check_odcs(word, found, contract, result)
        except InvalidContract as error:
            result.faults = error.faults if isinstance(error, Malformed) else [Finding("$", str(error))]
        except SverifyError as error:
            result.error = error
        return result

    def _check_record(self, word: str, found: Found, contract: Contract, result: Validation) -> None:
        result.rules = list(map(str, contract.rules))
        if self.spark is not None:
            from sverify_cli.connectors.spark.cluster import check_on_spark, given_table, stored_table

            table = stored_table(word, found, self.at) if self.data is None else given_table(self.data, self.project)
            self._conclude(result, *check_on_spark(self.spark, table, contract.rules))
        elif (rows := self._rows(word, found)) is not None:
            from sverify_cli.rules.check import check

            self._conclude(result, rows, check(rows, contract.rules))

    def _check_odcs(self, word: str, found: Found, contract: OdcsContract, result: Validation) -> None:
        if self.spark is not None:
            raise UsageError(f"{found.location} is ODCS, whose rules run only here.", hint="Leave out --spark.")
        if data := os.fspath(self.data or ""):
            contract = contract.about(self.options.table or re.split("[@.]", PurePath(data).name)[0])
        for rule in contract.rules:
            (result.listed if rule.is_prose else result.rules).append(str(rule))
        if (rows := self._rows(word, found, contract.text_columns)) is not None:
            from sverify_cli.contracts.odcs.check import check, undescribed

            if extra := undescribed(contract, rows):
                result.warnings.append(Finding("$.schema", f"it does not mention the column(s) {listed(extra)}."))
            is_table = names_table(data, self.project.names())
            origin = data.partition("@")[0] if is_table else database_at(locate(data), self.options.table)
            self._conclude(result, rows, check(contract, rows, self.project, origin))

    def _conclude(self, result: Validation, rows: Bag, outcomes: Sequence[Outcome[Any]]) -> None:
        result.rows, result.outcomes = rows, [each for each in outcomes if not each.error]
        result.not_checked = [NotChecked(str(each.rule), each.reason) for each in outcomes if each.error]
        if result.not_checked and not self.skip_unsupported:
            problem = f"{result.location}: {len(result.not_checked)} rule(s) could not be checked."
            raise UsageError(problem, "not-checked", hint="Pass --skip-unsupported to go by the others.")

    def _rows(self, word: str, found: Found, text_columns: tuple[str, ...] = ()) -> Bag | None:
        if self.on_stored_rows:
            return stored_rows(word, found, self.project, self.at, self.options.table)
        if self.data is None:
            return None
        if text_columns not in self._read:
            if self._read and not names_table(self.data, self.project.names()) and locate(self.data).is_stream:
                raise UsageError(f"{word} types the columns otherwise, and a pipe is read once.", hint="Give a file.")
            self._read[text_columns] = rows_at(self.data, self.project, self.options, text_columns)
        return self._read[text_columns]
