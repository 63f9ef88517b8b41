"""Reading only a delivery's new lines must never show. Each test holds it against reading the whole file."""

import json
import os
import random
from pathlib import Path

import pytest

from sverify_cli import Project
from sverify_cli.formats import footer, line_scan
from sverify_cli.formats.csv import read as csv_reader
from sverify_cli.operations.write.line_matcher import LineMatcher
from tests.store.test_damage import harms
from tests.support import write

SEEDS = int(os.environ.get("SVERIFY_TEST_SEEDS", "1"))
HEADER = "id,amount,word,note,day,flag"
LINES_FILE = Path("quick/.sverify/cache/t/lines")


def line(number, chance):
    amount = chance.choice(["", f"{chance.randrange(10**6) / 100}", f"{number}.25"])
    note = chance.choice(["a b", '"x, y"', "é" * chance.randrange(200), '""', '5" pipe', '"say ""hi"""', "NA"])
    day = f"2030-01-{number % 28 + 1:02}"
    return f"{number},{amount},{chance.choice(['paid', 'open'])},{note},{day},{chance.choice(['true', 'false'])}"


def lines(count=60):
    chance = random.Random(0)
    return [line(number, chance) for number in range(count)]


class TwoProjects:
    """Two projects that are given the same commands. One never has known lines."""

    def __init__(self, cli, monkeypatch):
        self.cli, self.taken = cli, []
        propose = LineMatcher.propose

        def watched(own):
            proposal = propose(own)
            self.taken.append(proposal is not None)
            return proposal

        monkeypatch.setattr(LineMatcher, "propose", watched)
        monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 1500)
        monkeypatch.setattr(line_scan, "SPAN", 700)
        self._monkeypatch = monkeypatch

    def run(self, command):
        results = []
        for project, smallest in (("plain", 1 << 40), ("quick", 1)):
            self._monkeypatch.setattr(line_scan, "SMALLEST_FILE", smallest)
            Path(project).mkdir(exist_ok=True)
            result = self.cli(f"{command} --project {project}", status=None)
            results.append((result.status, result.data, result.err.replace(f"/{project}/", "/")))
        assert results[0] == results[1], command
        return result

    def start(self, rows, flags="", **shape):
        assert not self.deliver(rows, flags, **shape)

    def deliver(self, rows, flags="", *, header=HEADER, ending="\n", last="\n"):
        """Whether lines were matched."""
        self.taken.clear()
        write("tonight.csv", (ending.join([header, *rows]) + last).encode(errors="surrogateescape"))
        if self.run(f"replace t tonight.csv --create {flags} --json").status == 0:
            self.run("snapshot t --format jsonl")
            changes = [
                self.cli(f"changes t --since previous --project {each}", status=None) for each in ("plain", "quick")
            ]
            assert sorted(changes[0].out.splitlines()) == sorted(changes[1].out.splitlines())
            entries = [Project(each).entry("t") for each in ("plain", "quick")]
            assert entries[0].read_options == entries[1].read_options
        return any(self.taken)


@pytest.fixture
def projects(cli, monkeypatch):
    return TwoProjects(cli, monkeypatch)


ODD_LINES = [
    "900,1,paid,x,2030-01-01,true",
    '900,1.0,"paid",x,2030-01-01,TRUE',
    "901,-0.0,paid,x,2030-01-01,true",
    "901,0.0,paid,x,2030-01-01,true",
    "902,NaN,paid,x,2030-01-01,true",
    "903,oops,paid,x,2030-01-01,true",
    '904,"1,5",paid,x,2030-01-01,true',
    '905,"1,500",paid,x,2030-01-01,true',
    "906,NA,paid,x,2030-01-01,true",
    "907,1,1.23457E+15,x,2030-01-01,true",
    "908,1,two words,x,2030-01-01,true",
    "909,1,paid,\\N,2030-01-01,true",
    "910,1,paid,C:\\new,2030-01-01,true",
    "911,1,paid,x,25/01/2030,true",
    "912,1,paid,x,01/02/2030,true",
    '913,1,paid,"two\nlines",2030-01-01,true',
    '914,1,paid,"open,2030-01-01,true\n915,1,paid,shut",2030-01-01,true',
    '916,1,paid,"never closed,2030-01-01,true',
    "917,1,paid,x,2030-01-01,true\r918,1,paid,x,2030-01-01,true",
    "919,1,paid,x,2030-01-01,true\r920,1,paid,x,2030-01-01,true\n",
    "921,1,paid,\udcff,2030-01-01,true",
    "922,1,paid,\0,2030-01-01,true",
    "\ufeff923,1,paid,x,2030-01-01,true",
    "924,1,paid",
    "925,1,paid,x,2030-01-01,true,more",
    " 926 , 1 ,paid,x,2030-01-01,true",
    "007,1,paid,x,2030-01-01,true",
    "927,$5,paid,x,2030-01-01,true",
    '928,1,="007",x,2030-01-01,true',
    "929,1.250,paid,x,-,true",
    "# a comment,,,,,",
    "Total,9,,,,",
    ",,,,,",
    "",
    HEADER,
]
FLAGS = [
    "--null NA",
    "--strict",
    "--pad-short-rows",
    "--allow-schema-change",
    "--rename word=note --rename note=word",
    "--forget-options",
    "--key id",
    "--if-changed",
    "--trim",
    "--quote none",
    "--comment '#'",
    "--escape backslash",
    "--date-format %d/%m/%Y",
    "--decimal-comma",
    "--max-delete 2",
    "--require 'id < 900'",
    "--dry-run",
]


