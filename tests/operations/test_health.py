"""`report`: what it finds, what its pages say, and how a browser takes them."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from sverify_cli import Project
from tests.browser import chromium
from tests.feeds import STARTED, night, shop
from tests.support import write

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def deliver(cli, days_ago, content, status=0):
    cli(f"replace t {write('t.csv', content)} --create --key id --if-changed --time", night(days_ago), status=status)


def found(cli, flags=""):
    return {table["name"]: table for table in cli(f"report --json {flags}").json["tables"]}


def stamp(days_ago):
    return f"{night(days_ago):%FT%TZ}"


@pytest.fixture(autouse=True)
def one_day(monkeypatch):
    """Midnight may pass while the tests run."""
    monkeypatch.setattr("sverify_cli.operations.health.now", lambda: STARTED)


@pytest.fixture
def week(cli):
    deliver(cli, 6, "id,x\n1,secret\n")
    cli("refresh", write("v.sql", "SELECT * FROM t"), write("w.sql", "SELECT * FROM v"))
    deliver(cli, 5, "id,x\n1,secret\n")
    deliver(cli, 3, "id,x\n1,secret\n1,secret\n", status=3)
    deliver(cli, 3, "id,x\n1,b\n2,secret\n")
    for days_ago in (2, 1):
        deliver(cli, days_ago, "id,x\n2,secret\n2,secret\n", status=3)
    return cli


@pytest.fixture
def marked_up(week, monkeypatch):
    monkeypatch.setenv("SVERIFY_USER", MARKUP)
    week(f"source init {'n' * 128}", write('<b>"it\'s".csv', f"{MARKUP}\n1\n"), "-m", MARKUP + "x" * 5000)
    week("report -o health.html")
    return week


def test_it_says_what_is_broken_since_when_and_what_depends_on_it(week):
    tables = found(week, "--since 7d")
    assert [(each["state"], each["since"], each["dependents"]) for each in tables.values()] == [
        ("refused", stamp(2), ["v", "w"]),
        ("behind", stamp(3), ["w"]),
        ("behind", None, []),
    ]
    days = ["unknown", "changed", "unchanged", "nothing", "mended", "refused", "refused", "nothing"]
    assert tables["t"]["days"] == days
    assert found(week, f"--since {night(3):%F}")["t"]["days"] == days[-4:]
    assert (
        f"| `t` | ✕ Refused | {night(2):%F %R} | Several rows had the same key. `repeated-key` | `v`, `w` |"
        in week("report").out
    )


def test_its_charts_have_the_rows_of_each_day_and_the_changes_of_each_version(week):
    table = Project().report(since="4d").tables[0]
    assert table.row_counts == [1, 2, 2, 2, 2]
    assert list(table.changes.values()) == [(1, 1, 0)]


def test_a_day_that_gc_has_forgotten_is_not_one_when_nothing_came(week):
    week("gc t --keep 1")
    assert found(week, "--since 5d")["t"]["days"][:3] == ["unknown", "unknown", "changed"]


def test_a_source_is_overdue_from_when_its_time_ran_out(cli):
    deliver(cli, 5000, "id\n1\n")
    assert Project().report()
    table = found(cli, "--max-age 2d --since 99999999d")["t"]
    assert (table["state"], table["since"], table["days"][0]) == ("too-old", stamp(4998), "changed")
    assert len(table["days"]) <= 370


def test_it_reads_no_row_and_shows_no_value(week):
    for file in Path(".sverify/tables").rglob("*.parquet"):
        file.unlink()
    for name in ("health.html", "health.md"):
        week(f"report -o {name}")
        assert "secret" not in Path(name).read_text()
    week.refused("report -o health.pdf", code="usage", status=2)


def test_users_text_stays_text(marked_up):
    page = Page("health.html")
    assert page.tags.isdisjoint({"img", "script"})
    assert all(re.fullmatch(r"#table-\w+", address) for address in page.addresses)
    assert MARKUP in page.text
    assert '<b>"it\'s".csv' in page.text


def test_the_graph_shows_an_input_that_is_gone_and_a_project_may_be_empty(week):
    week("source drop t --yes")
    week("report -o health.html")
    assert "Dropped" in Page("health.html").text
    for name in "vw":
        week(f"source drop {name} --yes")
    assert "no tables" in week("report -o health.html").out


@pytest.mark.browser
def test_a_browser_loads_every_page_with_no_error_and_no_request(marked_up):
    shop("shop", nights=5).report(since="400d").write("shop.html")
    marked_up("changes t --since 0 -o diff.html")
    marked_up("refresh --dry-run --report preview.html")
    with chromium() as tab:
        for name in ("health.html", "shop.html", "diff.html", "preview.html"):
            backgrounds = set()
            for width, scheme in ((1200, "light"), (360, "dark")):
                tab.open(name, width, scheme)
                tab.evaluate("[...document.querySelectorAll('details')].map(each => each.open = true)")
                assert tab.evaluate("document.documentElement.scrollWidth") <= width, name
                assert [each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")] == [
                    Path(name).resolve().as_uri()
                ]
                assert tab.seen("Log.entryAdded") + tab.seen("Runtime.exceptionThrown") == []
                backgrounds.add(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert len(backgrounds) == 2
        tab.open("health.html", 360)
        assert "t\n✕ Refused" in tab.evaluate("document.querySelector('article').innerText")
        assert tab.evaluate("document.querySelector('article').getBoundingClientRect().bottom") < 640
