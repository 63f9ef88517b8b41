from pathlib import Path
from xml.etree import ElementTree

import pytest

from sverify_cli import Project
from tests.contracts.odcs.files import odcs
from tests.support import write


def cases():
    """Each case's name with the tag of its result, once the totals are seen to add up."""
    root = ElementTree.parse("r.xml").getroot()
    for element in (root, *root):
        tags = [child.tag for case in element.iter("testcase") for child in case]
        counts = [len(list(element.iter("testcase"))), *map(tags.count, ("failure", "error", "skipped"))]
        assert [int(element.get(name)) for name in ("tests", "failures", "errors", "skipped")] == counts
    return [(case.get("name"), case[0].tag if len(case) else None) for case in root.iter("testcase")]


@pytest.fixture
def own(orders):
    promises = "--ensure 'amount < 99' --ensure 'unique(id)'"
    orders(f"contract record orders --view v --plan orders.csv --source orders -o c.json {promises}")
    return orders


def test_a_case_for_each_rule_of_our_own_contract(own):
    own("apply orders --insert-row 3,100")
    assert "broken" in own("contract validate c.json --data orders --junit r.xml", status=1).out
    assert cases() == [("contract", None), ("unique(id)", None), ("amount < 99", "failure")]
    assert "id=3, amount=100" in ElementTree.parse("r.xml").find(".//failure").text
    assert Project(".").validate_contracts("c.json", data="orders").junit() == Path("r.xml").read_bytes()


def test_what_was_not_checked_never_looks_passed(own):
    own("contract validate c.json absent.json --junit r.xml", write("bad.json", "{}"), status=2)
    skipped = [("unique(id)", "skipped"), ("amount < 99", "skipped")]
    assert cases() == [("contract", None), *skipped, ("contract", "error"), ("contract", "failure")]
    own("contract validate c.json --data absent.csv --junit r.xml", status=2)
    assert cases() == [("contract", "error"), *skipped]


@pytest.mark.parametrize(
    ("flags", "status", "warning", "custom"),
    [
        ("", 2, "system-out", "error"),
        ("--skip-unsupported", 0, "system-out", "skipped"),
        ("--skip-unsupported --strict", 1, "failure", "skipped"),
    ],
)
def test_the_report_agrees_with_the_exit_status(orders, flags, status, warning, custom):
    odcs("""
    - name: t
      quality:
        - {metric: rowCount, mustBe: 0, severity: warning}
        - {type: custom, engine: soda, implementation: x}
        - {type: text, description: Fine.}
    """)
    orders(f"contract validate c.odcs.yaml --data orders --junit r.xml {flags}", status=status)
    assert cases()[1:] == [("rowCount mustBe 0", warning), ("soda (x)", custom), ("text Fine.", "skipped")]


def test_text_stays_text(cli):
    name = '<a b="&amp;">]]>\x00\x1b[31m\r\n\t\ufffe😀'
    write("t.csv", 'v\n"</failure>\x01\uffff"\n')
    odcs([{"name": "t", "properties": [{"name": name}, {"name": "v", "enum": [{"value": "a"}]}]}])
    assert "\x1b" not in cli("contract validate c.odcs.yaml --data t.csv --junit r.xml", status=1).out
    assert cases()[1] == ('<a b="&amp;">]]>\\x00\\x1b[31m\\r\n\t\\ufffe😀: present', "failure")
    assert 'v="</failure>\\u0001\\uffff"' in ElementTree.parse("r.xml").findall(".//failure")[1].text


@pytest.mark.parametrize("target", ["c.json", "./orders.csv", "-", "absent/r.xml"])
def test_a_report_overwrites_no_input(own, target):
    before = [Path(name).read_bytes() for name in ("c.json", "orders.csv")]
    assert own(f"contract validate c.json --data orders.csv --junit {target}", status=2).out == ""
    assert [Path(name).read_bytes() for name in ("c.json", "orders.csv")] == before
