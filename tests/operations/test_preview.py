"""A dry run says what the real run then does."""

import re
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sverify_cli import Guards, Project, SverifyError
from tests.support import store_files, write

NAMES = st.sampled_from("ab")
ROWS = st.lists(st.integers(0, 5), min_size=1, max_size=4)
STEPS = st.one_of(
    st.tuples(st.just("replace"), NAMES, ROWS),
    st.tuples(st.sampled_from(["insert", "delete"]), NAMES, ROWS),
    st.tuples(st.sampled_from(["drop", "set", "refresh"]), NAMES, st.none()),
)


def take(project, step, name, rows):
    """A step that is refused is passed over, as a script may do."""
    lines = list(map(str, rows or ()))
    try:
        {
            "replace": lambda: project.replace(name, pa.table({"n": rows}), create=True),
            "insert": lambda: project.apply(name, insert_row=lines),
            "delete": lambda: project.apply(name, delete_row=lines[:1]),
            "drop": lambda: project.drop(name),
            "set": lambda: project.set(name, require="n < 5"),
            "refresh": lambda: project.refresh(write(project.directory / "v.sql", f"SELECT n + 1 AS n FROM {name}")),
        }[step]()
    except SverifyError as error:
        assert error.exit_status in (2, 3)


def contents(project):
    return {name: Counter(project.source(name).table["n"].to_pylist()) for name in project.tables()}


def rows_in(markdown):
    """For each table, how often each value is shown as added, less how often as removed."""
    shown = {}
    for name, part in re.findall(r"^### `(\w+)`\n(.*?)(?=^### |\Z)", markdown, re.MULTILINE | re.DOTALL):
        shown[name] = Counter()
        for kind, table in re.findall(r"rows? (added|removed)\*\*\n\n((?:\|.*\n)+)", part):
            for value in re.findall(r"^\| (\d+) \|", table, re.MULTILINE):
                shown[name][int(value)] += 1 if kind == "added" else -1
    return shown


@given(
    st.lists(STEPS, max_size=2),
    st.lists(STEPS, min_size=1, max_size=5).filter(lambda steps: sum(len(step[2] or ()) for step in steps) < 7),
)
def test_the_preview_equals_the_real_run_and_that_equals_the_steps_alone(history, steps):
    with TemporaryDirectory() as directory:
        project, alone = Project(Path(directory, "one")), Project(Path(directory, "other"))
        for each in (project, alone):
            for step in [("replace", "a", [1, 2]), *history]:
                take(each, *step)
        before, files, results = contents(project), store_files(project.directory), []
        for dry_run in (True, False):
            assert store_files(project.directory) == files
            with project.transaction(dry_run=dry_run, report=Path(directory, f"{dry_run}.md")) as staged:
                for step in steps:
                    take(staged, *step)
            results.append(staged.result.tables)
            assert list((project.directory / ".sverify/tmp").iterdir()) == []
        for step in steps:
            take(alone, *step)
        after = contents(project)
        assert (results[0], after) == (results[1], contents(alone))
        assert [project.settings(name) for name in after] == [alone.settings(name) for name in after]
        assert [project.entry(name).version for name in after] == [alone.entry(name).version for name in after]

        dropped = [table.name for table in results[0] if table.action == "dropped"]
        predicted = {name: rows for name, rows in before.items() if name not in dropped}
        for name, change in rows_in(Path(directory, "True.md").read_text()).items():
            predicted[name] = predicted.get(name, Counter()) + change
        assert predicted == after


@pytest.fixture
def views(orders):
    write("views/big.sql", "SELECT * FROM orders WHERE amount > 10")
    write("views/total.sql", "-- ensures: total < 33\nSELECT sum(amount) AS total FROM big")
    write("views/ids.sql", "SELECT id FROM big")
    write("views/twice.sql", "SELECT 2 * total AS total FROM total")
    orders("refresh views")
    return orders


