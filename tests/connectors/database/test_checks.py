"""A condition that becomes a CHECK lets in exactly the rows that keep the rule."""

import random
from contextlib import closing, suppress
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.check import check
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.export import export
from sverify_cli.rules.model import Condition

NAN, INF = float("nan"), float("inf")
WHOLE = ["0", "1", "-1", "127", "300", "999999999999999", "0.01", "299.99", "0.5", "1e0", "NULL"]
TEXTS = ["''", "'a'", "'é'", "'1'", "'it''s'", "'\\'"]
KINDS = {
    "i": (pa.int64(), [0, 1, -1, 300, 2**63 - 1, -(2**63)], WHOLE),
    "tiny": (pa.uint8(), [0, 1, 127, 255], WHOLE),
    "f": (pa.float64(), [0.0, -0.0, 0.1, 0.3, 0.1 + 0.2, 1, NAN, -NAN, INF, -INF], [*WHOLE, "0.1", "0.3", "-0.0", "d"]),
    "g": (pa.float32(), [0.0, -0.0, 0.1, 0.5, 300.0, NAN, INF], [*WHOLE, "f"]),
    "d": (pa.decimal128(9, 2), list(map(Decimal, ["0", "0.01", "-1", "1", "300", "299.99"])), WHOLE),
    "long": (pa.decimal128(38, 20), list(map(Decimal, ["0", "1", "1.00000000000000000001", "-1e-20"])), WHOLE),
    "s": (pa.string(), ["", "a", "A", "a ", "é", "e\u0301", "1", "01", "it's", "\\"], TEXTS),
    "b": (pa.bool_(), [True, False], ["TRUE", "false"]),
    "day": (pa.date32(), [date(1, 1, 1), date(2026, 3, 1), date(9999, 12, 31)], ["DATE '2026-03-01'", "'0999-01-01'"]),
    "ts": (pa.timestamp("us", "UTC"), [0, 1, 500_000, 10**6, -1, 10**15], ["ts2"]),
}  # fmt: skip
SCHEMA = pa.schema([(name + twin, kind) for name, (kind, *_) in KINDS.items() for twin in ("", "2")])


def any_condition(chance, depth=0):
    if depth < 2 and chance.random() < 0.4:
        form = chance.choice(["NOT ({})", "NOT {}", "{} AND {}", "{} OR {}", "({}) AND ({})", "NOT {} OR {}"])
        return form.format(any_condition(chance, depth + 1), any_condition(chance, depth + 1))
    name = chance.choice(list(KINDS))
    one, other = (chance.choice(KINDS[name][2]) for _ in range(2))
    sign, negated = chance.choice(["=", "<>", "!=", "<", "<=", ">", ">="]), chance.choice(["", "NOT "])
    forms = [
        f"{name} {sign} {one}",
        f"{one} {sign} {name.upper()}",
        f"{name} {sign} {name}2",
        f"{name} IS {negated}NULL",
    ]
    return chance.choice(
        [*forms, f"{name} {negated}IN ({one}, {other})", f"{name} {negated}BETWEEN {one} AND {other}", "b"]
    )


def test_the_database_and_the_rule_agree(cli, db):
    chance = random.Random(1)
    columns = [[chance.choice([None, *KINDS[name.rstrip("2")][1]]) for _ in range(300)] for name in SCHEMA.names]
    rows = pa.table(columns, schema=SCHEMA).append_column("n", [list(range(300))])
    Project(".").init("t", rows)
    cli(f"publish t {db}")
    checks = {}
    for sql in (any_condition(chance) for _ in range(250)):
        with suppress(Unexportable):
            checks[sql] = export(sql, "sqlite" if db.is_sqlite else "postgresql", SCHEMA)
    assert len(checks) > 150
    with closing(db.connect()) as connection:
        for outcome in check(MemoryBag(rows), [Condition(sql) for sql in checks]):
            broken = connection.execute(f"SELECT n FROM t WHERE {checks[outcome.rule.sql]} IS NOT TRUE ORDER BY n")
            assert [n for (n,) in broken] == list(outcome.offenders), outcome.rule


@pytest.mark.parametrize(
    "sql",
    [
        *("i / 2 = 0", "i + 1 > 0", "s = 1", "long > 0", "d > 0.1234567890123456", "f > 1e300", "f < 'inf'"),
        *("s < 'b'", "s BETWEEN 'a' AND 'b'", "s LIKE 'a%'", "length(s) > 0", "lower(s) = 'a'", "s = chr(0)"),
        *("ts > '2026-03-01'", "i", "g > i", "checked_rows.i > 0", "i = ANY([1])", "i > 0) OR (TRUE"),
    ],
)
def test_anything_else_is_left_out(sql):
    with pytest.raises(Unexportable):
        export(sql, "sqlite", SCHEMA)
