"""A shop's month of deliveries, good and bad, for the report's tests and its picture."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from sverify_cli import Guards, Project, Refused
from tests.support import write

VIEWS = {
    "sales": "SELECT o.id, o.amount, c.amount AS credit FROM orders o JOIN customers c USING (id)",
    "revenue": "SELECT id % 12 AS region, sum(amount) AS total FROM sales GROUP BY ALL",
    "margins": "SELECT s.id, s.amount - p.amount AS margin FROM sales s JOIN prices p USING (id)",
}
STARTED = datetime.now(UTC)


def night(days_ago):
    return STARTED.replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days_ago)


def shop(directory, nights=31):
    """`prices` has been cut to a third for three nights. `customers` comes on five days of seven."""
    project, pick = Project(directory), random.Random(1)
    feeds = {
        name: dict.fromkeys(range(size), 100) for name, size in (("orders", 900), ("customers", 640), ("prices", 1200))
    }
    for ago in reversed(range(nights)):
        for name, rows in feeds.items():
            if name == "customers" and ago % 7 in (5, 6):
                continue
            if name == "orders" or pick.random() < 0.55:
                rows |= {key: pick.randrange(50, 200) for key in pick.sample(sorted(rows), pick.randrange(30))}
                rows |= {max(rows) + n: 100 for n in range(pick.randrange(60 if name == "orders" else 12))}
                for key in pick.sample(sorted(rows), pick.randrange(12)):
                    del rows[key]
            is_cut = (name == "prices" and ago < 3) or (name == "orders" and ago == 17)
            lines = [f"{key},{amount}\n" for key, amount in rows.items()][: len(rows) // 3 if is_cut else None]
            file = write(f"{name}.csv", "".join(["id,amount\n", *lines]))
            with suppress(Refused):
                project.replace(name, file, create=True, time=night(ago), guards=Guards(if_changed=True, key=["id"]))
        if ago == nights - 1:
            project.refresh(*(write(f"{name}.sql", sql) for name, sql in VIEWS.items()))
        project.refresh()
    return project
