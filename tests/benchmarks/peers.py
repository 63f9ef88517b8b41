"""Usage: peers.py JOB. What people would run instead. Each job imports only what it needs."""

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


def duckdb_diff(new="new.parquet"):
    """Narrows the rows by a 64-bit hash first. That could miss a change, but beats every exact form that we tried."""
    import duckdb

    duckdb.execute(f"""
        SET preserve_insertion_order = false;
        COPY (
            WITH signed AS NOT MATERIALIZED (
                SELECT *, hash(*COLUMNS(*)) AS h, -1 AS sign FROM 'old.parquet'
                UNION ALL SELECT *, hash(*COLUMNS(*)), 1 FROM '{new}'
            )
            SELECT * EXCLUDE (sign, h), sum(sign) AS copies FROM signed
            WHERE h IN (SELECT h FROM signed GROUP BY h HAVING sum(sign) <> 0)
            GROUP BY ALL HAVING copies <> 0
        ) TO 'peer.csv'""")


def duckdb_nightly():
    import duckdb

    duckdb.execute("SET preserve_insertion_order = false; COPY (FROM 'new.csv') TO 'tonight.parquet'")
    duckdb_diff("tonight.parquet")


def duckdb_validate():
    import duckdb

    faults = duckdb.execute("""
        SELECT count(*) - count(id), count(*) - count(customer), count(*) - count(day), count(*) - count(DISTINCT id),
            count(*) FILTER ((customer >= 0) IS NOT TRUE),
            count(*) FILTER ((amount IS NULL OR amount >= 0) IS NOT TRUE),
            count(*) FILTER ((status IN ('paid', 'open', 'shipped', 'returned')) IS NOT TRUE)
        FROM 'old.parquet'""").fetchall()
    sys.exit(any(faults[0]))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
