"""Random SQL of known types. `{integer}` in a form is any expression of that kind, and `[a|b]` is a or b."""

import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa

_MOMENTS = [datetime(1969, 12, 31, 23, 59, 59, 500000), datetime(2024, 2, 29), datetime(2024, 2, 29, 12)]
COLUMNS = {
    "integer": (pa.int64(), [-7, -1, 0, 1, 2, 3]),
    "float": (pa.float64(), [-2.5, -0.0, 0.0, 0.25, 1.0, 3.0, float("nan"), float("inf")]),
    "decimal": (pa.decimal128(10, 2), [Decimal(text) for text in ("-3.10", "0.00", "0.05", "1.00", "2.50")]),
    "text": (pa.string(), ["", " a ", "a", "Ab", "a_b%", "é", "a\nb"]),
    "boolean": (pa.bool_(), [True, False]),
    "date": (pa.date32(), [date(1969, 12, 31), date(2024, 2, 29), date(2024, 3, 1)]),
    "timestamp": (pa.timestamp("us"), _MOMENTS),
    "zoned": (pa.timestamp("us", "UTC"), [moment.replace(tzinfo=UTC) for moment in _MOMENTS]),
}
CONSTANTS = {
    "fraction": "[0.25|-2.5|0.05|1.0]",
    "day": "['2024-02-29'|'1969-12-31']",
    "time": "['2024-02-29 12:00:00'|'2024-02-29T00:00:00']",
    "compare": "[=|<>|!=|<|<=|>|>=]",
}
ORDERED = [kind for kind in COLUMNS if kind != "boolean"]
_MIXED = [("float", "fraction"), ("float", "integer"), ("decimal", "integer")]
_COMPARED = [
    *((kind, kind) for kind in COLUMNS),
    *_MIXED,
    *(("decimal", "fraction"), ("integer", "fraction"), ("date", "day")),
    *((kind, constant) for kind in ("timestamp", "zoned") for constant in ("day", "time")),
]


def _each(form, pairs):
    return [form.replace("A", f"{{{a}}}").replace("B", f"{{{b}}}") for a, b in pairs]


def _choices(kind):
    """What gives a value of its operands' kind, whatever that is."""
    pairs = [(kind, kind), *(pair for pair in _MIXED if pair[0] == kind)]
    forms = ["case when {boolean} then A [else B|when {boolean} then B|else null] end", "coalesce(A, [null, |]B)"]
    return [each for form in [*forms, "case when {boolean} then B else A end"] for each in _each(form, pairs)]


