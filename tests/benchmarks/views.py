"""The part of the benchmark that refreshes grouped views after a small change, against DuckDB recomputing them."""

from pathlib import Path

from measure import Job, compare, copy, from_state, heading, ours, peer, remove, require_lines, run, script

VIEWS = {
    "count and sum by status and day": "SELECT status, day, count(*) AS n, sum(amount) AS total FROM t GROUP BY ALL",
    "count, sum and max by customer": "SELECT customer, count(*), sum(amount), max(day) FROM t GROUP BY customer",
    "the latest row of each customer": "FROM t QUALIFY row_number() OVER (PARTITION BY customer ORDER BY day DESC) = 1",
}
SMALL_ROWS = 100_000


def views(rows, repeat):
    heading(f"Views of {rows:,} rows, after 1,000 inserts and 1,000 deletes")
    for size in (SMALL_ROWS, rows):
        run(script("make_data.py", "narrow", size))
        remove(".sverify")
        run(ours("source init t old.parquet"))
        for number, sql in enumerate(VIEWS.values()):
            Path(f"v{number}.sql").write_text(sql)
            run(ours(f"refresh v{number}.sql"))
        run(ours("apply t change.csv"))
        copy(".sverify", f"applied-{size}")
    run(ours("snapshot t -o now.parquet"))

    def refresh(number, size):
        return Job([ours(f"refresh v{number}")], from_state(f"applied-{size}"))

    for number, (case, sql) in enumerate(VIEWS.items()):
        duckdb = peer("duckdb_query", sql.replace("FROM t", "FROM 'now.parquet'"), "peer.parquet")
        compare(case, refresh(number, rows), "DuckDB", duckdb, repeat)
        run(ours(f"snapshot v{number} -o ours.csv"))
        run(script("peers.py", "duckdb_query", "FROM 'peer.parquet'"))
        require_lines("ours.csv", "peer.csv")
    compare(next(iter(VIEWS)), refresh(0, rows), f"{SMALL_ROWS:,} rows", refresh(0, SMALL_ROWS), repeat)
