"""JSON is taken apart by our own code, so Python's parser is the oracle, on seeded text both valid and broken."""

import csv
import json
import random
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.json import records
from sverify_cli.formats.json.records import JsonFile
from sverify_cli.formats.text import TextFile
from sverify_cli.locations.seekable import spooled
from sverify_cli.rows.types import ConversionError
from sverify_cli.values import json_tokens as json_marks
from sverify_cli.values.json_tokens import Tokens, as_cells
from tests.support import write

KEYS = ['"id"', '"a b"', '"é"', '"x\\"y"', '"[{:,"', '"\\\\"']
PIECES = ["a", " ", "é", "😀", *"[]{},:", '\\"', "\\\\", "\\n", "\\/", "\\u00e9", "\\u0000", "\\uD83D\\ude00", "x" * 61]
SCALARS = ["null", "true", "false", "0", "-12", "1.50", "1E+400", "9" * 30, "NaN", "-Infinity"]
DAMAGE = ["", "", *'[]{},:"\\0.e-\n\t\x0b', '"k":', ',"id":1', "\\ud800", "[]", "{}", "}{", "],["]


class Writer:
    """Random JSON. Spaces are written as ~ first, so that its minified form is known too."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.spaces = self.random.choice([[""], ["", " "], ["", " ", "\n  ", "\t\r\n"]])

    def value(self, depth):
        kind, count = self.random.randrange(4 if depth else 2), self.random.randrange(4)
        if kind < 2:
            return [self.random.choice(SCALARS), f'"{"".join(self.random.choices(PIECES, k=count))}"'][kind]
        if kind == 2:
            return f"[~{'~,~'.join(self.value(depth - 1) for _ in range(count))}~]"
        return self.object({key: self.value(depth - 1) for key in self.random.sample(KEYS, count)})

    def object(self, members):
        return "{~" + "~,~".join(f"{key}~:~{value}" for key, value in members.items()) + "~}"

    def rows(self):
        depth, is_regular = self.random.randrange(3), self.random.random() < 0.7
        keys = (KEYS if is_regular else self.random.sample(KEYS, 4) for _ in range(12))
        return [{key: self.value(depth) for key in some if self.random.random() < 0.95} for some in keys]

    def spaced(self, text):
        return "".join(piece + self.random.choice(self.spaces) for piece in text.split("~"))

    def damaged(self, text):
        at = self.random.randrange(len(text))
        return text[:at] + self.random.choice(DAMAGE) + text[at + self.random.randrange(2) :]


def loaded(text):
    """Numbers stay as written, and objects keep repeated keys. Raises ValueError."""
    value = json.loads(text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=tuple)
    json.dumps(value, ensure_ascii=False).encode()
    return value


def is_valid(text):
    try:
        loaded(text)
    except ValueError:
        return False
    return True


def loaded_rows(text, *, is_array):
    """None if it is no table."""
    try:
        rows = loaded(text) if is_array else []
        while not is_array and (text := text.lstrip(" \t\r\n")):
            end = json.JSONDecoder().raw_decode(text)[1]
            rows, text = [*rows, loaded(text[:end])], text[end:]
    except ValueError:
        return None
    are_rows = all(isinstance(row, tuple) and len(dict(row)) == len(row) for row in rows)
    return list(map(dict, rows)) if are_rows else None


def read(text):
    """Each row's values by key, as minified text."""
    survey = list(JsonFile(TextFile("t", spooled([text.encode()]), Findings())).survey())
    blocks = [each.parse() for each in survey]
    assert {key for each in survey for key in each.keys} == {key for block in blocks for key in block.members.keys}
    assert [each.rows for each in survey] == [len(block.values) for block in blocks]
    found = ((len(block.values), block.members) for block in blocks)
    columns = ({"": pa.nulls(rows), **{key: each.column(key) for key in each.keys}} for rows, each in found)
    return [{k: v for k, v in row.items() if v is not None} for some in columns for row in pa.table(some).to_pylist()]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_SIZE", 700)
    monkeypatch.setattr(json_marks, "_TILE", 128)


def test_text_is_valid_just_if_python_reads_it():
    verdicts = []
    for writer in map(Writer, range(400)):
        texts = [writer.spaced(f"~{writer.value(3)}~") for _ in range(2)]
        texts = [writer.damaged(text) if writer.random.random() < 0.5 else text for text in texts]
        verdicts.append(all(map(is_valid, texts)))
        assert Tokens.of(pa.array(texts)).are_valid() == verdicts[-1], texts
    assert 100 < sum(verdicts) < 300


