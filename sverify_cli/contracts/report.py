"""What `contract validate` found, and the same as JUnit XML."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sverify_cli.contracts.record import Finding
from sverify_cli.errors import SverifyError
from sverify_cli.words import visible

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.outcome import Outcome

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class NotChecked(NamedTuple):
    rule: str
    reason: str


@dataclass
class Validation:
    """What was found out about one contract."""

    location: str
    strict: bool
    faults: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    stale: str | None = None
    promises: int = 0
    rows: Bag | None = None
    outcomes: list[Outcome[Any]] = field(default_factory=list)
    error: SverifyError | None = None
    """Why the record, or its rows, could not be checked."""
    _: KW_ONLY
    is_odcs: bool = False
    rules: list[str] = field(default_factory=list)
    """Each of the `promises`, as reports show it."""
    not_checked: list[NotChecked] = field(default_factory=list)
    """The rules that could not be run on the rows, each with the reason."""
    listed: list[str] = field(default_factory=list)
    """What an ODCS contract says only to people."""

    @property
    def broken(self) -> list[Outcome[Any]]:
        """The outcomes of the rules that do not hold."""
        return [outcome for outcome in self.outcomes if outcome.is_broken]

    @staticmethod
    def is_warning(outcome: Outcome[Any]) -> bool:
        """Whether the contract gives a rule so low a severity that it fails only under `strict`."""
        return bool(getattr(outcome.rule, "is_warning", False))

    def explain(self, outcome: Outcome[Any]) -> str:
        """Why a rule is broken, with its first rows."""
        assert self.rows is not None
        return outcome.explain(self.rows)

    @property
    def _has_failed_rule(self) -> bool:
        return any(self.strict or not self.is_warning(outcome) for outcome in self.broken)

    @property
    def exit_status(self) -> int:
        """0 if it is valid, 1 if not, and that of `error` if it could not be checked."""
        failed = bool(self.faults or self.stale or self._has_failed_rule or (self.strict and self.warnings))
        return max(int(failed), self.error.exit_status if self.error else 0)

    @property
    def valid(self) -> bool:
        """Whether everything that was asked for was checked, and holds."""
        return not self.exit_status

    @property
    def verdict(self) -> Literal["valid", "broken", "stale", "invalid", "incomplete"]:
        """The outcome in a word."""
        if self.valid:
            return "valid"
        if self._has_failed_rule:
            return "broken"
        if self.error and self.not_checked:
            return "incomplete"
        return "stale" if self.stale and not self.faults else "invalid"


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

    def junit(self) -> bytes:
        """The report as JUnit XML, with a case for each rule."""
        return _junit(self.results)


class _Case(NamedTuple):
    name: str
    result: Literal["failure", "error", "skipped", "system-out"] | None = None
    text: str = ""


def _junit(results: Iterable[Validation]) -> bytes:
    """A suite for each contract, and a case for its shape and for each rule."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites", name="sverify-cli contract validate")
    for result in results:
        location = visible(result.location, keep_layout=True)
        suite = SubElement(root, "testsuite", name=location)
        for case in _cases(result):
            element = SubElement(suite, "testcase", classname=location, name=visible(case.name, keep_layout=True))
            if case.result:
                text = visible(case.text, keep_layout=True)
                summary = {} if case.result == "system-out" else {"message": text.partition("\n")[0]}
                SubElement(element, case.result, summary).text = text
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTS.items()}
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _cases(result: Validation) -> Iterator[_Case]:
    """A report has a failure or an error exactly when the exit status is not 0."""
    yield _contract_case(result)
    for outcome in result.outcomes:
        if not outcome.is_broken:
            yield _Case(str(outcome.rule))
        else:
            is_failure = result.strict or not result.is_warning(outcome)
            yield _Case(str(outcome.rule), "failure" if is_failure else "system-out", result.explain(outcome))
    for rule, reason in result.not_checked:
        yield _Case(rule, "error" if result.error else "skipped", f"not checked: {reason}")
    if result.rows is None:
        why = "its rows could not be checked" if result.error else "no rows were given"
        yield from (_Case(rule, "skipped", f"not checked: {why}") for rule in result.rules)
    yield from (_Case(rule, "skipped", "listed only") for rule in result.listed)


def _contract_case(result: Validation) -> _Case:
    faults = [*map(str, result.faults), *([f"stale: {result.stale}"] if result.stale else [])]
    text = "\n".join([*faults, *(f"warning: {warning}" for warning in result.warnings)])
    if result.error and not result.not_checked:
        return _Case("contract", "error", f"{result.error}\n{text}".rstrip())
    if faults or (result.strict and result.warnings):
        return _Case("contract", "failure", text)
    return _Case("contract", "system-out" if text else None, text)
