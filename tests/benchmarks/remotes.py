"""The part of the benchmark about `push` and `pull`, against copying the same files with a sync and checksums."""

from functools import partial
from pathlib import Path

from measure import Job, compare, copy, heading, ours, remove, run, script

COPY = "cp -r .sverify/tables copied && sync && find copied -type f -exec sha256sum {} +"


def remotes(rows, versions, repeat):
    plain_copy = Job([["sh", "-c", COPY]], partial(remove, "copied"))

    def first_time(case):
        push = Job([ours("push remote")], partial(remove, "remote"))
        compare(f"first `push`, {case}", push, "`cp`, `sync`, `sha256sum`", plain_copy, repeat)
        pull = Job([ours("pull remote --project pulled")], partial(remove, "pulled"))
        compare(f"first `pull`, {case}", pull, "`cp`, `sync`, `sha256sum`", plain_copy, repeat)
        run(ours("verify --project pulled"))
        compare(f"`push` of nothing, {case}", Job([ours("push")]), "`latest`", Job([ours("latest t")]), repeat)

    heading("A remote in a directory")
    run(script("make_data.py", "narrow", rows))
    run(ours("source init t old.csv"))
    first_time(f"{rows:,} rows")
    copy("remote", "yesterday")
    before = size_of(".sverify/tables")
    run(ours("apply t change.csv"))
    run(ours("push"))
    added, sent = size_of(".sverify/tables") - before, size_of("remote") - size_of("yesterday")
    if versions:
        remove(".sverify")
        run(script("make_data.py", "narrow", 1000))
        run(ours("source init t old.csv"))
        run(script("make_data.py", "history", versions))
        first_time(f"{versions:,} versions")
        print(f"\nThe {versions:,} versions are {len(files_in('remote')):,} files in the remote.")
    print(
        f"\nAn `apply` added {added / 1000:,.1f} kB to the table, and its `push` {sent / 1000:,.1f} kB to the remote."
    )


def files_in(directory):
    return [path for path in Path(directory).rglob("*") if path.is_file()]


def size_of(directory):
    return sum(path.stat().st_size for path in files_in(directory))
