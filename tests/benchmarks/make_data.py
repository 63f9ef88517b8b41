"""Usage: make_data.py narrow|wide|json|neighbours|pair ROWS, columns COLUMNS, slice 0, or history VERSIONS."""

import json
import sys
from pathlib import Path

# Two integers, two strings, a float with NULLs and a date. Every value is a function of the row's number.
NARROW = """
    i AS id,
    (hash(i, 1) % 1000000)::BIGINT AS customer,
    ['paid', 'open', 'shipped', 'returned'][1 + (hash(i, 2) % 4)::INT] AS status,
    'note ' || md5(i::VARCHAR)[:20] AS note,
    CASE WHEN hash(i, 3) % 20 > 0 THEN (hash(i, 4) % 100000) / 100 END AS amount,
    DATE '2020-01-01' + (hash(i, 5) % 2000)::INT AS day"""
NESTED = """
    id, {'id': customer, 'status': status} AS customer, note,
    [{'amount': (hash(id, n) % 100000) / 100, 'day': day + n::INT} FOR n IN range(1 + (hash(id, 6) % 3)::INT)] AS lines,
    ['tag ' || hash(id, n, 7) % 50 FOR n IN range((hash(id, 8) % 4)::INT)] AS tags"""
SPARSE = """format('{{"k{}":{},"k{}":{}}}', hash(i, 1) % 250, i % 100, 250 + hash(i, 2) % 250, i % 7)"""
BATCH = 1000


def select(columns):
    texts = (f"'text ' || hex(hash(i, {n}) % {10 ** (1 + n % 6)}) AS text_{n}" for n in range(6, columns))
    return ", ".join([NARROW, *texts])


def tables(shape, rows):
    import duckdb

    columns = select(50 if shape == "wide" else 6)
    old = f"SELECT {columns} FROM range({rows}) t(i)"
    stable = f"SELECT * REPLACE (customer + (id % 100 = 0)::INT AS customer) FROM ({old})"
    change = f"""SELECT 'delete' AS _op, {columns} FROM range(0, {rows}, {max(rows // BATCH, 1)}) t(i)
        UNION ALL SELECT 'insert', {columns} FROM range({rows}, {rows + BATCH}) t(i)"""
    duckdb.execute(f"COPY ({old}) TO 'old.parquet'")
    shuffled = f"{stable} ORDER BY hash(id, 99)"
    for name, query in {"old": "FROM 'old.parquet'", "stable": stable, "new": shuffled, "change": change}.items():
        duckdb.execute(f"COPY ({query}) TO '{name}.csv'")

    checks = ["customer >= 0", "amount IS NULL OR amount >= 0", "status IN ('paid', 'open', 'shipped', 'returned')"]
    record = {"view": "t", "plan": "0" * 64, "sources": {}, "epoch": 0, "unique": [["id"]]}
    record |= {
        "not_null": ["id", "customer", "day"],
        "checks": {f"sverify_{n}": sql for n, sql in enumerate(checks, 1)},
    }
    Path("contract.json").write_text(json.dumps(record))


def neighbours(rows):
    import duckdb

    middle = f"SELECT {NARROW} FROM range({rows // 2}, {rows // 2 + BATCH}) t(i)"
    duckdb.execute(f"""
        COPY (SELECT {NARROW} FROM range({rows}) t(i)) TO 'old.parquet';
        COPY (SELECT 'delete' AS _op, * FROM ({middle})
            UNION ALL SELECT 'insert', * REPLACE (customer + 1 AS customer) FROM ({middle})) TO 'change.parquet'""")


def pair(rows):
    import duckdb

    duckdb.execute(f"""
        COPY (SELECT {NARROW} FROM range({rows}) t(i)) TO 'old.parquet';
        COPY (SELECT * REPLACE (customer + (id % 100 = 0)::INT AS customer) FROM 'old.parquet') TO 'new.parquet'""")


def one_day(_):
    """Two days of old.parquet, which are 10,000 of 10M rows, sent again with a tenth of them changed."""
    import duckdb

    old = "FROM 'old.parquet' WHERE day IN ('2022-02-01', '2022-02-02')"
    new = f"SELECT * REPLACE (customer + (id % 10 = 0)::INT AS customer) {old}"
    change = f"""SELECT 'delete' AS _op, * FROM (({old}) EXCEPT ({new}))
        UNION ALL SELECT 'insert', * FROM (({new}) EXCEPT ({old}))"""
    duckdb.execute(f"COPY ({new}) TO 'day.csv'; COPY ({change}) TO 'day-change.csv'")
    duckdb.execute("COPY (FROM 'old.parquet' ORDER BY day) TO 'by-day.parquet'")


def json_files(rows):
    import duckdb

    flat = f"SELECT {NARROW} FROM range({rows}) t(i)"
    duckdb.execute(f"""
        COPY ({flat}) TO 'flat.jsonl';
        COPY ({flat}) TO 'array.json' (ARRAY true);
        COPY (SELECT {NESTED} FROM ({flat})) TO 'nested.jsonl';
        COPY (SELECT {SPARSE} FROM range({rows // 5}) t(i)) TO 'sparse.jsonl' (FORMAT csv, HEADER false, QUOTE '')""")


def short_file(columns):
    import duckdb

    duckdb.execute(f"COPY (SELECT {select(columns)} FROM range(1000) t(i)) TO '{columns}.csv'")


def history(versions):
    """Brings the source `t` up to this version by applies that each swap one row."""
    from sverify_cli import Changes, Project

    source = Project(".").source("t")
    _, held = source._table.read(None)  # Keeps the snapshot open, so that its index is checked once.
    (row,) = held.head(1).table().to_pylist()
    for version in range(1, versions + 1):
        gone = [row | {"id": -version + 1}] if version % 2 == 0 else []
        source.apply(Changes(inserts=[row | {"id": -version}], deletes=gone))


if __name__ == "__main__":
    what, count = sys.argv[1], int(sys.argv[2])
    makers = {
        "json": json_files,
        "slice": one_day,
        "columns": short_file,
        "history": history,
        "neighbours": neighbours,
        "pair": pair,
    }
    makers[what](count) if what in makers else tables(what, count)
