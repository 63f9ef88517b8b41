"""`diff` on files, pipes and tables."""

import csv
import io
import os
import re
import shlex
import threading
from collections import Counter
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli import Project
from tests.support import public_data, store_files, write

OLD = "id,name,amount\n1,Ann,30\n2,Bob,5\n3,Cy,7\n"
NEW = "id,name,amount\n4,Di,1\n2,Rob,6\n1,Ann,30\n"


@pytest.fixture
def files(cli):
    write("a.csv", OLD)
    write("b.csv", NEW)
    return cli


def test_it_exits_as_diff_does_and_writes_nothing(files):
    assert files("diff a.csv a.csv").out == "_op,id,name,amount\n"
    assert files("diff a.csv b.csv --key id", status=1).out.splitlines()[1:] == [
        "delete,3,Cy,7",
        "update_before,2,Bob,5",
        "update_after,2,Rob,6",
        "insert,4,Di,1",
    ]
    assert sorted(map(str, Path().iterdir())) == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a,b\n1,x\n2,y\n", "b;a\ny;2\nx;1\n"),
        ("a\n1\n1000\n", "a\n1.00\n1.0e+3\n"),
        ("a\n1\n2\n", "a\n1.000\n2.000\n"),
        ("a,b\n1.5,x\n", "a;b\n1,5;x\n"),
        ('a\n"1,200.5"\n', "a\n1200.50\n"),
        ("a\n2030-01-31\n", "a\n31/01/2030\n"),
        ("a\n2030-01-31\n", "a\n2030-01-31T00:00:00\n"),
        ("a,b\n1,true\n", '[{"b": true, "a": 1.0}]'),
        ("a\n742\n", '{"a": "742"}\n'),
        ("a;b\n1.500;x\n2,0;y\n", "a;b\n1.500;x\n2;y\n"),
        ("a;b\n2,5;x\n", "a;b\n2.5;x\n"),
        ("a\n", "[]"),
    ],
)
def test_a_spelling_is_no_difference_in_either_direction(cli, old, new):
    for sides in (f"{write('a', old)} {write('b', new)}", "b a"):
        assert cli(f"diff {sides}").err == ""


@pytest.mark.parametrize(
    ("old", "new", "deleted", "inserted"),
    [
        ("742\n1", "00742\n1", ["742"], ["00742"]),
        ("1.50\n2", "1.50\nx", ["2"], ["x"]),
        ("9007199254740993\n1", "0.5\n1.0", ["9007199254740993.0"], ["0.5"]),
        ("9007199254740993", "9007199254740992", ["9007199254740993"], ["9007199254740992"]),
        ("0.1", "0.10000000000000001", ["0.10000000000000000"], ["0.10000000000000001"]),
        ("1.500", "1500", ["1.5"], ["1500.0"]),
        ("1\n1\n1", "1", ["1", "1"], []),
    ],
)
def test_only_values_differ(cli, old, new, deleted, inserted):
    write("a.csv", f"v\n{old}\n")
    write("b.csv", f"v\n{new}\n")
    for sides, gone, come in (("a.csv b.csv", deleted, inserted), ("b.csv a.csv", inserted, deleted)):
        result = cli(f"diff {sides}", status=1)
        assert result.out.split()[1:] == [*(f"delete,{v}" for v in gone), *(f"insert,{v}" for v in come)]
        assert "columns differ" not in result.err


def test_a_date_in_doubt_is_not_guessed(cli):
    sides = " ".join([write("a.csv", "day\n2030-04-03\n"), write("b.csv", "day\n03/04/2030\n")])
    cli.refused(f"diff {sides}", "--date-format %d/%m/%Y", code="ambiguous-value", status=2)
    cli(f"diff {sides} --date-format %d/%m/%Y")


def test_text_takes_the_types_of_a_file_that_has_some(cli):
    rows = pa.table({"zip": ["742"], "x": pa.array([0.1], pa.float32()), "n": pa.array([1], pa.int8())})
    pq.write_table(rows, "a.parquet")
    cli("diff a.parquet", write("b.csv", "n,x,zip\n1.000,0.1,742\n"))
    cli("diff b.csv a.parquet")
    pq.write_table(rows.set_column(2, "n", pa.array([1])), "c.parquet")
    assert "'n' went from int8 to int64" in cli("diff a.parquet c.parquet", status=1).err


