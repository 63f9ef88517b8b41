"""The part of the benchmark that sets this checkout against another installed release, each on a project of its own."""

import shlex
from functools import partial

from measure import Job, compare, copy, heading, ours, remove, require_lines, run, script

_CHANGES = "changes t --since previous -o {side}.csv"
# Each job's commands, and the saved state that it starts from.
JOBS = {
    "`source init`": (["source init t old.csv"], None),
    "`replace`, first night": (["replace t stable.csv"], "loaded"),
    "nightly job": (["replace t stable.csv", _CHANGES], "delivered"),
    "`apply`": (["apply t change.csv"], "loaded"),
    "`contract validate`": (["contract validate contract.json --data old.parquet"], None),
    "`diff --key`": (["diff old.csv stable.csv --key id -o {side}.csv"], None),
    "`latest`": (["latest t"], "loaded"),
}


def against_release(program, rows, repeat):
    heading(f"{rows:,} rows, against another release")
    run(script("make_data.py", "narrow", rows))
    sides = {"ours": ours("")[0], "release": program}

    def command(side, arguments):
        return [sides[side], *shlex.split(arguments.format(side=side)), "--project", side]

    for side in sides:
        for state, steps in {"delivered": ["stable.csv", "old.csv"], "loaded": ["old.csv"]}.items():
            remove(side)
            for file in steps:
                run(command(side, f"replace t {file} --create"))
            copy(side, f"{side}-{state}")
    for work, (commands, state) in JOBS.items():
        mine, theirs = (
            Job(
                [command(side, each) for each in commands],
                partial(copy, f"{side}-{state}", side) if state else partial(remove, side),
            )
            for side in sides
        )
        compare(work, mine, "the release", theirs, repeat * (10 if work == "`latest`" else 1))
        if "{side}" in commands[-1]:
            require_lines("ours.csv", "release.csv")