def test_a_dry_refresh_goes_downstream_and_past_failures(views):
    write("views/big.sql", "SELECT * FROM orders")
    before = store_files()
    facts = views("refresh big --dry-run --report plan.md --json", status=3).json
    assert [(table["name"], table["inserted"]) for table in facts["tables"]] == [("big", 1), ("ids", 1)]
    assert [(each["code"], each["message"][:6]) for each in facts["failures"]] == [("rule-broken", "total ")]
    plan = Path("plan.md").read_text()
    assert plan.index("What breaks") < plan.index("total < 33") < plan.index("What changes") < plan.index("| 2 | 5 |")
    assert store_files() == before


@pytest.mark.parametrize("named", ["", "views", "big"])
def test_a_dry_refresh_names_the_view_that_a_new_column_would_break(views, named):
    write("views/big.sql", "SELECT id AS number, amount FROM orders WHERE amount > 10")
    shown = views(f"refresh {named} --dry-run", status=3).out
    assert re.search(r"breaks: (views/)?ids\b", shown)
    assert re.search(r"Columns: .*number", shown)


def test_a_dry_refresh_that_breaks_nothing(views):
    assert views("refresh --dry-run").out == "Dry run: 0 table(s) would change.\n"
    write("views/new.sql", "SELECT count(*) AS n FROM ids")
    assert "new: created at v0" in views("refresh views --dry-run").out
    assert "new" not in Project(".").tables()
    for flags in ("--dry-run -o out.csv", "--report plan.md"):
        views.refused(f"refresh big {flags}", status=2, code="usage")


def test_a_rule_that_would_break_at_the_end_leads_the_preview(orders):
    orders.init("lines", "id\n1\n", "--require 'references(id, orders.id)'")
    with pytest.raises(SverifyError), Project(".").transaction(dry_run=True, report="plan.md") as staged:
        staged.apply("lines", insert_row="77")
    assert re.match(
        r"## Dry run: this would fail.\s+### What breaks\s+```text\nlines .*77", Path("plan.md").read_text(), re.S
    )


def test_a_key_that_the_old_rows_repeated_and_new_columns(cli):
    cli.init("t", "id,n\n1,1\n1,2\n2,2\n")
    with Project(".").transaction(dry_run=True, report="plan.md") as staged:
        staged.replace("t", pa.table({"id": [1, 2], "n": [3, 2], "m": [0, 0]}), guards=Guards(allow_new_columns=True))
        staged.set("t", key="id")
    plan = Path("plan.md").read_text()
    assert [
        text for text in ("1 added, 1 updated, 2 removed", "Settings: `key id`", "- Columns:") if text not in plan
    ] == []


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.seen, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.seen.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("suffix", ["md", "html"])
def test_users_text_stays_text(cli, suffix):
    text = "```\n<img src=x> [a](b) | `c` \x1b[2J"
    with pytest.raises(SverifyError), Project(".").transaction(dry_run=True, report=f"plan.{suffix}") as staged:
        staged.init("t", pa.table({"<img>": [text]}), guards=Guards(require="\"<img>\" <> '<img>'"))
        raise SverifyError(text)
    page = Path(f"plan.{suffix}").read_text()
    parsed = Tags(MarkdownIt().enable("table").render(page) if suffix == "md" else page)
    assert not parsed.seen & {"img", "a"}
    assert (parsed.text.count("<img src=x> [a](b) | `c`"), "\x1b" in page) == (2, False)


def test_many_wide_tables_and_failures_fit_a_comment(cli):
    wide = pa.table({f"column_{number}": ["é" * 200] * 20 for number in range(12)})
    with Project(".").transaction(dry_run=True, report="plan.md") as staged:
        for number in range(40):
            staged.init(f"table_{number}", wide)
        for _ in range(14):
            staged.store.stage.note_failure("refused", "é" * 5000)
    plan = Path("plan.md").read_text()
    assert len(plan.encode()) <= 60_000
    assert (plan.count("created at v0"), plan.count("to fit a comment")) == (40, 1)
