"""Random contracts on random rows, against the same rules in plain Python."""

import math
import operator
import random
import re
from collections import Counter
from datetime import date
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest

from tests.contracts.odcs.files import validated

COLUMNS = {
    "n": ("integer", pa.int64(), [-3, 0, 1, 2, 6, 200, 2**53 + 1, -(2**63)]),
    "Price $": ("number", pa.decimal128(9, 2), [Decimal(text) for text in ("-0.1", "0", "0.1", "0.3", "2.5", "6")]),
    "x": ("number", pa.float64(), [-0.0, 0.0, 0.1, 0.3, 0.1 + 0.2, 2.5, 1e-30, 6.0, math.inf, math.nan]),
    'it\'s "s"': ("string", pa.string(), ["", "NO", "no", "a'b", "é😀", "ab\n", "N/A", "a\u00a0b", "\0"]),
    "position": ("date", pa.date32(), [date(1999, 12, 31), date(2020, 2, 29), date(2020, 3, 1)]),
}
NUMBERS = [-3, -0.1, 0, 0.1, 0.105, 0.3, 1.5, 2.5, 6, 2**53, 1e40]
BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
PATTERNS = {"^[a-z]+$": r"^[a-z]+\Z", "b": "b", r"a\sb": r"a\sb", "^..$": r"^..\Z", r"\u00e9": "é"}
OPERATORS = {
    "mustBe": operator.eq,
    "mustNotBe": operator.ne,
    "mustBeGreaterThan": operator.gt,
    "mustBeGreaterOrEqualTo": operator.ge,
    "mustBeLessThan": operator.lt,
    "mustBeLessOrEqualTo": operator.le,
    "mustBeBetween": lambda value, ends: ends[0] < value < ends[1],
    "mustNotBeBetween": lambda value, ends: value <= ends[0] or value >= ends[1],
}


def written(number):
    return Fraction(str(number)) if math.isfinite(number) else number


def options_for(logical, rng):
    """Each option's value, and what it asks of a value."""
    if logical == "string":
        least, most, pattern = rng.randrange(3), rng.randrange(4), rng.choice(list(PATTERNS))
        return {
            "minLength": (least, lambda value: len(value) >= least),
            "maxLength": (most, lambda value: len(value) <= most),
            "pattern": (pattern, lambda value: re.search(PATTERNS[pattern], value)),
        }
    pool, read = (["2020-02-29", "2000-01-01"], str) if logical == "date" else (NUMBERS, written)
    options = {
        name: (bound, lambda value, holds=holds, bound=bound: holds(read(value), read(bound)))
        for (name, holds), bound in zip(BOUNDS.items(), rng.choices(pool, k=4), strict=True)
    }
    if logical != "date":
        step = rng.choice([0.1, 0.25, 2, 3])
        options["multipleOf"] = (step, lambda value: written(value) % written(step) == 0)
    return options


def same(value):
    return "NaN" if value != value else value


def repeats(values):
    counts = Counter(map(same, values))
    return [row for row, value in enumerate(values) if value is not None and counts[same(value)] > 1]


def surplus(values):
    present = [same(value) for value in values if value is not None]
    return len(present) - len(set(present))


def judged(rng, metric, count, total, **arguments):
    """A quality rule, with whether it is broken and what it measures."""
    name, unit = rng.choice(list(OPERATORS)), "rows" if metric == "rowCount" else rng.choice(["rows", "percent"])
    measured = Fraction(100 * count, total or 1) if unit == "percent" else count
    wanted = int(measured) + rng.choice([-1, 0, 0, 1])
    wanted = [wanted, wanted + 2] if "Between" in name else wanted
    rule = {"metric": metric, "unit": unit, name: wanted} | ({"arguments": arguments} if arguments else {})
    return rule, (not OPERATORS[name](measured, wanted), float(measured))


def as_json(value):
    return str(value) if isinstance(value, date) else float(value) if isinstance(value, Decimal) else value


@pytest.mark.parametrize("seed", range(12))
def test_every_verdict_is_the_oracles(cli, seed):
    rng, total = random.Random(seed), [0, 1, 3, 8, 20, 40][seed % 6]
    rows = {name: rng.choices([*pool, None], k=total) for name, (_, _, pool) in COLUMNS.items()}
    properties, offenders, measurements = [], {}, []
    key = rng.sample(list(COLUMNS), 2)
    for name, (logical, _, pool) in COLUMNS.items():
        values, options = rows[name], options_for(logical, rng)
        for option, (_, holds) in options.items():
            offenders[name, option] = [row for row, each in enumerate(values) if each is not None and not holds(each)]
        offenders[name, "required"] = [row for row, each in enumerate(values) if each is None]
        offenders[name, "unique"] = repeats(values)
        offenders[name, "present"] = offenders[name, "logicalType"] = []
        some = rng.sample([None, *(each for each in pool if same(each) not in ("NaN", math.inf))], 3)
        listed, outside = list(map(as_json, some)), [each for each in values if each not in some]
        missing = total - len(outside) + (outside.count(None) if "" in some else 0)
        quality = [
            judged(rng, "nullValues", values.count(None), total),
            judged(rng, "duplicateValues", surplus(values), total),
            judged(rng, "missingValues", missing, total, missingValues=listed),
            judged(rng, "invalidValues", len(outside) - outside.count(None), total, validValues=listed),
        ]
        measurements += [expected for _, expected in quality]
        properties.append(
            {"name": name, "logicalType": logical, "required": True, "unique": True, "primaryKey": name in key}
            | {"logicalTypeOptions": {option: value for option, (value, _) in options.items()}}
            | {"quality": [rule for rule, _ in quality]}
        )
    pairs = [tuple(map(same, pair)) for pair in zip(*(rows[name] for name in key), strict=True)]
    offenders["", "primaryKey"] = sorted({*repeats(pairs), *(row for row, pair in enumerate(pairs) if None in pair)})
    quality = [
        judged(rng, "rowCount", total, total),
        judged(rng, "duplicateValues", surplus(pairs), total, properties=key),
    ]
    measurements += [expected for _, expected in quality]

    arrays = {name: pa.array(rows[name], kind) for name, (_, kind, _) in COLUMNS.items()}
    result = validated({"properties": properties, "quality": [rule for rule, _ in quality]}, arrays)

    assert result.not_checked == []
    by_rows = [each for each in result.outcomes if each.rule.keyword != "quality"]
    assert {(each.rule.subject, each.rule.keyword): each.offenders.tolist() for each in by_rows} == offenders
    assert [each.is_broken for each in by_rows] == [len(each.offenders) > 0 for each in by_rows]
    assert [
        (each.is_broken, each.measured) for each in result.outcomes if each.rule.keyword == "quality"
    ] == measurements


def test_offenders_keep_their_positions_across_batches(cli):
    values = [*range(300_000), 7]
    column = {"name": "n", "logicalType": "integer", "unique": True, "logicalTypeOptions": {"maximum": 299_998}}
    result = validated({"properties": [column]}, {"n": values})
    assert [each.offenders.tolist() for each in result.broken] == [[7, 300_000], [299_999]]
