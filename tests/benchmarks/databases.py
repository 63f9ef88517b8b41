"""Times `publish` to SQLite and PostgreSQL, and reading from them, and prints a Markdown table.

It starts a PostgreSQL of its own on loopback, with the default settings, so commits are synced.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from measure import HERE, Job, compare, heading, ours, run, script

sys.path.append(str(HERE.parent))
from services import postgresql, program

COLUMNS = "id bigint, customer bigint, status text, note text, amount double precision, day date"
# As our own start has them: no collections, no threads for NumPy, and no teardown.
IMPORTS = (
    "import gc, os; gc.disable(); os.environ['OPENBLAS_NUM_THREADS'] = '1'; "
    "import typer, pyarrow.compute, pyarrow.parquet, psycopg; os._exit(0)"
)


class Sqlite:
    name, url = "SQLite", "sqlite:///t.db"

    def empty(self):
        Path("t.db").unlink(missing_ok=True)

    def keep(self):
        shutil.copy("t.db", "kept.db")

    def restore(self):
        shutil.copy("kept.db", "t.db")


class Postgresql:
    name = "PostgreSQL"

    def __init__(self, server):
        self.server, self.url = server, f"{server.rpartition('/')[0]}/bench"

    def psql(self, *commands, url=None):
        options = [part for command in commands for part in ("-c", command)]
        return [str(program("initdb").with_name("psql")), "-X", "-v", "ON_ERROR_STOP=1", url or self.url, *options]

    def _copy(self, old, new):
        run(self.psql(f"DROP DATABASE IF EXISTS {new}", f"CREATE DATABASE {new} TEMPLATE {old}", url=self.server))
        run(self.psql("CHECKPOINT", url=self.server))

    def empty(self):
        self._copy("template0", "bench")

    def keep(self):
        run(self.psql("VACUUM ANALYZE"))  # As autovacuum would have by the next night.
        self._copy("bench", "kept")

    def restore(self):
        self._copy("kept", "bench")


def publishing(database, key, repeat):
    """The change is 1,000 deletes and 1,000 inserts."""
    first, later = (ours(f"publish t@{version} {shlex.quote(database.url)} {key}") for version in (0, 1))
    database.empty()
    run(first)
    database.keep()
    work = f"`publish{key and ' --key'}` of a change to {database.name}"
    compare(work, Job([later], database.restore), "its first load", Job([first], database.empty), repeat)


def libraries_alone(database, repeat):
    """The least that any publish to PostgreSQL can take."""
    load = Job([ours(f"publish t@0 {database.url}")], database.empty)
    imports = Job([[sys.executable, "-c", IMPORTS]])
    compare("importing Typer, pyarrow and psycopg", imports, "the first load, without a key", load, repeat)


def against_psql(database, repeat):
    load = Job([ours(f"publish t@0 {database.url}")], database.empty)
    copy = Job([database.psql(f"CREATE TABLE t ({COLUMNS})", r"\copy t FROM old.csv CSV HEADER")], database.empty)
    compare("first `publish` to PostgreSQL", load, r"`psql \copy`", copy, repeat)

    def forget():
        shutil.rmtree("back", ignore_errors=True)
        Path("back").mkdir()

    read = Job([ours(f"source init t {database.url} --project back")], forget)
    by_file = Job(
        [database.psql(r"\copy t TO out.csv CSV HEADER"), ours("source init t out.csv --project back")], forget
    )
    compare("`source init` from PostgreSQL", read, r"`psql \copy`, then from CSV", by_file, repeat)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the table's size")
    parser.add_argument("--repeat", type=int, default=3, help="runs of each job")
    options = parser.parse_args()
    os.environ["SVERIFY_PROJECT"] = "."
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), postgresql(durable=True) as server:
        run(script("make_data.py", "narrow", options.rows))
        run(ours("source init t old.csv"))
        run(ours("apply t change.csv"))
        heading(f"Databases: {options.rows:,} rows, 6 columns")
        against_psql(Postgresql(server), options.repeat)
        libraries_alone(Postgresql(server), options.repeat)
        for database in (Postgresql(server), Sqlite()):
            for key in ("--key id", ""):
                publishing(database, key, options.repeat)


if __name__ == "__main__":
    main()
