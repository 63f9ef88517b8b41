"""The health of a project's feeds, as a web page or as Markdown. It is given no cell's value, so it shows none."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, NamedTuple

from sverify_cli.reports import charts
from sverify_cli.reports.html import render

Day = Literal["changed", "unchanged", "refused", "mended", "nothing", "unknown"]
"""`mended` is a refusal and then a good delivery. `unknown` is before the table, or before its journal."""


class State(NamedTuple):
    sign: str
    label: str
    tone: str
    meaning: str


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
_MOST_BARS = 100
_DAYS_IN_MARKDOWN = 14


@dataclass(frozen=True)
class Happening:
    """A version, or a delivery that made none."""

    moment: datetime
    outcome: Literal["changed", "unchanged", "refused"]
    user: str | None
    inputs: Sequence[str]
    note: str | None
    """A version's message, or the code of a refusal."""
    version: int | None = None
    rows: int | None = None
    counts: tuple[int, ...] = ()
    """Rows added, updated and removed. A first version has none: it would dwarf every change."""


@dataclass(frozen=True)
class TableHealth:
    """One table of a report."""

    name: str
    kind: Literal["source", "view"]
    state: str
    """As `status` gives it, with its `detail` and `code`."""
    detail: str
    code: str | None
    since: datetime | None
    """When it came to be in that state, where the logs tell."""
    refusals: int
    """How many of its newest deliveries in a row were refused."""
    version: int
    rows: int
    last_good: datetime
    """The time of a source's last good delivery, or of a view's version."""
    reads: list[str]
    dependents: list[str]
    """Every view downstream."""
    days: list[Day]
    row_counts: list[int | None]
    """At the end of each of those days."""
    happenings: list[Happening]
    """Those of the report's period, oldest first."""


@dataclass(frozen=True)
class Health:
    project: str
    time: datetime
    days: list[date]
    """The first day of each column of the grid, in UTC."""
    days_per_column: int
    tables: list[TableHealth]
    """Those that need attention come first."""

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

    def ago(self, moment: datetime) -> str:
        """How long before the report that was, in words."""
        seconds = (self.time - moment).total_seconds()
        units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
        return next((f"{seconds // each:,.0f} {unit} ago" for unit, each in units if seconds >= 2 * each), "just now")


def as_html(health: Health) -> str:
    inputs = {table.name: table.reads for table in health.tables}
    captions = {name: ("✕ Dropped", "bad") for names in inputs.values() for name in names}
    for table in health.tables:
        state = STATES[table.state]
        captions[table.name] = f"{state.sign} {state.label} · {table.kind}", state.tone
    captions = {name: captions[name] for name in (*inputs, *captions)}  # The troubled ones' graphs come first.
    return render(
        "health.html",
        title=f"{health.project}: {health.summary}",
        health=health,
        graphs=charts.graphs(inputs, captions),
        charts=charts,
        bars_of=_bars_of,
        states=STATES,
        days=DAYS,
        reasons=REASONS,
    )


def _bars_of(versions: Sequence[Happening]) -> tuple[list[tuple[int, ...]], int]:
    """The counts of each bar, and how many versions one sums."""
    each = max(-(-len(versions) // _MOST_BARS), 1)
    groups = ([version.counts for version in versions[start : start + each]] for start in range(0, len(versions), each))
    return [tuple(map(sum, zip(*group, strict=True))) for group in groups], each


def as_markdown(health: Health) -> str:
    """Of users' text it has only the names of tables, which have no backtick or bar."""
    blocks = [f"## {health.summary}".replace("_", r"\_")]
    if health.troubled:
        lines = [[*_named(each), _when(each.since), _why(each), _names(each.dependents)] for each in health.troubled]
        blocks.append(_table(["Table", "State", "Since", "Why", "Depends on it"], lines))
    if health.tables:
        shown = health.days[-_DAYS_IN_MARKDOWN:]
        titles = ["Table", "State", "Version", "Rows", "Last good", f"From {shown[0]}"]
        lines = [
            [
                *_named(each),
                f"v{each.version}",
                f"{each.rows:,}",
                _when(each.last_good),
                _strip(each.days[-len(shown) :]),
            ]
            for each in health.tables
        ]
        unit = "a day" if health.days_per_column == 1 else f"{health.days_per_column} days"
        legend = ", ".join(f"`{sign}` {words}" for sign, words in DAYS.values())
        blocks += [_table(titles, lines), f"A sign is {unit}: {legend}. As of {_when(health.time)}; times are UTC."]
    return "\n\n".join(blocks) + "\n"


def _named(table: TableHealth) -> list[str]:
    return [f"`{table.name}`", f"{STATES[table.state].sign} {STATES[table.state].label}"]


def _why(table: TableHealth) -> str:
    return f"{REASONS.get(table.code, '')} `{table.code}`".lstrip() if table.code else f"`{table.detail}`"


def _names(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _when(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M}" if moment else ""


def _strip(days: Sequence[Day]) -> str:
    return f"`{''.join(DAYS[day][0] for day in days)}`"


def _table(titles: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *lines))
