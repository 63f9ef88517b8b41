"""The constructs that run on DataFusion without a notice.

One is here because tests/sql/test_differential.py generates queries with it and finds DuckDB's rows. That test fails if
this list and its queries part ways. Kinds of value are as `constructs` names them.
"""

from collections.abc import Sequence

from sverify_cli.sql.datafusion.constructs import described

_SAME = [(kind,) for kind in ("boolean", "date", "decimal", "float", "integer", "text", "timestamp", "zoned timestamp")]
_ORDERED = [kinds for kinds in _SAME if kinds != ("boolean",)]
# Within a group, the least of some floats depends on where a NaN stands among them.
_TOTALLED = [kinds for kinds in _ORDERED if kinds != ("float",)]
_NUMBERS = [("decimal",), ("float",), ("integer",)]
_MIXED_FLOATS = [("float", "fraction"), ("float", "integer")]
_COMPARED = [
    *_MIXED_FLOATS,
    *(("decimal", "fraction"), ("decimal", "integer"), ("fraction", "integer"), ("integer", "unsigned")),
    *(("date", "quoted date"), ("quoted date", "timestamp"), ("quoted time", "timestamp")),
    *(("quoted date", "zoned timestamp"), ("quoted time", "zoned timestamp")),
]
_TEXT, _TWO_TEXTS = [("text",)], [("text", "text")]
_MOMENTS = [("date",), ("timestamp",), ("zoned timestamp",)]

_OPERATIONS: dict[str, Sequence[tuple[str, ...]]] = {
    **{name: [("boolean", "boolean")] for name in ("AND", "OR")},
    **{name: [("boolean",)] for name in ("NOT", "IS TRUE")},
    "a comparison": [*_SAME, *_COMPARED],
    "IS DISTINCT FROM": _SAME,
    "BETWEEN": [*_ORDERED, *_MIXED_FLOATS, ("decimal", "integer"), ("date", "quoted date")],
    "IN": [("integer",), ("text",), ("date", "quoted date"), ("float", "integer")],
    **{name: [*_SAME, *_MIXED_FLOATS, ("decimal", "integer")] for name in ("CASE", "coalesce")},
    **{name: [("integer",), ("text",)] for name in ("nullif", "greatest", "least")},
    **{name: [*_NUMBERS, *_MIXED_FLOATS, ("decimal", "integer")] for name in ("+", "*")},
    "-": [*_NUMBERS, ("fraction",), *((kind, kind) for (kind,) in _NUMBERS), *_MIXED_FLOATS],
    "/": [("integer", "integer"), ("float", "float"), *_MIXED_FLOATS],
    "%": [("integer", "integer")],
    "abs": _NUMBERS,
    **{name: [("float",)] for name in ("floor", "ceil", "isnan", "is_nan", "is_inf")},
    **dict.fromkeys(("lower", "length", "trim", "ltrim", "rtrim"), _TEXT),
    **dict.fromkeys(("||", "LIKE", "~", "starts_with", "ends_with", "suffix"), _TWO_TEXTS),
    **{f"EXTRACT {part}": _MOMENTS for part in ("YEAR", "MONTH", "DAY")},
    "make_date": [("integer",) * 3],
    **{name: [(*("integer",) * 5, "fraction")] for name in ("make_timestamp", "make_timestamptz")},
    "CAST to DOUBLE": [("integer",), ("text",)],
    "CAST to TEXT": [("integer",), ("date",)],
    "CAST to DATE": [("timestamp",), ("zoned timestamp",)],
    "ORDER BY": _SAME,
    **dict.fromkeys(("min", "max"), _TOTALLED),
    "sum": _NUMBERS,
    "avg": [("float",), ("integer",)],
    "count DISTINCT": [("integer",), ("text",)],
    **{f"{name} OVER": [("integer",)] for name in ("sum", "min", "max", "lag", "lead")},
}
_CLAUSES = {
    *("WHERE", "GROUP BY", "HAVING", "DISTINCT", "ORDER BY", "LIMIT", "WITH", "IS NULL", "count", "FILTER"),
    *(
        "JOIN",
        "CROSS JOIN",
        "LEFT JOIN",
        "RIGHT JOIN",
        "FULL JOIN",
        "USING",
        "UNION",
        "UNION ALL",
        "EXCEPT",
        "INTERSECT",
    ),
    *("OVER", "row_number OVER", "rank OVER", "dense_rank OVER", "count OVER", "a DATE constant"),
    *("a subquery as IN", "a subquery as a value", "EXISTS", "a simple correlated subquery as EXISTS"),
}
ALLOWED = frozenset({*_CLAUSES, *(described(name, kinds) for name, uses in _OPERATIONS.items() for kinds in uses)})
