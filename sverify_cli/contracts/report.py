"""What `contract validate` found, and the same as JUnit XML."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sverify_cli.contracts.record import Finding
from sverify_cli.errors import SverifyError
from sverify_cli.words import visible

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.outcome import Outcome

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
