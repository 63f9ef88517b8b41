"""Times sverify-cli and its peers side by side, and prints Markdown tables."""

import argparse
import os
import shutil
import subprocess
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
    one_night = late("changes t --since previous -o ours.csv")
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
    parser.add_argument("--rows", default="1000,1000000,10000000", help="sizes, smallest first; '' for start-up alone")
    parser.add_argument("--shapes", default="narrow,wide", help="six columns, fifty, or both")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each job; quick jobs get more")
    parser.add_argument("--versions", type=int, default=5000, help="the long history's length; 0 to leave it out")
    parser.add_argument("--nights", type=int, default=60, help="how many nightly deliveries; 0 to leave them out")
    parser.add_argument("--night-rows", type=int, default=1_000_000, help="the size of each")
    parser.add_argument("--only-nights", action="store_true", help="run nothing but the nightly deliveries")
    options = parser.parse_args()
    os.environ["SVERIFY_PROJECT"] = "."
    if options.nights:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            many_nights(options.night_rows, options.nights, options.repeat)
    if options.only_nights:
        return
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