def test_text_that_outgrows_the_others_type_changes_only_its_row(cli):
    prices = pa.array([Decimal("1.50")] * 2)
    pq.write_table(pa.table({"id": [1, 2], "x": pa.array([0.1, 0.2], pa.float32()), "price": prices}), "a.parquet")
    write("b.csv", "id,x,price\n1,0.1,1.5\n2,0.2000000001,1.504\n")
    for sides in ("a.parquet b.csv", "b.csv a.parquet"):
        assert cli(f"diff {sides} --key id --json", status=1).json["updated"] == 1
        cli(f"diff {sides} --key id --tolerance 0.004")


@pytest.mark.parametrize(
    ("other", "flags"),
    [
        ("id,v\n1,1.234\nTotal,1\n", "--skip-footer 1"),
        ("id;v\n1;1,234\n", "--decimal-comma"),
        ("title\nid,v\n1,1.234\n", "--skip-rows 1"),
        ("id~v~x~y\n1~1.234~a~b\n", "--delimiter ~ --drop x"),
    ],
)
def test_an_option_for_one_side(cli, other, flags):
    write("a.csv", "id,v\n1,1.234\n")
    cli(f"diff a.csv {write('b.csv', other)} --drop y --new-options '{flags}'")
    cli(f"diff b.csv a.csv --drop y --old-options '{flags}'")


@pytest.mark.parametrize(
    ("other", "flags", "status"),
    [
        ("id,v\n1,1.234\n2,5\nTotal,1\n", "--skip-footer 1", 1),
        ("id;v\n1;1,234\n", "--decimal-comma", 1),
        ("id;v\n1;1,234\n", "", 2),
    ],
)
def test_an_option_that_suits_one_side_only_is_pointed_out(cli, other, flags, status):
    write("a.csv", "id,v\n1,1.234\n2,5\n")
    assert "--new-options" in cli(f"diff a.csv {write('b.csv', other)} {flags}", status=status).err
    assert "--new-options" not in cli("diff b.csv b.csv", *(flags or "--decimal-comma").split()).err


def test_a_shared_skip_footer_that_takes_a_row_of_one_file_gets_a_notice(cli):
    write("a.csv", "id,v\n1,4\n2,5\n")
    write("b.csv", "id,v\n1,4\n2,5\nTotal,9\n")
    result = cli("diff a.csv b.csv --skip-footer 1", status=1)
    assert result.out.splitlines()[1:] == ["insert,2,5"]
    assert "--skip-footer left out the last line(s) of both a.csv and b.csv, though they are not alike" in result.err
    write("a.csv", "id,v\n1,4\nTotal,4\n")
    assert cli("diff a.csv b.csv --skip-footer 1", status=1).err == ""


def test_a_shared_decimal_comma_for_files_with_other_separators_gets_a_notice(cli):
    write("a.csv", "id,v\n1,1.234\n")
    write("b.csv", "id;v\n1;1,234\n")
    result = cli("diff a.csv b.csv --decimal-comma", status=1)
    assert "--decimal-comma reads 1.234 as 1234 in both a.csv and b.csv, though their separators differ" in result.err
    write("a.csv", "id;v\n1;1,2340\n")
    assert cli("diff a.csv b.csv --decimal-comma").err == ""


def test_a_misspelt_keyword_is_not_passed_over(files):
    with pytest.raises(TypeError, match="unexpected keyword argument 'keys'"):
        Project().diff("a.csv", "b.csv", keys="id")


def test_names_in_another_case_match_in_files_and_differ_between_tables(cli):
    cli.init("a", "id,V\n1,a\n")
    cli.init("b", "ID,v\n1,a\n")
    assert cli("diff a.csv b.csv --stat").out.endswith("no differences\n")
    # --rename would do nothing to a stored table.
    assert "--rename" not in cli("diff a b", status=1).err
    assert "--rename" not in cli.refused("diff a b --key id", code="no-column", status=2).err


