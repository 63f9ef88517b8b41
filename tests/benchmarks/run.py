"""Times sverify-cli and its peers side by side, and prints Markdown tables."""

import argparse
import os
import shutil
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from measure import Job, ours, race, run, script

LARGEST_WIDE = 1_000_000


def remove(name):
    shutil.rmtree(name, ignore_errors=True)


def copy(old, new):
    """Neither store changes a file in place, so hard links make a copy."""
    remove(new)
    shutil.copytree(old, new, copy_function=os.link)


def from_state(name):
    return partial(copy, name, ".sverify")


def table_size():
    return sum(path.stat().st_size for path in Path(".sverify/tables/t").rglob("*") if path.is_file())


def compare(work, job, other_name, other, repeat):
    mine, theirs = race([job, other], repeat)
    cells = [work, f"{mine.seconds:.2f} s", f"{mine.megabytes:.0f} MB", other_name]
    cells += [f"{theirs.seconds:.2f} s", f"{theirs.megabytes:.0f} MB", f"{mine.seconds / theirs.seconds:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(title):
    print(f"\n### {title}\n\n| Work | Time | Peak | Against | Time | Peak | Ratio |\n|---|--:|--:|---|--:|--:|--:|")


def bulk(shape, rows, repeat, small, versions):
    heading(f"{rows:,} rows, {'6' if shape == 'narrow' else '50'} columns")
    run(script("make_data.py", shape, rows))
    Path("v.sql").write_text("SELECT * FROM t WHERE amount > 500")

    def peer(job, prepare=None):
        return Job([script("peers.py", job)], prepare)

    init = Job([ours("source init t old.csv")], partial(remove, ".sverify"))
    compare("`source init`", init, "delta-rs write", peer("delta_write", partial(remove, "delta")), repeat)
    run(ours("refresh v.sql"))
    copy(".sverify", "loaded")
    copy("delta", "delta-loaded")
    before = table_size()

    apply = Job([ours("apply t change.csv")], from_state("loaded"))
    compare("`apply`", apply, "delta-rs MERGE", peer("delta_merge", partial(copy, "delta-loaded", "delta")), repeat)
    added = table_size() - before
    copy(".sverify", "applied")
    if not small.exists():
        copy("applied", small / ".sverify")

    changes = "changes t --since 0 -o ours.csv"
    compare(
        "`changes` over it",
        Job([ours(changes)]),
        "the smallest table",
        Job([ours(f"{changes} --project {small}")]),
        repeat * 2,
    )
    refresh, full = (Job([ours(f"refresh v.sql {flag}")], from_state("applied")) for flag in ("", "--full"))
    compare("`refresh` after it", refresh, "`refresh --full`", full, repeat)
    nightly = Job([ours("replace t new.csv"), ours(changes)], from_state("loaded"))
    compare("`replace`, `changes`", nightly, "DuckDB convert, diff", peer("duckdb_nightly"), repeat)
    compare("`changes` across it", Job([ours(changes)]), "DuckDB diff", peer("duckdb_diff"), repeat)
    if len({Path(name).read_bytes().count(b"\n") for name in ("ours.csv", "peer.csv")}) != 1:
        raise SystemExit("the two diffs disagree")
    validate = Job([ours("contract validate contract.json --data old.parquet")])
    compare("`contract validate`", validate, "DuckDB SQL", peer("duckdb_validate"), repeat)

    if shape == "narrow" and versions:
        long_history(versions, repeat * 2)
    print(f"\nThe `apply` added {added / 1000:,.0f} kB to the table's directory.")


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


def start_up(repeat):
    heading("Start-up")
    run(script("make_data.py", "narrow", 1000))
    run(ours("source init t old.csv"))
    for command in ("latest t", "digest t", "log t", "contract show contract.json", "--help"):
        baseline = Job([script("one_command.py", "--help" if command == "--help" else "world")])
        compare(f"`{command}`", Job([ours(command)]), "one Typer command", baseline, repeat)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="1000,1000000,10000000", help="sizes, smallest first; '' for start-up alone")
    parser.add_argument("--shapes", default="narrow,wide", help="six columns, fifty, or both")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each job; quick jobs get more")
    parser.add_argument("--versions", type=int, default=5000, help="the long history's length; 0 to leave it out")
    options = parser.parse_args()
    os.environ["SVERIFY_PROJECT"] = "."
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        start_up(options.repeat * 10)
    for shape in options.shapes.split(","):
        with tempfile.TemporaryDirectory() as small:
            for rows in map(int, filter(None, options.rows.split(","))):
                if shape == "narrow" or rows <= LARGEST_WIDE:
                    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                        bulk(shape, rows, options.repeat, Path(small, "project"), options.versions)


if __name__ == "__main__":
    main()