def edit(rows, chance, fresh):
    at = chance.randrange(len(rows))
    match chance.choice(["update", "insert", "delete", "repeat", "move"]):
        case "update":
            rows[at] = line(fresh, chance)
        case "insert":
            rows.insert(at, line(fresh, chance))
        case "delete":
            del rows[at]
        case "repeat":
            rows.insert(chance.randrange(len(rows)), rows[at])
        case "move":
            rows.insert(chance.randrange(len(rows)), rows.pop(at))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(
    "first", ["", *(pytest.param(each, marks=pytest.mark.slow) for each in ("--any-order", "--all-text"))]
)
def test_no_row_type_notice_or_refusal_changes(projects, first, seed):
    chance, order, rows, taken = random.Random(f"{first}{seed}"), first if "order" in first else "", lines(), 0
    projects.start(rows, first)
    for night in range(25):
        for _ in range(chance.randrange(4)):
            edit(rows, chance, 100 + night)
        if chance.random() < (0.5 if order else 0.05):
            chance.shuffle(rows)
        tonight = list(rows)
        if chance.random() < 0.35:
            tonight.insert(chance.choice([len(rows), chance.randrange(len(rows))]), chance.choice(ODD_LINES))
        flags = f"{order} {chance.choice(FLAGS) if chance.random() < 0.15 else ''}"
        shape = {"ending": chance.choice(["\n"] * 20 + ["\r\n"]), "last": chance.choice(["\n", "\n", "", "\n\n"])}
        taken += projects.deliver(tonight, flags, **shape)
        # The odd line is then a known one, and may be the last.
        if chance.random() < 0.3:
            taken += projects.deliver(chance.choice([tonight, tonight[:-1], tonight[1:]]), order)
        if chance.random() < 0.05:
            projects.run(chance.choice(["apply t --insert-row 0,0,a,b,2030-01-01,true", "restore t@previous"]))
    projects.cli("verify --full --project quick")
    assert taken or SEEDS > 1  # A remembered option can rule it out for good.


@pytest.mark.slow
@pytest.mark.parametrize("odd", ODD_LINES)
def test_an_odd_line_that_comes_stays_and_becomes_the_last(projects, odd):
    rows = lines(40)
    projects.start(rows, "--all-text" if odd.startswith(("#", "Total")) or odd == HEADER else "")
    assert projects.deliver(rows[1:])
    for tonight in ([*rows[1:], odd, rows[0]], [*rows[2:], odd, rows[0]], [*rows[2:], odd]):
        projects.deliver(tonight)


@pytest.mark.slow
@pytest.mark.parametrize("odd", ODD_LINES)
def test_an_odd_line_far_down_a_first_load(projects, odd):
    """Types are inferred on the first night and given on the second, which must not make a line another row."""
    rows = lines(40)
    for tonight in ([*rows[1:], odd, rows[0]], [*rows[2:], odd, rows[0]], [*rows[2:], rows[0]]):
        projects.deliver(tonight)


@pytest.mark.parametrize("order", ["", "--any-order"])
def test_it_is_taken_night_after_night_through_patches_and_snapshots(projects, order):
    chance, rows = random.Random(2), lines()
    projects.start(rows)
    taken = []
    for night in range(20):
        edit(rows, chance, 100 + night)
        rows[chance.randrange(len(rows))] = line(200 + night, chance)
        taken.append(projects.deliver(chance.sample(rows, len(rows)) if order else rows, order))
    # Under --any-order a new snapshot needs the whole file.
    assert sum(taken) >= 20 - bool(order)
    assert len(list(Path("quick").glob(".sverify/cache/t/*.index"))) > 1


@pytest.mark.parametrize(
    "changed",
    [
        {"flags": "--null NA"},
        {"flags": "--rename word=note --rename note=word"},
        {"header": "id,amount,note,word,day,flag"},
    ],
)
def test_known_lines_are_read_again_when_they_mean_something_else(projects, changed):
    projects.start(lines())
    assert not projects.deliver(lines(), **changed)
    assert projects.run("changes t --since 0 --exit-code").status == 1


def test_a_local_spelling_holds_only_while_the_first_lines_show_it(projects):
    days = [f"{number},{number % 12 + 1:02}/03/2030" for number in range(300)]
    projects.deliver(["0,2030-01-01"], header="id,day")
    projects.deliver(["0,25/03/2030", *days], header="id,day")
    projects.deliver(["0,25/03/2030", *days[1:]], header="id,day")
    assert projects.deliver(["0,25/03/2030", *days[2:]], header="id,day")
    assert not projects.deliver(["0,03/25/2030", *days[2:]], header="id,day")
    assert not projects.deliver(days[2:], header="id,day")