def test_a_new_nested_key_changes_only_its_row(cli):
    write("a.jsonl", '{"id": 1, "o": {"x": 1}}\n{"id": 2, "o": {"x": 2}}\n')
    write("b.jsonl", '{"id": 1, "o": {"x": 1}}\n{"id": 2, "o": {"x": 2, "y": 3}}\n')
    result = Project().diff("a.jsonl", "b.jsonl", key="id")
    assert (result.updated, result.schema_change) == (1, None)


def test_columns_that_came_and_went(files):
    write("c.csv", "id,name,city\n1,Ann,Bern\n2,Bob,\n3,Cy,\n")
    result = files("diff a.csv c.csv --json", status=1)
    assert (result.json["added_columns"], result.json["removed_columns"]) == (["city"], ["amount"])
    files(f"diff a.csv c.csv {re.search('--ignore [a-z,]+', result.err)[0]}")
    files.refused("diff a.csv c.csv --key city", "a.csv has no column 'city'", "--rename", code="no-column", status=2)


def test_pipes_and_nothing(files):
    expected = files("diff a.csv b.csv", status=1).out
    os.mkfifo("pipe")
    writer = threading.Thread(target=write, args=("pipe", NEW), daemon=True)
    writer.start()
    assert files("diff - pipe", stdin=OLD, status=1).out == expected
    writer.join()
    assert files("diff a.csv /dev/null --stat", status=1).out == "a.csv → /dev/null: 0 added, 3 removed\n"


def test_tables(files):
    files("source init t a.csv --key id --null NA")
    files("replace t b.csv")
    before, expected = store_files(), files("diff a.csv b.csv --key id", status=1).out
    for sides in ("t@0 t", "t@previous b.csv", "a.csv t@v1"):
        assert files(f"diff {sides}", status=1).out == expected
    assert Project().diff("t", "t@0", key=()).updated is None
    assert files("diff t@0 t --ignore id --stat", status=1).out == "t@v0 → t@v1: 2 added, 2 removed\n"
    remembered = files("diff t - --cells", stdin=NEW.replace("Rob", "NA"), status=1)
    assert remembered.out.splitlines()[1:] == ["2,update,name,Rob,"]
    assert store_files() == before
    files.refused("diff tt@0 t", "Did you mean 't'", code="no-table", status=2)
    files.refused(f"diff {write('t', OLD)} a.csv", "./t", code="ambiguous-location", status=2)


def test_its_rows_can_be_applied(files):
    for number, flags in enumerate(["-o d --format csv --key id", "--json", "-o d --format xlsx --key id"]):
        files(f"source init t{number} a.csv")
        printed = files(f"diff a.csv b.csv {flags}", status=1).data
        files(f"apply t{number} {'d' if '-o' in flags else '-'}", stdin=printed)
        files(f"diff t{number} b.csv")


def test_a_key_that_repeats_still_shows_its_rows(cli):
    write("a.csv", "id,v\n1,a\n1,b\n2,x\n")
    write("b.csv", "id,v\n1,a\n1,c\n2,y\n")
    result = cli("diff a.csv b.csv --key id", status=1)
    assert result.out.split()[1:] == ["delete,1,b", "update_before,2,x", "update_after,2,y", "insert,1,c"]
    assert "repeats among the rows of a.csv" in result.err
    assert "id=1" in result.err


def test_a_terminal_is_told_of_a_key(cli):
    write("a.csv", "group,serial,the code\nx,1,p\nx,2,q\n")
    write("b.csv", "group,serial,the code\nx,3,p\nx,1,q\n")
    advice = re.search(r"Pass (--key .*) to see", cli.terminal("diff a.csv b.csv", NO_COLOR="1"))[1]
    assert shlex.split(advice) == ["--key", "the code"]
    assert cli("diff a.csv b.csv", status=1).err == ""
    assert Project().diff("a.csv", write("c.csv", "group,serial,the code\nx,5,r\n")).suggested_key() is None


def test_a_pipe_gets_the_compact_layout_with_nothing_left_out(cli, monkeypatch):
    def rows(word):
        return "id,same,text\n" + "".join(f"{n},{'s' * 30},{'界' * 40}{word}\n" for n in range(30))

    monkeypatch.setenv("COLUMNS", "50")
    out = cli(f"diff {write('a', rows('old'))} {write('b', rows('new'))} --key id --format table", status=1).out
    assert max(len(line) + line.count("界") for line in out.splitlines()) <= 50
    assert (out.count("~ id: "), out.count("界"), "sss" in out) == (30, 30 * 80, False)


