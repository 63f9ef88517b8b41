"""`blame` and `report`, each against the command that does the least of its work. Run, it makes a year of tables."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from measure import Job, compare, heading, ours, remove, run, script

TABLES, DAYS = 50, 365


def monitoring(rows, nights, repeat):
    heading(f"One key in {rows:,} rows with {nights} versions, and a year of {TABLES} tables")
    run(script("make_data.py", "narrow", rows))
    run(ours("source init t old.csv --key id"))
    run(script("nights.py", "write", nights, 0.001, "stable"))
    blame, history = (Job([ours(f"{command} t --where 'id = 7' -o ours.csv")]) for command in ("blame", "history"))
    compare("`blame`", blame, "`history --where`", history, repeat)
    remove(".sverify")
    run(script("monitoring.py"))
    for since in ("30d", f"{DAYS}d"):
        report = Job([ours(f"report --since {since} -o health.html")])
        compare(f"`report --since {since}`", report, "`status`", Job([ours("status")]), repeat)
    print(f"\nThe year's page has {Path('health.html').stat().st_size / 1e6:.2f} MB.")


def make_year():
    """One table changes on six days of seven. The others are copies of it, which cost as much to read."""
    import pyarrow as pa

    from sverify_cli import Guards, Project

    project, amounts = Project("."), [0] * 5000
    for day in range(DAYS):
        if day % 7:
            amounts[day : day + day % 40] = [day] * (day % 40 + day % 5)
        rows, time = pa.table({"id": range(len(amounts)), "amount": amounts}), datetime.now(UTC) - timedelta(DAYS - day)
        project.replace("feed_0", rows, create=True, time=time, guards=Guards(if_changed=True, key=["id"]))
    for number in range(1, TABLES):
        shutil.copytree(".sverify/tables/feed_0", f".sverify/tables/feed_{number}")


if __name__ == "__main__":
    make_year()
