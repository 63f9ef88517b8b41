"""The parts of the benchmark that are about kinds of file: two to compare, JSON, and many columns."""

import sys
from functools import partial
from pathlib import Path

from measure import Job, compare, heading, ours, peer, remove, require_lines, run, script


def init(file):
    return Job([ours(f"source init t {file}")], partial(remove, ".sverify"))


def diffs(rows, repeat):
    heading(f"Two CSV files of {rows:,} rows")
    run(script("make_data.py", "narrow", rows))
    for case, file in {"stable": "stable.csv", "shuffled": "new.csv"}.items():
        job = Job([ours(f"diff old.csv {file} --key id -o ours.csv")])
        compare(f"`diff --key`, {case}", job, "DuckDB join", peer("duckdb_keyed_diff", file), repeat * 2)
        # An update is two of our rows, and one of the peer's.
        require_lines("ours.csv", 2 * Path("peer.csv").read_bytes().count(b"\n") - 1)
    csv_diff = [str(Path(sys.executable).with_name("csv-diff")), "old.csv", "new.csv", "--key", "id"]
    compare("`diff --key`, shuffled", job, "csv-diff", Job([csv_diff]), repeat)


def json_files(rows, repeat):
    heading(f"JSON of {rows:,} rows")
    run(script("make_data.py", "json", rows))
    files = {"lines": "flat.jsonl", "an array": "array.json", "nested": "nested.jsonl"}
    files[f"{rows // 5:,} lines with 2 of 500 keys"] = "sparse.jsonl"
    for case, file in files.items():
        compare(f"`source init`, {case}", init(file), "DuckDB", peer("duckdb_json", file), repeat)


def widths(repeat):
    heading("1,000 rows of many columns")
    for columns in (6, 50, 2000):
        run(script("make_data.py", "columns", columns))
    compare("`source init`, 50 columns", init("50.csv"), "6 columns", init("6.csv"), repeat * 4)
    widest = compare("`source init`, 2,000 columns", init("2000.csv"), "6 columns", init("6.csv"), repeat)
    print(f"\nThe 2,000 columns took {widest.cpu_seconds:.1f} s of CPU.")
