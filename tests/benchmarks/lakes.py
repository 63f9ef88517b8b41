"""Publishing to Iceberg, and `diff` on a Spark cluster."""

import os
from functools import partial
from pathlib import Path

from measure import Job, compare, copy, heading, ours, peer, remove, require_lines, run, script

URL = "iceberg://bench/db.t"


def iceberg(rows, repeat):
    """The catalog is SQLite. A commit changes its file in place, so that one is really copied."""
    heading(f"Iceberg: {rows:,} rows, 6 columns")
    catalog = Path("catalog.db").absolute()
    os.environ["PYICEBERG_CATALOG__BENCH__URI"] = f"sqlite:///{catalog}"
    os.environ["PYICEBERG_CATALOG__BENCH__WAREHOUSE"] = Path("lake").absolute().as_uri()
    run(script("make_data.py", "neighbours", rows))
    run(ours("source init t old.parquet"))
    run(ours("apply t change.parquet"))

    def empty():
        remove("lake")
        catalog.unlink(missing_ok=True)

    def restore(content):
        copy("loaded", "lake")
        catalog.write_bytes(content)

    load = Job([ours(f"publish t@0 {URL}")], empty)
    compare("first `publish`", load, "pyiceberg's append", peer("iceberg_append", prepare=empty), repeat)
    empty()
    run(load.commands[0])
    copy("lake", "loaded")
    change = Job([ours(f"publish t@1 {URL}")], partial(restore, catalog.read_bytes()))
    compare("`publish` of 1,000 changed neighbours", change, "its first load", load, repeat)


def spark(rows, repeat):
    """Run under `python -m tests.spark_cluster --run`. The peak is the client's alone."""
    heading(f"`diff --spark`: {rows:,} rows, 6 columns, 1% updated")
    run(script("make_data.py", "pair", rows))
    for work, here, there in (
        ("`diff --key`", "--key id -o here.csv", "--key id -o there.csv"),
        ("`diff --stat`", "--stat", "--stat"),
    ):
        cluster = Job([ours(f"diff old.parquet new.parquet {there} --spark {os.environ['SVERIFY_TEST_SPARK']}")])
        compare(work, cluster, "without `--spark`", Job([ours(f"diff old.parquet new.parquet {here}")]), repeat)
    require_lines("here.csv", "there.csv")
