"""A validation as JUnit XML: a suite for each contract, and a case for its shape and for each rule."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sverify_cli.contracts.validation import Validation

# What XML cannot hold even as a reference, and what a terminal would obey. A parser would turn \r into \n.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    name: str
    result: Literal["failure", "error", "skipped", "system-out"] | None = None
    text: str = ""


def junit(results: Iterable[Validation]) -> bytes:
    root = Element("testsuites", name="sverify-cli contract validate")
    for result in results:
        location = _as_text(result.location)
        suite = SubElement(root, "testsuite", name=location)
        for case in _cases(result):
            element = SubElement(suite, "testcase", classname=location, name=_as_text(case.name))
            if case.result:
                text = _as_text(case.text)
                summary = {} if case.result == "system-out" else {"message": text.partition("\n")[0]}
                SubElement(element, case.result, summary).text = text
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTS.items()}
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _as_text(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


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
