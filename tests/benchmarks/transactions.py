"""What a transaction adds: to one small write in a large project, and to the nightly job."""

import sys
from pathlib import Path

from measure import Job, compare, copy, from_state, heading, ours, race, remove, run, script

TABLES = 100


def inside(commands):
    lines = "; ".join(" ".join(command) for command in commands)
    return [[*ours("transaction -q -- sh -ec"), lines]]


def transactions(versions, rows, repeat):
    heading(f"Transactions, on {TABLES} tables and {versions:,} versions")
    run(script("transactions.py", versions))
    apply = [ours("apply t0 --insert-row 1")]
    wrapped, plain, start = race([Job(inside(apply)), Job(apply), Job([ours("latest t0")])], repeat * 7)

    run(script("make_data.py", "narrow", rows))
    run(ours("source init t stable.csv"))
    run(ours("replace t old.csv"))
    copy(".sverify", "delivered")
    remove("delivered/locks")
    night = [ours("replace t stable.csv"), ours("changes t --since previous -o ours.csv")]
    jobs = [Job(commands, from_state("delivered")) for commands in (inside(night), night)]
    compare(f"nightly job of {rows:,} rows, inside one", jobs[0], "outside", jobs[1], repeat)

    print("\n| One small `apply` | Inside one | Outside | `latest`, for a start | Added, in applies |")
    print("|---|--:|--:|--:|--:|")
    for label, measure in (("Time", "seconds"), ("CPU", "cpu_seconds")):
        whole, alone, starting = (getattr(figure, measure) for figure in (wrapped, plain, start))
        print(
            f"| {label} | {whole:.3f} s | {alone:.3f} s | {starting:.3f} s | {(whole - alone - starting) / alone:.2f} |"
        )


def make_project(versions):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    import os

    import pyarrow as pa

    from sverify_cli import Project

    os.fsync = lambda descriptor: None
    project = Project(Path())
    for number in range(TABLES):
        project.init(name := f"t{number}", pa.table({"n": [0]}))
        project.set(name, max_delete=5)
        for version in range(1, versions // TABLES):
            project.apply(name, insert_row=str(version))


if __name__ == "__main__":
    make_project(int(sys.argv[1]))