@pytest.mark.parametrize(
    "texts", [["[1", "2]"], ["[[1", "[2]]]"], ["1],[2"], ['{"a":1,2}'], ['[1,"a":2]'], ["[1}"], ['{"a":[1}]'], ["1,2"]]
)
def test_brackets_must_match_within_each_text(texts):
    assert not Tokens.of(pa.array(texts)).are_valid()


@pytest.mark.parametrize("is_array", [False, True])
def test_files_are_read_or_refused_as_python_would(is_array):
    refused = 0
    for writer in map(Writer, range(25)):
        rows = writer.rows()
        objects = list(map(writer.object, rows))
        text = writer.spaced(f"[~{'~,~'.join(objects)}~]" if is_array else "~\n~".join(objects))
        assert read(text) == [{json.loads(key): value.replace("~", "") for key, value in row.items()} for row in rows]

        text = text[0] + writer.damaged(text[1:])
        if (expected := loaded_rows(text, is_array=is_array)) is None:
            refused += 1
            with pytest.raises(UnreadableInput):
                read(text)
        else:
            assert [{key: loaded(value) for key, value in row.items()} for row in read(text)] == expected
    assert 5 < refused < 22


def test_strings_are_unescaped_as_python_would():
    texts = [Writer(seed).value(0) for seed in range(300)]
    assert as_cells(pa.array(texts)).values.to_pylist() == [
        json.loads(text) if text.startswith('"') or text == "null" else text for text in texts
    ]


def test_every_character_is_unescaped():
    texts = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x10000), *range(0x10000, 0x110000, 97))]
    assert as_cells(pa.array(map(json.dumps, texts))).values.to_pylist() == texts


@pytest.mark.parametrize("half", ["\\ud800", "\\udc00", "\\ud800\\u0041", "\\udc00\\ud800", "\\ud800\\ud800"])
def test_half_of_a_surrogate_pair_is_no_text(half):
    with pytest.raises(ConversionError):
        as_cells(pa.array([f'"{half}"']))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"id": 1, "v": [1], "v": [2]}', "'v' is repeated"),
        ('{"id": 1, "v": [1], "\\u0069d": 2}', "'id' is repeated"),
        ('{"id": 1, "v": [1,]}', "not valid JSON"),
        ('{"id": 01, "v": []}', "not valid JSON"),
        ('{"id": 1, "v": [1]},', "not valid JSON"),
        ('7, {"id": 1, "v": [1]}', "not valid JSON"),
        ('{"id": 1, "v": ["\\ud800"]}', "half a surrogate pair"),
    ],
)
def test_a_fault_among_regular_rows_is_found_on_its_line(cli, line, words):
    regular = '{"id": 1, "v": [1]}\n' * 100
    cli.refused(f"source init t {write('t.jsonl', regular + line + chr(10) + regular)}", "line 101", words, status=2)


def test_a_key_of_the_last_row_alone_is_a_column(cli):
    cli.init("t", '{"id": 1}\n' * 200 + '{"id": 2, "late": {"a": 1}}', suffix="jsonl")
    assert cli.rows("t") == [(1, None)] * 200 + [(2, {"a": 1})]


def test_a_file_that_changes_between_passes_is_refused():
    file = TextFile("t", spooled([b'{"id": 1}\n' * 200]), Findings())
    survey = list(JsonFile(file).survey())
    file.become([b'{"id": 1]\n' * 200])
    with pytest.raises(UnreadableInput, match="changed while it was read"):
        [each.parse() for each in survey]


def test_just_the_lines_that_python_refuses_are_set_aside(cli):
    for writer in map(Writer, range(6)):
        values = (writer.damaged(writer.value(2)) if writer.random.random() < 0.3 else "[1]" for _ in range(30))
        lines = [f'{{"v": {value}}}'.replace("~", " ").replace("\n", "") for value in values]
        cli(f"replace t {write('t.jsonl', chr(10).join([*lines, '']))} --create --type v=string --rejects r.csv")
        with Path("r.csv").open(newline="") as file:
            rejected = [int(row["line"]) for row in csv.DictReader(file)]
        assert rejected == [number for number, line in enumerate(lines, 1) if not is_valid(line)] != []
        assert len(cli.rows("t")) == len(lines) - len(rejected)


@pytest.mark.parametrize("early", [None, {}])
def test_a_struct_need_not_show_a_field_in_its_first_rows(cli, early):
    cli.init("t", json.dumps([{"s": early}] * 20 + [{"s": {"a": 1}}] * 200), suffix="json")
    assert cli.table("t").schema.types == [pa.struct({"a": pa.int64()})]
