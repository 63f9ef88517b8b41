"""Times sverify-cli and its peers side by side, and prints Markdown tables."""

import argparse
import os
import shutil
import subprocess
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from files import diffs, json_files, widths
from lakes import iceberg, spark
from measure import Job, compare, copy, from_state, heading, ours, peer, remove, require_lines, run, script
from monitoring import monitoring
from releases import against_release
from remotes import remotes
from transactions import transactions
from views import views

MODEST_ROWS = 1_000_000  # Beyond it, 50 columns or a long history would take most of the benchmark's time.
CHANGES = "changes t --since previous -o ours.csv"
AGGREGATES = {
    "4 groups": "SELECT status, count(*), sum(amount), max(day) FROM t GROUP BY status",
    "2,000 groups": "SELECT day, count(*), sum(amount), avg(amount) FROM t GROUP BY day",
}
PARTS = (
    "start-up",
    "tables",
    "views",
    "diff",
    "json",
    "widths",
    "nights",
    "transactions",
    "monitoring",
    "remotes",
    "iceberg",
)


def table_size():
    return sum(path.stat().st_size for path in Path(".sverify/tables/t").rglob("*") if path.is_file())


def bulk(shape, rows, repeat, small, versions):
    heading(f"{rows:,} rows, {'6' if shape == 'narrow' else '50'} columns")
    run(script("make_data.py", shape, rows))
    Path("v.sql").write_text("SELECT * FROM t WHERE amount > 500")

    init = Job([ours("source init t old.csv")], partial(remove, ".sverify"))
    compare("`source init`", init, "delta-rs write", peer("delta_write", prepare=partial(remove, "delta")), repeat)
    run(ours("refresh v.sql"))
    copy(".sverify", "loaded")
    copy("delta", "delta-loaded")
    before = table_size()

    apply = Job([ours("apply t change.csv")], from_state("loaded"))
    merge = peer("delta_merge", prepare=partial(copy, "delta-loaded", "delta"))
    compare("`apply`", apply, "delta-rs MERGE", merge, repeat)
    added = table_size() - before
    copy(".sverify", "applied")
    if shape == "narrow" and rows >= MODEST_ROWS:  # A small table has too few rows of a day.
        one_day(repeat)
    if not small.exists():
        copy("applied", small / ".sverify")

    compare(
        "`changes` over it",
        Job([ours(CHANGES)]),
        "the smallest table",
        Job([ours(f"{CHANGES} --project {small}")]),
        repeat * 2,
    )
    refresh, full = (Job([ours(f"refresh v.sql {flag}")], from_state("applied")) for flag in ("", "--full"))
    compare("`refresh` after it", refresh, "`refresh --full`", full, repeat)
    nightly(repeat)
    validate = Job([ours("contract validate contract.json --data old.parquet")])
    compare("`contract validate`", validate, "DuckDB SQL", peer("duckdb_validate"), repeat)

    if shape == "narrow" and rows > MODEST_ROWS:
        aggregates(repeat * 2)
    if shape == "narrow" and versions and rows <= MODEST_ROWS:
        long_history(versions, repeat * 2)
    print(f"\nThe `apply` added {added / 1000:,.0f} kB to the table's directory.")


def one_day(repeat):
    run(script("make_data.py", "slice", 0))
    remove(".sverify")
    run(ours("source init t by-day.parquet"))
    copy(".sverify", "by-day")
    for case, state in (("in order of day", "by-day"), ("scattered", "loaded")):
        job = Job([ours("replace t day.csv --partition day")], from_state(state))
        same_change = Job([ours("apply t day-change.csv")], from_state(state))
        compare(f"`replace --partition`, {case}", job, "`apply` of its change", same_change, repeat)


def nightly(repeat):
    """`replace` and `changes`, against converting the file and comparing it with last night's."""
    run(script("peers.py", "duckdb_convert", "old.csv", "yesterday.parquet"))
    remove(".sverify")
    run(ours("source init t stable.csv"))
    run(ours("replace t old.csv"))
    copy(".sverify", "delivered")
    for case, file, flags, state in [
        ("stable", "stable.csv", "", "delivered"),
        ("`--any-order`", "new.csv", "--any-order", "delivered"),
        ("stable, first night", "stable.csv", "", "loaded"),
        ("shuffled", "new.csv", "", "loaded"),
    ]:
        job = Job([ours(f"replace t {file} {flags}"), ours(CHANGES)], from_state(state))
        compare(f"nightly job, {case}", job, "DuckDB", peer("duckdb_nightly", file), repeat)
        require_lines("ours.csv", "peer.csv")
    compare("`changes` across it", Job([ours(CHANGES)]), "DuckDB diff", peer("duckdb_diff"), repeat)
    shutil.copyfile("old.csv", "again.csv")
    again = Job([ours("replace t again.csv --if-changed")], from_state("delivered"))
    compare("the same file again", again, "DuckDB", peer("duckdb_nightly", "again.csv"), repeat)


def aggregates(repeat):
    for case, sql in AGGREGATES.items():
        duckdb = peer("duckdb_query", sql.replace("FROM t", "FROM 'old.parquet'"))
        query = Job([ours(f"query '{sql}' -o ours.csv")], from_state("loaded"))
        compare(f"`query`, {case}", query, "DuckDB SQL", duckdb, repeat)
        require_lines("ours.csv", "peer.csv")
        Path("sums.sql").write_text(sql)
        view = Job([ours("refresh sums.sql")], from_state("loaded"))
        compare(f"view, {case}", view, "DuckDB SQL", duckdb, repeat)