FORMS = {
    "boolean": [
        *_each("A {compare} B", _COMPARED),
        *_each("B {compare} A", _COMPARED),
        *_each("A is [not |]distinct from B", [(kind, kind) for kind in COLUMNS]),
        *_each("A [not |]between B and B", [*((kind, kind) for kind in ORDERED), *_MIXED, ("date", "day")]),
        *_each("A [not |]in (B, B[, null|])", [("integer",) * 2, ("text",) * 2, ("date", "day"), ("float", "integer")]),
        *(f"{{{kind}}} is [not |]null" for kind in COLUMNS),
        "{boolean} is [not |][true|false]",
        "[not |]{condition} [and|or] [not |]{condition} [and|or] {condition}",
        "{integer} [not |]in (1, 2) [and|or] {integer} [not |]in (2, 3, null)",
        "{text} [not |]like ['a%'|'%b'|'_'|'%'|'a_b_']",
        "{text} [~|!~] ['^a'|'b$'|'.*'|'^.?$']",
        *(f"{name}({{text}}, {{text}})" for name in ("starts_with", "ends_with", "suffix")),
        *(f"{name}({{float}})" for name in ("isnan", "is_nan", "is_inf")),
        *_choices("boolean"),
    ],
    "integer": [
        "{integer} [+|-|*] {integer} [+|-|*] {integer}",
        "{integer} [/|%] [2|-3|nullif({integer}, 0)]",
        "- {integer}",
        *(f"{name}({{integer}}, {{integer}})" for name in ("nullif", "greatest", "least")),
        "abs({integer})",
        "length({text})",
        "case {integer} when 1 then 5 when {integer} then 6 end",
        *(f"extract({part} from {{{kind}}})" for part in ("year", "month", "day") for kind in ORDERED[-3:]),
        *_choices("integer"),
    ],
    "float": [
        *(each for sign in "+-*" for each in _each(f"A {sign} B", [("float", "float"), *_MIXED[:2]])),
        "{float} / {fraction}",
        "{float} / nullif({integer}, 0)",
        "{float} / case when float_1 <> 0 then float_1 end",
        "- {float}",
        *(f"{name}({{float}})" for name in ("abs", "floor", "ceil")),
        "cast({integer} as double)",
        "cast(cast({integer} as text) as double)",
        *_choices("float"),
    ],
    "decimal": [
        *(f"{{decimal}} {sign} {{decimal}}" for sign in "+-*"),
        *(f"decimal_1 {sign} integer_1" for sign in "+*"),
        "- {decimal}",
        "abs({decimal})",
        *_choices("decimal"),
    ],
    "text": [
        *(f"{name}({{text}})" for name in ("lower", "trim", "ltrim", "rtrim")),
        *(f"{name}({{text}}, {{text}})" for name in ("nullif", "greatest", "least")),
        "{text} || {text}",
        "cast({integer} as text)",
        "{date}::text",
        *_choices("text"),
    ],
    "date": [
        "date {day}",
        "make_date(2024, [2|12], 29)",
        "cast({timestamp} as date)",
        "{zoned}::date",
        *_choices("date"),
    ],
    "timestamp": ["make_timestamp(2024, 2, 29, [0|12], 0, [0.0|1.5])", *_choices("timestamp")],
    "zoned": ["make_timestamptz(2024, 2, 29, [0|12], 0, [0.0|1.5])", *_choices("zoned")],
}
_TOTALLED = [kind for kind in ORDERED if kind != "float"]
_OVER = "over (partition by {text_column} order by {integer_column} [|desc] [|nulls first|nulls last]"
QUERIES = [
    *(
        f"select min({{{kind}}}) as a, max({{{kind}}}) as c, count({{{kind}}}) as b from t where {{condition}}"
        for kind in _TOTALLED
    ),
    *(f"select {{text}} as k, min({{{kind}}}) as a, max({{{kind}}}) as b from t group by 1" for kind in _TOTALLED),
    *(f"select {{boolean}} as k, sum({{{kind}}}) as a from t group by k" for kind in ("integer", "decimal")),
    "select text_1, sum(float_1) as a, avg(float_2) as b, avg({integer}) as c from t group by text_1",
    "select date_1, count(distinct {integer}) as a, count(distinct {text}) as b from t group by 1 having count(*) > 2",
    "select count(*) filter (where {condition}) as a, sum({integer}) filter (where {condition}) as b from t",
    *(f"select distinct {{{kind}}} as a from t" for kind in COLUMNS),
    *(f"select {{{kind}}} as a, count(*) as n from t group by 1" for kind in COLUMNS),
    *(
        f"select id from t order by {{{kind}_column}} [|desc] [|nulls first|nulls last], id limit 9 [|offset 2]"
        for kind in COLUMNS
    ),
    "select id from t order by 1 desc limit 3",
    *(
        f"select t.id, u.id as other from t {how} join u on t.{kind}_1 = u.{kind}_2 "
        "[|and t.id < u.id] [|where u.id is null]"
        for how in ("", "left", "right", "full")
        for kind in ("integer", "float", "text")
    ),
    "select t.id, u.id as other from t cross join u where t.integer_1 {compare} u.integer_1",
    "select t.id, u.id as other from t, u where t.date_1 = u.date_1",
    "select * from (select id, text_1 from t) z [left|inner] join (select text_1, id as n from u) a using (text_1)",
    *(
        f"select {{{kind}_column}} as a from t {how} select {{{kind}_column}} from u where {{condition}}"
        for how in ("union", "union all", "except", "intersect")
        for kind in ("integer", "float", "text")
    ),
    "with w as (select id, {integer} as a from t where {condition}) select * from w where a > 0",
    f"select id, rank() {_OVER}) as a, dense_rank() {_OVER}) as b, count(*) {_OVER}) as c from t",
    *(f"select id, {name}({{integer}}) {_OVER}[, id|]) as a from t" for name in ("sum", "min", "max")),
    f"select id, lag({{integer}}) {_OVER}, id) as a, lead({{integer}}) {_OVER}, id) as b from t",
    f"select id from (select id, row_number() {_OVER}, id) as n from t) x where n {{compare}} 2",
    "select id from t where {integer_column} [not |]in (select integer_1 from u where {condition})",
    "select id from t where text_1 in (select text_2 from u) [and|or] {condition}",
    "select id from t where [not |]exists (select 1 from u where u.integer_1 = t.integer_2) [and|or] {condition}",
    "select id from t where {integer_column} {compare} (select max(integer_1) from u where {condition})",
]


def table(chance, rows):
    columns = {"id": pa.array(range(rows))}
    for kind, (arrow_type, values) in COLUMNS.items():
        for number in (1, 2):
            columns[f"{kind}_{number}"] = pa.array(chance.choices([None, *values], k=rows), arrow_type)
    return pa.table(columns)


def filled(form, chance: random.Random, depth):
    def hole(match):
        kind = match[1]
        if kind in CONSTANTS:
            return filled(CONSTANTS[kind], chance, 0)
        if kind == "condition":  # Without brackets, so that precedence is tried too.
            return filled(chance.choice(FORMS["boolean"]), chance, 0)
        if depth and kind in FORMS and chance.random() < 0.5:
            return f"({filled(chance.choice(FORMS[kind]), chance, depth - 1)})"
        return f"{kind.removesuffix('_column')}_{chance.choice('12')}"

    chosen = re.sub(r"\[([^][]*)\]", lambda match: chance.choice(match[1].split("|")), form)
    return re.sub(r"\{(\w+)\}", hole, chosen)


def for_duckdb(sql):
    """The same meaning in its dialect, where `~` must match the whole text."""
    sql = re.sub(r"~ '([^']*)'", r"~ '(?s:.*)\1(?s:.*)'", sql)
    return sql.replace("is_nan(", "isnan(").replace("is_inf(", "isinf(")
