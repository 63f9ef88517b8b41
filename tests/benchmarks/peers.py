"""Usage: peers.py JOB [ARGUMENT...]. What people would run instead. Each job imports only what it needs."""

import sys


def delta_write():
    from deltalake import write_deltalake
    from pyarrow import csv

    write_deltalake("delta", csv.open_csv("old.csv"))


def delta_merge():
    """Matches on the key alone, which is less than comparing whole rows."""
    from deltalake import DeltaTable
    from pyarrow import csv

    merge = DeltaTable("delta").merge(csv.read_csv("change.csv"), "t.id = s.id", "s", "t", streamed_exec=False)
    merge.when_matched_delete().when_not_matched_insert_all(except_cols=["_op"]).execute()


def iceberg_append():
    from pyarrow import parquet
    from pyiceberg.catalog import load_catalog

    rows, catalog = parquet.read_table("old.parquet"), load_catalog("bench")
    catalog.create_namespace("db")
    catalog.create_table("db.t", rows.schema).append(rows)


def duckdb(sql):
    import duckdb

    return duckdb.execute(f"SET preserve_insertion_order = false; SET enable_progress_bar = false; {sql}")


def duckdb_convert(file, parquet):
    """Keeps a 64-bit hash beside each row, so that no night hashes last night's rows again."""
    duckdb(f"COPY (SELECT *, hash(*COLUMNS(*)) AS h FROM '{file}') TO '{parquet}'")


def duckdb_diff():
    """Narrows the rows by their hashes first. That could miss a change, but beats every exact form that we tried."""
    duckdb("""
        COPY (
            WITH signed AS NOT MATERIALIZED (
                SELECT *, -1 AS sign FROM 'yesterday.parquet' UNION ALL SELECT *, 1 FROM 'tonight.parquet'
            )
            SELECT * EXCLUDE (sign, h), sum(sign) AS copies FROM signed
            WHERE h IN (SELECT h FROM signed GROUP BY h HAVING sum(sign) <> 0)
            GROUP BY ALL HAVING copies <> 0
        ) TO 'peer.csv'""")


def duckdb_nightly(file):
    duckdb_convert(file, "tonight.parquet")
    duckdb_diff()


def duckdb_keyed_diff(file):
    columns = ("id", "customer", "status", "note", "amount", "day")
    differs = " OR ".join(f"o.{name} IS DISTINCT FROM n.{name}" for name in columns)
    duckdb(f"COPY (SELECT o.*, n.* FROM 'old.csv' o FULL JOIN '{file}' n ON o.id = n.id WHERE {differs}) TO 'peer.csv'")


def duckdb_json(file):
    """Told to make a column of every key, as we do. It would otherwise make one map of many."""
    rows = f"read_json('{file}', map_inference_threshold = -1, field_appearance_threshold = 0)"
    duckdb(f"COPY (FROM {rows}) TO 'peer.parquet'")


def duckdb_query(sql, file="peer.csv"):
    duckdb(f"COPY ({sql}) TO '{file}'")


def duckdb_validate():
    faults = duckdb("""
        SELECT count(*) - count(id), count(*) - count(customer), count(*) - count(day), count(*) - count(DISTINCT id),
            count(*) FILTER ((customer >= 0) IS NOT TRUE),
            count(*) FILTER ((amount IS NULL OR amount >= 0) IS NOT TRUE),
            count(*) FILTER ((status IN ('paid', 'open', 'shipped', 'returned')) IS NOT TRUE)
        FROM 'old.parquet'""").fetchall()
    sys.exit(any(faults[0]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
