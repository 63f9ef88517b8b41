"""Usage: nights.py write NIGHTS SHARE ORDER, or nights.py read. Works in the current directory, on the source `t`."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from sverify_cli import Guards, Project


def write(nights, share, order):
    """Replaces the table night after night, with this share of its rows updated. The next delivery is left as CSV."""
    project, chance = Project("."), np.random.default_rng(0)
    rows = project.source("t").table
    for night in range(nights + 1):
        customers = rows["customer"].to_numpy().copy()
        customers[chance.choice(len(rows), round(len(rows) * share), replace=False)] += 1
        rows = rows.set_column(1, "customer", pa.array(customers))
        delivery = rows.take(chance.permutation(len(rows))) if order == "shuffled" else rows
        if night >= nights - 1:  # The earlier nights are spared the detour.
            pyarrow.csv.write_csv(delivery, delivery := "tonight.csv")
        if night < nights:
            project.replace("t", delivery, guards=Guards(any_order=order == "shuffled"))
    # The version that is dearest to read, with the most rows lying on its snapshot.
    dearest = max(
        project.store.log("t").newest_first(), key=lambda entry: sum(file.rows for file in entry.contents.files[1:])
    )
    Path("dearest").write_text(str(dearest.version))


def read():
    """Each version's change, one after another, in one process."""
    project = Project(".")
    for entry in project.store.log("t").newest_first():
        project.changes(f"t@{entry.version}", "previous" if entry.version else "start").write("ours.csv")


if __name__ == "__main__":
    write(int(sys.argv[2]), float(sys.argv[3]), sys.argv[4]) if sys.argv[1] == "write" else read()
