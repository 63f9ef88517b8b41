"""`report`: the health of every table over a period, from the logs and the journals alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from operator import attrgetter

from sverify_cli.errors import UsageError
from sverify_cli.events import progress
from sverify_cli.formats.catalog import by_extension, by_name
from sverify_cli.locations.locate import locate
from sverify_cli.operations.status import Survey, TableStatus
from sverify_cli.reports.health import STATES, Day, Happening, Health, TableHealth, as_html, as_markdown
from sverify_cli.store import journal
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.log import DiskLog
from sverify_cli.store.names import is_moment, now, parse_age, parse_moment
from sverify_cli.words import FilePath

_MOST_COLUMNS = 370
_USUAL_PERIOD = timedelta(days=30)
_EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
_FORMATS = ("html", "markdown")


class HealthReport(Health):
    """What `report` found. It is true if all is well."""

    def __bool__(self) -> bool:
        return not self.troubled

    def write(self, location: FilePath, *, format: str | None = None) -> None:
        """Write it atomically, as `html` or `markdown`. Without `format`, the extension decides."""
        place = locate(location)
        kind = by_name(format, _FORMATS, "--format") if format else by_extension(place.label, _FORMATS)
        if kind is None and not place.is_stream:
            raise UsageError(f"the name {place} does not tell the format.", hint="End it in .html or .md.")
        place.write((as_html if kind and kind.name == "html" else as_markdown)(self).encode())


@dataclass(frozen=True)
class _Past:
    """A table's, from the last version before the period."""

    head: Entry
    happenings: list[Happening]
    """Oldest first."""
    recorded_from: datetime
    """Before this, an unchanged or a refused delivery may have left no trace."""

    @classmethod
    def of(cls, log: DiskLog, start: date) -> "_Past":
        entries: list[Entry] = []
        for entry in log.newest_first():
            entries.append(entry)
            if entry.moment.date() < start:
                break
        entries.reverse()
        records: list[Entry | journal.Event] = [*entries, *list(journal.events(log, entries[0].sequence))[::-1]]
        oldest_kept = log.kept().oldest_version
        first = next((each for each in entries if each.user and each.version >= oldest_kept), None)
        known = [first.moment] if first else [each.moment for each in records if isinstance(each, journal.Event)]
        recorded_from = max(min(known, default=now()), now() - journal.KEPT_FOR)
        return cls(entries[-1], list(map(_happening, sorted(records, key=attrgetter("sequence")))), recorded_from)


def _happening(record: Entry | journal.Event) -> Happening:
    if isinstance(record, journal.Event):
        names = [each["name"] for each in record.read_from]
        return Happening(record.moment, record.status, record.user, names, record.code)
    updated = record.updated or 0
    return Happening(
        record.moment,
        "changed" if record.inserted or record.deleted or record.schema_change or not record.sequence else "unchanged",
        record.user,
        [each["name"] for each in record.made_from or ()],
        record.message,
        record.version,
        record.contents.rows,
        (record.inserted - updated, updated, record.deleted - updated) if record.sequence else (),
    )


def health_report(
    project: ProjectDirectory, names: Sequence[str], since: str | timedelta | datetime, max_age: timedelta | None
) -> HealthReport:
    time, survey, pasts = now(), Survey(project, max_age), {}
    start = _start(since, time)
    with progress("reading the logs", len(names)) as advance:
        for name in names:
            pasts[name] = _Past.of(project.log(name), start)
            advance(1)
    # A long period begins no earlier than the tables do.
    start = max(
        start, min([(time - _USUAL_PERIOD).date(), *(past.happenings[0].moment.date() for past in pasts.values())])
    )
    length = (time.date() - start).days + 1
    step = -(-length // _MOST_COLUMNS)
    days = [start + timedelta(days=offset) for offset in range(0, length, step)]
    reads = {name: past.head.inputs for name, past in pasts.items()}
    tables = []
    for name, past in pasts.items():
        status, (outcomes, row_counts) = survey.status(name), _columns(past, days, step)
        last_good = datetime.fromisoformat(status.delivered or status.as_of)
        tables.append(
            TableHealth(
                name,
                status.kind,
                status.state,
                status.detail,
                status.code,
                _troubled_since(project, status, max_age),
                status.refusals,
                status.version,
                status.rows,
                last_good,
                reads[name],
                sorted(_downstream(name, reads)),
                outcomes,
                row_counts,
                [each for each in past.happenings if each.moment.date() >= start],
            )
        )
    tables.sort(key=lambda table: (list(STATES).index(table.state), table.kind, -len(table.dependents)))
    return HealthReport(project.root.resolve().name, time, days, step, tables)


def _start(since: str | timedelta | datetime, time: datetime) -> date:
    if isinstance(since, datetime) or (isinstance(since, str) and is_moment(since)):
        return min(parse_moment(since), time).date()
    return (time - min(parse_age(since, "--since"), time - _EARLIEST)).date()


def _columns(past: _Past, days: Sequence[date], step: int) -> tuple[list[Day], list[int | None]]:
    """What happened in each column of the grid, and the table's rows at its end."""
    outcomes: dict[int, list[str]] = {}
    rows: dict[int, int] = {}
    for each in past.happenings:
        column = min(max((each.moment.date() - days[0]).days // step, -1), len(days) - 1)
        outcomes.setdefault(column, []).append(each.outcome)
        if each.rows is not None:
            rows[column] = each.rows
    counts = [rows.get(-1)]
    for column in range(len(days)):
        counts.append(rows.get(column, counts[-1]))
    known = past.recorded_from.date()
    return [_day(outcomes.get(column, []), day >= known) for column, day in enumerate(days)], counts[1:]


def _day(outcomes: list[str], is_recorded: bool) -> Day:
    if not outcomes:
        return "nothing" if is_recorded else "unknown"
    if "refused" in outcomes:
        return "refused" if outcomes[-1] == "refused" else "mended"
    return "changed" if "changed" in outcomes else "unchanged"


def _troubled_since(project: ProjectDirectory, status: TableStatus, max_age: timedelta | None) -> datetime | None:
    if status.state == "too-old" and status.delivered and max_age is not None:
        return datetime.fromisoformat(status.delivered) + max_age
    if status.refused_since:
        return datetime.fromisoformat(status.refused_since)
    is_late = status.state in ("behind", "held")
    return min(_unread(project, project.log(status.name).head()), default=None) if is_late else None


def _unread(project: ProjectDirectory, view: Entry) -> Iterator[datetime]:
    """The times of its inputs' versions that a view has not read."""
    for name, version in view.contract["sources"].items() if view.contract else ():
        for entry in project.log(name).newest_first() if name in project.names() else ():
            if entry.version <= version:
                break
            yield entry.moment


def _downstream(name: str, reads: Mapping[str, Sequence[str]]) -> set[str]:
    found: set[str] = set()
    reached = {name}
    while reached := {view for view, inputs in reads.items() if reached.intersection(inputs)} - found:
        found |= reached
    return found