def long_history(versions, repeat):
    for count in (5, versions):
        copy("loaded", f"after-{count}/.sverify")
        with chdir(f"after-{count}"):
            run(script("make_data.py", "history", count))
    for work, command in {
        "latest": "latest t",
        "apply": "apply t change.csv",
        "snapshot": "snapshot t -o ours.parquet",
    }.items():
        late, early = (Job([ours(command)], from_state(f"after-{n}/.sverify")) for n in (versions, 5))
        compare(f"`{work}` after {versions:,} versions", late, "after 5", early, repeat)


def many_nights(rows, nights, repeat):
    heading(f"{rows:,} rows, replaced on {nights} nights")
    run(script("make_data.py", "narrow", rows))
    run(ours("source init t old.csv"))
    copy(".sverify", "loaded")
    snapshot, sizes = table_size(), []

    def late(command):
        return Job([ours(command)], from_state("late"))

    def fresh(command):
        return Job([ours(command)], from_state("loaded"))

    cases = [(0.001, "stable"), (0.001, "shuffled"), (0.01, "stable")]
    for share, order in cases:
        copy("loaded", f"{share}-{order}/.sverify")
        remove(f"{share}-{order}/.sverify/locks")  # A hard link would make them one lock.
    # Side by side, since this is only preparation.
    writers = [
        subprocess.Popen(script("nights.py", "write", nights, *case), cwd="{}-{}".format(*case)) for case in cases
    ]
    if {writer.wait() for writer in writers} != {0}:
        raise SystemExit("the nightly deliveries failed")
    for share, order in cases:
        case, flag = f"{share:.1%} a night, {order}", "--any-order" * (order == "shuffled")
        home = Path(f"{share}-{order}")
        copy(home / ".sverify", ".sverify")
        sizes.append(f"| {case} | {table_size() / 1e6:.1f} MB | {table_size() / snapshot:.2f} |")
        copy(".sverify", "late")

        dearest = late(f"snapshot t@{(home / 'dearest').read_text()} -o ours.parquet")
        compare(f"{case}: dearest `snapshot`", dearest, "a fresh table", fresh("snapshot t -o ours.parquet"), repeat)
        tonight = f"replace t {home}/tonight.csv {flag}"
        compare(
            f"{case}: `replace`", late(tonight), "`source init`", fresh(f"source init u {home}/tonight.csv"), repeat
        )
    one_night = late(CHANGES)
    compare(f"{case}: `changes`", one_night, "the first night's", late("changes t@1 --since 0 -o ours.csv"), repeat)
    each = Job([script("nights.py", "read")], from_state("late"))
    compare(f"{case}: `history`", late("history t -o ours.csv"), "reading each change", each, repeat)
    print("\n| Updates | The table's directory | In snapshots |\n|---|--:|--:|", *sizes, sep="\n")


def start_up(repeat):
    heading("Start-up")
    run(script("make_data.py", "narrow", 1000))
    run(ours("source init t old.csv"))
    for command in ("latest t", "digest t", "log t", "contract show contract.json", "--help"):
        baseline = Job([script("one_command.py", "--help" if command == "--help" else "world")])
        compare(f"`{command}`", Job([ours(command)]), "one Typer command", baseline, repeat)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS), help="which of these to run: %(default)s")
    parser.add_argument("--rows", default="1000,1000000,10000000", help="the tables' sizes, smallest first")
    parser.add_argument("--shapes", default="narrow,wide", help="six columns, fifty, or both")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each job; quick jobs get more")
    parser.add_argument("--versions", type=int, default=5000, help="the long history's length; 0 to leave it out")
    parser.add_argument("--nights", type=int, default=60, help="how many nightly deliveries")
    parser.add_argument("--file-rows", type=int, default=1_000_000, help="the size of those, and for diff and JSON")
    parser.add_argument("--release", help="another release's program: compare with only that, at the last of --rows")
    options = parser.parse_args()
    if unknown := set(parts := options.parts.split(",")) - {*PARTS, "spark"}:  # That one needs a cluster.
        parser.error(f"no such part: {', '.join(unknown)}")
    os.environ["SVERIFY_PROJECT"] = "."
    work = {
        "start-up": partial(start_up, options.repeat * 10),
        "tables": partial(tables, options),
        "views": partial(views, int(options.rows.split(",")[-1]), options.repeat),
        "diff": partial(diffs, options.file_rows, options.repeat),
        "json": partial(json_files, options.file_rows, options.repeat),
        "widths": partial(widths, options.repeat),
        "transactions": partial(transactions, options.versions, options.file_rows, options.repeat),
        "remotes": partial(remotes, int(options.rows.split(",")[-1]), options.versions, options.repeat),
        "monitoring": partial(monitoring, options.file_rows, options.nights, options.repeat),
        "iceberg": partial(iceberg, int(options.rows.split(",")[-1]), options.repeat),
        "spark": partial(spark, options.file_rows, options.repeat),
        "nights": partial(many_nights, options.file_rows, options.nights, options.repeat),
    }
    if options.release:
        rows = int(options.rows.split(",")[-1])
        work["release"] = partial(against_release, Path(options.release).absolute().as_posix(), rows, options.repeat)
        parts = ["release"]
    for part in parts:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            work[part]()


def tables(options):
    for shape in options.shapes.split(","):
        for rows in map(int, options.rows.split(",")):
            if shape == "narrow" or rows <= MODEST_ROWS:
                small = Path(shape).absolute()
                with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                    bulk(shape, rows, options.repeat, small, options.versions)


if __name__ == "__main__":
    main()