def test_a_file_that_is_written_to_meanwhile_is_not_cached(projects, monkeypatch):
    hash_lines = LineMatcher._hash_lines

    def after_an_edit(*arguments):
        with Path("tonight.csv").open("r+b") as file:
            file.seek(len(HEADER) + 1)
            file.write(b"7")
        os.utime("tonight.csv", ns=(0, 0))
        hash_lines(*arguments)

    monkeypatch.setattr(LineMatcher, "_hash_lines", after_an_edit)
    projects.start(lines())
    assert not LINES_FILE.exists()


def test_a_damaged_cache_costs_only_time(projects):
    projects.start(lines())
    content = LINES_FILE.read_bytes()
    exchanged = content[:-32] + content[-16:] + content[-32:-16]
    for harmed in [exchanged, *list(harms(content))[1:]]:
        write(LINES_FILE, harmed)
        assert not projects.deliver(lines()[:-1], "--dry-run")
    write(LINES_FILE, content)
    assert projects.deliver(lines()[:-1], "--dry-run")


def test_a_delivery_still_mends_a_damaged_table(projects):
    projects.start(lines())
    (file,) = Path("quick").glob(".sverify/tables/t/data/*")
    file.write_bytes(file.read_bytes()[::-1])
    write("tonight.csv", "\n".join([HEADER, *lines()[1:], ""]))
    assert "damaged" in projects.cli("replace t tonight.csv --project quick").err
    projects.cli("replace t tonight.csv --project plain")
    projects.run("snapshot t")


def test_a_refusal_under_any_order_shows_rows_in_their_stored_order(projects):
    projects.start(lines())
    assert projects.deliver(lines()[::-1], "--any-order --require 'id < 50'")
    assert "id=50" in projects.run("replace t tonight.csv --any-order --require 'id < 50'").err


NOTES = [f"{number},a b{number}" for number in range(200)]


def test_a_file_that_deletes_is_not_taken_for_the_same_one_that_inserts(projects):
    last = [*NOTES[:2], *NOTES[3:], NOTES[1]]
    for rows in (NOTES, [*NOTES, NOTES[1]], last):
        projects.deliver(rows, "--any-order", header="id,note")
    for command in ("restore t@v0", f"apply t --delete-row '{NOTES[1]}'", f"apply t --insert-row '{NOTES[2]}'"):
        projects.run(command)
    assert not projects.deliver(last, header="id,note")


def test_a_restored_zero_is_not_taken_for_a_negative_one(projects):
    projects.start([*lines(), "901,0.0,paid,x,2030-01-01,true"])
    projects.deliver(tonight := [*lines(), "901,-0.0,paid,x,2030-01-01,true"], "--any-order")
    projects.run("restore t@v0")
    projects.deliver(tonight)
    assert "-0.0" in projects.run("snapshot t").out


def test_a_warning_under_any_order_shows_rows_in_their_stored_order(projects):
    rule = {"type": "library", "metric": "nullValues", "mustBe": 0, "severity": "warning"}
    contract = {"apiVersion": "v3.0.0", "kind": "DataContract", "id": "t", "version": "1", "status": "active"}
    contract["schema"] = [{"name": "t", "properties": [{"name": "id", "quality": [rule]}]}]
    projects.start(NOTES, header="id,note")
    projects.run(f"source set t --require-contract {write('t.odcs.yaml', json.dumps(contract))}")
    projects.deliver(rows := [*NOTES, *(f",x {number}" for number in range(9))], header="id,note")
    projects.deliver(rows[::-1], "--any-order", header="id,note")
    assert "x 0" in projects.run("replace t tonight.csv --any-order").err


@pytest.mark.parametrize(
    ("text", "flags"), [("jane+x@a.org", ""), ("C:\\Notes", ""), ("Apt # 5", ""), ("\\N", "--null '\\N'")]
)
def test_ordinary_text_does_not_rule_it_out(projects, text, flags):
    rows = [*lines(), f"900,1,paid,{text},2030-01-01,true"]
    projects.start(rows, flags)
    assert projects.deliver(rows[1:])


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_under_another_label_is_judged_alike_among_known_lines(projects, monkeypatch, sign, is_large):
    monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 1 << 20)
    monkeypatch.setattr(footer, "SMALL_FILE", 0 if is_large else 1 << 20)
    numbers = [sign**number * (number % 97 + 1) for number in range(1500)]
    rows = [f"shop{number},{each}" for number, each in enumerate(numbers)]
    projects.start(rows[:-1], header="shop,n")
    assert projects.deliver(rows, header="shop,n") == is_large
    write("tonight.csv", "\n".join(["shop,n", *rows, f"All,{sum(numbers)}\n"]))
    assert projects.run("replace t tonight.csv").status == (0 if is_large and sign < 0 else 2)


def test_a_second_table_is_refused_among_known_lines(projects):
    rows = [f"{number:05},shop,open" for number in range(1500)]
    projects.start(rows, header="zip,kind,state")
    write("tonight.csv", "\n".join(["zip,kind,state", *rows, "Closed,,", "code,why,by", "00742,fire,us\n"]))
    assert projects.run("replace t tonight.csv").error.code == "ambiguous-line"
