"""`report`: the health of every table over a period. It reads only logs and journals, so it shows no cell's value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple

from sverify_cli.events import progress
from sverify_cli.locations.locate import locate
from sverify_cli.operations.dependents import reachable
from sverify_cli.operations.descriptions import DeliveryDescription, VersionDescription, deliveries
from sverify_cli.operations.status import Survey, TableStatus
from sverify_cli.reports import charts
from sverify_cli.reports.pages import PAGES, line, render
from sverify_cli.reports.report import output_format
from sverify_cli.store import journal
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import DiskLog
from sverify_cli.store.names import is_moment, now, parse_age, parse_moment, stored_moment
from sverify_cli.words import FilePath

_MOST_COLUMNS = 370
_DAYS_IN_MARKDOWN = 14
_USUAL_PERIOD = timedelta(days=30)
_EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)

_moment = datetime.fromisoformat
_Record = VersionDescription | DeliveryDescription
Day = Literal["changed", "unchanged", "refused", "mended", "nothing", "unknown"]
"""`mended` is a refusal and then a good delivery. `unknown` is before the table, or before its journal."""


class State(NamedTuple):
    sign: str
    label: str
    tone: str
    meaning: str

    def __str__(self) -> str:
        return f"{self.sign} {self.label}"


STATES = {
    "refused": State("✕", "Refused", "bad", "Its newest delivery was refused, so it still has its earlier rows."),
    "too-old": State("✕", "Overdue", "bad", "No new delivery has been taken in the time allowed."),
    "held": State("✕", "Held", "bad", "It is not being updated, because an input breaks one of its rules."),
    "edited": State("▲", "Edited", "warn", "Its SQL has been edited, and has not been run since."),
    "behind": State("▲", "Behind", "warn", "It has not caught up with its inputs."),
    "quarantine": State("▲", "Rows set aside", "warn", "It leaves out rows that break its rules."),
    "current": State("✓", "OK", "good", ""),
}
"""The most urgent first."""
DAYS: dict[Day, tuple[str, str]] = {
    "changed": ("█", "changed"),
    "unchanged": ("▄", "unchanged"),
    "refused": ("✕", "refused"),
    "mended": ("▚", "refused, then taken"),
    "nothing": ("·", "nothing came"),
    "unknown": ("?", "no record"),
}
REASONS = {
    "shrink": "It had far fewer rows than the table.",
    "cut": "The file seemed to be cut short.",
    "emptied": "A column that used to be full was empty.",
    "rescaled": "Its numbers were on another scale, as cents are to euros.",
    "partial": "It was not complete.",
    "empty-delivery": "It had no rows.",
    "unreadable-input": "The file was missing, or could not be read.",
    "input-changed": "The file changed while it was being read.",
    "schema-change": "Its columns were not the table's.",
    "repeated-key": "Several rows had the same key.",
    "null-key": "A row had no key.",
    "rule-broken": "Its rows broke one of the table's rules.",
    "row-not-found": "It deleted rows that the table does not have.",
    "too-many-deletes": "It would have removed more rows than is allowed.",
    "too-many-updates": "It would have changed more rows than is allowed.",
    "too-many-rejects": "Too many of its rows could not be read.",
}


@dataclass(frozen=True, kw_only=True)
class TableHealth(TableStatus):
    """One table of a report."""

    since: str | None
    """When it came to be in its state, where the logs tell."""
    last_good: str
    """The time of a source's last good delivery, or of a view's version."""
    reads: list[str]
    dependents: list[str]
    """Every view downstream."""
    days: list[Day]
    row_counts: list[int | None]
    """At the end of each of those days."""
    deliveries: list[_Record]
    """Those of the report's period, oldest first."""
    changes: dict[int, tuple[int, int, int]]
    """The rows added, updated and removed, by version. A first version has none: it would dwarf every change."""