def test_a_terminal_does_not_cut_off_the_difference_in_wide_letters(cli):
    sides = " ".join(write(word, f"id,v\n1,{'界' * 25}{word}\n") for word in ("old", "new"))
    assert "界old → …" in cli.terminal(f"diff {sides} --key id", NO_COLOR="1")


def test_python_takes_arrow_tables(files):
    result = Project().diff(Path("a.csv"), pa.table({"id": [1], "name": ["Ann"], "amount": [31.0]}), key="id")
    assert (result.differs, result.updated, result.deleted, result.columns) == (True, 1, 3, {"amount": 1, "name": 0})
    assert result.table["_op"].to_pylist() == ["delete", "delete", "update_before", "update_after"]


@pytest.mark.parametrize(
    ("arguments", "word", "code"),
    [
        ("a.csv", "two things", "usage"),
        ("a.csv nope.csv", "cannot read nope.csv", "unreadable-input"),
        ("a.csv -", "zero bytes", "unreadable-input"),
        ("- -", "only once", "usage"),
        ("/dev/null /dev/null", "has columns", "unreadable-input"),
        ("a.csv b.csv --key di", "no column 'di'", "no-column"),
        ("a.csv b.csv --rejects r.csv", "--rejects", "usage"),
        ("a.csv b.csv --max-rejects 1", "--max-rejects", "usage"),
        ("a.csv b.csv --stat -o x.csv", "--stat", "usage"),
        ("a.csv b.csv --stat --format json", "--json", "usage"),
        ("a.csv b.csv -o ./b.csv", "would overwrite", "usage"),
        ("a.csv b.csv --new-options '--rejects r.csv'", "--rejects", "usage"),
        ("a.csv b.csv --old-options '--key id'", "takes read options", "usage"),
        ('a.csv b.csv --old-options "\'"', "takes read options", "usage"),
        ("a.csv b.csv --git", "git config", "usage"),
    ],
)
def test_trouble_is_exit_2(files, arguments, word, code):
    assert files.refused(f"diff {arguments}", word, code=code, status=2).out == ""


def records(text):
    return [{name: value or "" for name, value in row.items()} for row in csv.DictReader(io.StringIO(text, newline=""))]


@pytest.mark.slow
def test_sp500_agrees_with_dictionaries(cli):
    """Every ninth pair and those where the header changes; with SVERIFY_TEST_SEEDS, all. Revision 000 is malformed."""
    updates = 0
    for old_file, new_file in pairwise(sorted(public_data("sp500").glob("*.csv"))[1:]):
        if int(new_file.stem) % 9 and new_file.stem not in ("150", "151") and "SVERIFY_TEST_SEEDS" not in os.environ:
            continue
        old, new = (records(file.read_text("utf-8-sig")) for file in (old_file, new_file))
        names = list({**new[0], **old[0]})
        old, new = (Counter(tuple(row.get(name, "") for name in names) for row in rows) for rows in (old, new))
        result = cli(f"diff {old_file} {new_file} --key Symbol --pad-short-rows", status=int(old != new))
        found = {op: Counter() for op in ("delete", "update_before", "update_after", "insert")}
        for row in records(result.out):
            found[row["_op"]][tuple(row[name] for name in names)] += 1
        assert found["delete"] + found["update_before"] == old - new, new_file
        assert found["insert"] + found["update_after"] == new - old, new_file
        symbols = [Counter(row[0] for row in rows.elements()) for rows in (old, new)]
        updated = {row[0] for row in new - old if symbols[0][row[0]] == symbols[1][row[0]] == 1}
        assert {row[0] for row in found["update_after"]} == updated, new_file
        updates += len(updated)
    assert updates > 500


def test_json(files):
    assert files("diff a.csv b.csv --key id --stat --json", status=1).json == {
        "old": "a.csv",
        "new": "b.csv",
        "differs": True,
        "key": ["id"],
        "added_columns": [],
        "removed_columns": [],
        "inserted": 2,
        "deleted": 2,
        "schema_change": None,
        "updated": 1,
        "columns": {"name": 1, "amount": 1},
    }