@dataclass(frozen=True)
class HealthReport:
    """What `report` found. It is true if all is well."""

    project: str
    time: str
    days: list[date]
    """The first day of each column of the grid, in UTC."""
    days_per_column: int
    tables: list[TableHealth]
    """Those that need attention come first."""

    def __bool__(self) -> bool:
        return not self.troubled

    @property
    def troubled(self) -> list[TableHealth]:
        """The tables that need attention."""
        return [table for table in self.tables if table.state != "current"]

    @property
    def summary(self) -> str:
        """The headline."""
        count, troubled = len(self.tables), len(self.troubled)
        if count == 1:
            return f"{self.tables[0].name} {'needs attention' if troubled else 'is in order'}"
        if troubled:
            return f"{troubled:,} of {count:,} tables {'needs' if troubled == 1 else 'need'} attention"
        return f"All {count:,} tables are in order" if count else "There are no tables yet"

    def write(self, location: FilePath, *, format: str | None = None) -> None:
        """Write it atomically, as `html` or `markdown`. Without `format`, the extension decides."""
        kind = output_format(place := locate(location), format, PAGES)
        place.write((_as_html if kind.name == "html" else _as_markdown)(self).encode())


def health_report(
    project: ProjectDirectory, names: Sequence[str], since: str | timedelta | datetime, max_age: timedelta | None
) -> HealthReport:
    time, survey, pasts = now(), Survey(project, max_age), {}
    start = _start(since, time)
    with progress("reading the logs", len(names)) as advance:
        for name in names:
            pasts[name] = _past(project.log(name), start)
            advance(1)
    # A long period begins no earlier than the tables do.
    start = max(start, min([(time - _USUAL_PERIOD).date(), *(_day_of(past[0]) for past in pasts.values())]))
    length = (time.date() - start).days + 1
    step = -(-length // _MOST_COLUMNS)
    days = [start + timedelta(days=offset) for offset in range(0, length, step)]
    reads = {name: project.log(name).head().inputs for name in names}
    readers = {name: [view for view in names if name in reads[view]] for name in names}
    tables = []
    for name, past in pasts.items():
        status, (outcomes, row_counts) = survey.status(name), _columns(past, days, step)
        table = TableHealth(
            **vars(status),
            since=_troubled_since(project, status, max_age),
            last_good=status.delivered or status.as_of,
            reads=reads[name],
            dependents=sorted(reachable(readers[name], readers.__getitem__)),
            days=outcomes,
            row_counts=row_counts,
            deliveries=[each for each in past if _day_of(each) >= start],
            changes={each.version: _counts(each) for each in past[1:] if isinstance(each, VersionDescription)},
        )
        tables.append(table)
    tables.sort(key=lambda table: (list(STATES).index(table.state), table.kind, -len(table.dependents)))
    return HealthReport(project.root.resolve().name, stored_moment(time), days, step, tables)


def _start(since: str | timedelta | datetime, time: datetime) -> date:
    if isinstance(since, datetime) or (isinstance(since, str) and is_moment(since)):
        return min(parse_moment(since), time).date()
    return (time - min(parse_age(since, "--since"), time - _EARLIEST)).date()


def _day_of(record: _Record) -> date:
    return _moment(record.as_of).date()


def _counts(version: VersionDescription) -> tuple[int, int, int]:
    updated = version.updated or 0
    return version.inserted - updated, updated, version.deleted - updated


def _past(log: DiskLog, start: date) -> list[_Record]:
    """From the last version before that day, or else from the first."""
    records = []
    for each in deliveries(log, log.head()):
        records.append(each)
        if each.status == "committed" and _day_of(each) < start:
            break
    return records[::-1]


def _columns(past: list[_Record], days: Sequence[date], step: int) -> tuple[list[Day], list[int | None]]:
    """What happened in each column of the grid, and the table's rows at its end."""
    outcomes: dict[int, Day] = {}
    rows: dict[int, int] = {}
    for each in past:
        column = min(max((_day_of(each) - days[0]).days // step, -1), len(days) - 1)
        earlier = outcomes.setdefault(column, "unchanged")
        if isinstance(each, VersionDescription):
            rows[column] = each.rows
            if each is past[0] or each.inserted or each.deleted or each.schema_change:
                outcomes[column] = "changed"
        if each.status == "refused" or earlier in ("refused", "mended"):
            outcomes[column] = "refused" if each.status == "refused" else "mended"
    counts = [rows.get(-1)]
    for column in range(len(days)):
        counts.append(rows.get(column, counts[-1]))
    known = _recorded_from(past)
    return [outcomes.get(n, "nothing" if day >= known else "unknown") for n, day in enumerate(days)], counts[1:]


def _recorded_from(past: list[_Record]) -> date:
    """Before this, a delivery that made no version may have left no trace: `gc` took it, or a release kept none."""
    kept = [_day_of(each) for each in past if each.status == "committed" and each.user and not each.collected]
    noted = [_day_of(each) for each in past if each.status != "committed"]
    return max(min(kept or noted, default=now().date()), (now() - journal.KEPT_FOR).date())


def _troubled_since(project: ProjectDirectory, status: TableStatus, max_age: timedelta | None) -> str | None:
    if status.state == "too-old" and status.delivered and max_age is not None:
        return stored_moment(_moment(status.delivered) + max_age)
    if status.state in ("behind", "held") and (unread := list(_unread(project, status.name))):
        return stored_moment(min(unread))
    return status.refused_since


def _unread(project: ProjectDirectory, view: str) -> Iterator[datetime]:
    """The times of its inputs' versions that a view has not read."""
    for name, version in (project.log(view).head().contract or {})["sources"].items():
        for entry in project.log(name).newest_first() if name in project.names() else ():
            if entry.version <= version:
                break
            yield entry.moment


def _as_html(health: HealthReport) -> str:
    def ago(moment: str) -> str:
        seconds = (_moment(health.time) - _moment(moment)).total_seconds()
        units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
        return next((f"{seconds // each:,.0f} {unit} ago" for unit, each in units if seconds >= 2 * each), "just now")

    inputs = {table.name: table.reads for table in health.tables}
    captions = {each.name: (f"{STATES[each.state]} · {each.kind}", STATES[each.state].tone) for each in health.tables}
    captions |= {name: ("✕ Dropped", "bad") for names in inputs.values() for name in names if name not in captions}
    words = {"title": f"{health.project}: {health.summary}", "states": STATES, "days": DAYS, "reasons": REASONS}
    graphs = charts.graphs(inputs, captions)
    return render("health.html", health=health, graphs=graphs, charts=charts, ago=ago, moment=_moment, **words)


def _as_markdown(health: HealthReport) -> str:
    """Of users' text it has only the names of tables, which have no backtick or bar."""
    lines = [f"## {health.summary}".replace("_", r"\_")]
    if health.troubled:
        lines += ["", line(["Table", "State", "Since", "Why", "Depends on it"]), line(["---"] * 5)]
    for table in health.troubled:
        why = f"{REASONS.get(table.code, '')} `{table.code}`".lstrip() if table.code else f"`{table.detail}`"
        dependents = ", ".join(f"`{name}`" for name in table.dependents)
        lines.append(line([f"`{table.name}`", str(STATES[table.state]), _minute(table.since), why, dependents]))
    first_day = health.days[-_DAYS_IN_MARKDOWN:][0]
    lines += ["", line(["Table", "State", "Version", "Rows", "Last good", f"From {first_day}"]), line(["---"] * 6)]
    for table in health.tables:
        strip = "".join(DAYS[day][0] for day in table.days[-_DAYS_IN_MARKDOWN:])
        facts = f"v{table.version}", f"{table.rows:,}", _minute(table.last_good)
        lines.append(line([f"`{table.name}`", str(STATES[table.state]), *facts, f"`{strip}`"]))
    unit = "a day" if health.days_per_column == 1 else f"{health.days_per_column} days"
    legend = "; ".join(f"`{sign}` {words}" for sign, words in DAYS.values())
    lines += ["", f"A sign is {unit}: {legend}. As of {_minute(health.time)}, in UTC like all times."]
    return "\n".join(lines if health.tables else lines[:1]) + "\n"


def _minute(moment: str | None) -> str:
    return f"{_moment(moment):%Y-%m-%d %H:%M}" if moment else ""