@pytest.mark.parametrize("old", ["a.csv", "t"])
def test_an_ignored_column_is_never_in_doubt(cli, old):
    cli("source init t", write("a.csv", "id,day\n1,2030-04-03\n"))
    cli(f"diff {old} --ignore day,note", write("b.csv", "id,day,note\n1,03/04/2030,x\n"))


@pytest.mark.parametrize(
    ("values", "cells", "differing"),
    [
        ([2.0, 1.5, 1e-7, None, 0.1, 12e3], ["2", "1.50", "1e-07", "", "0.10000000000000000001", "12E3"], [4, 5]),
        ([2, 7, 1, 2], ["2.0", "007", "1", "2.5"], [1, 3]),
        ([Decimal("1.50")] * 3, ["1.5", "1.504", "123456.5"], [1, 2]),
        ([datetime(2030, 1, 31, 10)] * 2, ["2030-01-31 10:00", "2030-01-31 10:00Z"], [1]),
        ([True, False], ["1", "1"], [1]),
    ],
)
def test_one_word_among_typed_values_changes_only_its_row(cli, values, cells, differing):
    pq.write_table(pa.table({"id": range(len(values) + 1), "v": [*values, values[0]]}), "a.parquet")
    write("b.csv", "id,v\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate([*cells, "oops"])))
    cli("source init t a.parquet")
    for sides, side in (("a.parquet b.csv", "inserts"), ("b.csv a.parquet", "deletes"), ("t b.csv", "inserts")):
        rows = cli(f"diff {sides} --json", status=1).json[side]
        assert rows == [*({"id": n, "v": cells[n]} for n in differing), {"id": len(cells), "v": "oops"}]


def test_of_two_spellings_a_value_takes_its_own(cli):
    cli.init("t", "id,v\n1,2.1\n")
    write("b.csv", "id,v\n2,2.10\n1,2.1\n3,oops\n")
    changed = cli("diff t b.csv --json", status=1).json
    assert (changed["deletes"], [row["v"] for row in changed["inserts"]]) == ([], ["2.10", "oops"])


def test_text_is_not_respelled_where_it_could_mean_something_else(cli):
    cli.init("t", "id,v\n1,1.5\n2,2.0\n")
    write("b.csv", "id;v\n1;1.500\n2;2\n3;oops\n")
    assert [row["v"] for row in cli("diff t b.csv --json", status=1).json["inserts"]] == ["1.500", "oops"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("id,v\n1,2\n3,4,5\n6,7\n", ""),
        ("id,v\n1,2\n2,x\n3,4\n", "--type v=int64"),
        ("id,v\n1,2\nTotal,9\n3,4\n", "--type id=int64"),
        ('{"id": 1, "v": 2}\n{"id": 2, "v": oops}\n{"id": 3, "v": 4}\n', ""),
    ],
)
def test_no_advice_names_rejects(cli, content, flags):
    cli.init("t", "id,v\n1,2\n")
    for old in ("t.csv", "t"):
        said = cli(f"diff {old} {write('b', content)} {flags}", status=None).err
        assert ("remove such rows" in said, "rejects" in said) == (True, False), said


def test_only_a_table_has_options_to_forget(cli):
    cli.init("t", "id;v\n1;1234\n2;0,5\n")
    write("a.csv", "id;v\n1;1234\n")
    write("b.csv", "id;v\n1;1,234\n")
    cli.refused("diff a.csv b.csv", "--decimal-point", code="ambiguous-value", status=2)
    cli("diff a.csv b.csv --decimal-point")
    write("c.csv", "id;v\n1;1.234\n2;\n")
    assert cli("diff t c.csv --json", status=1).json["inserts"] == [{"id": 2, "v": None}]
    cli.refused("diff t c.csv --forget-options", code="ambiguous-value", status=2)


@pytest.mark.parametrize("spelled", [str, lambda name: Path(name).absolute().as_uri()], ids=["path", "url"])
def test_a_side_is_never_overwritten(cli, spelled):
    write("a.csv", "id\n1\n")
    write("b.csv", "id\n2\n")
    cli.refused(f"diff {spelled('a.csv')} b.csv -o a.csv", "would overwrite", code="usage", status=2)
    assert Path("a.csv").read_text() == "id\n1\n"
