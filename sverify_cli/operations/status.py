"""`status`: how each table stands, from the logs and the journals alone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, Literal

from sverify_cli.errors import SverifyError
from sverify_cli.events import notice
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.journal import Deliveries, ViewText, is_held, text_of
from sverify_cli.store.names import now, parse_age, parse_reference, stored_moment

ViewState = Literal["current", "edited", "behind", "held", "quarantine"]


@dataclass(frozen=True)
class TableStatus:
    """One line of `status`."""

    name: str
    kind: Literal["source", "view"]
    version: int
    as_of: str
    age_seconds: int
    rows: int
    bytes: int
    """On disk, with all the versions that are kept."""
    state: ViewState | Literal["refused", "too-old"]
    quarantined: int
    detail: str
    delivered: str | None = None
    """Of a source: the time of its last good delivery, from which `max_age` counts."""
    refused_since: str | None = None
    """The time of the first of the deliveries that have been refused since."""
    refusals: int = 0
    """How many those are."""
    code: str | None = None
    """That of the last refusal among them."""


@dataclass(frozen=True)
class ProjectStatus:
    """What `status` found. It is true if all is well."""

    tables: list[TableStatus]

    def __bool__(self) -> bool:
        return self.ok

    @property
    def ok(self) -> bool:
        """Whether every view is current and no source is refused or too old."""
        return all(table.state == "current" for table in self.tables)


class Survey:
    def __init__(self, project: ProjectDirectory, max_age: timedelta | None) -> None:
        self._project, self._max_age = project, max_age
        self._names = set(project.names())
        self._head = cache(lambda name: project.log(name).head())
        self._lags: dict[str, str] = {}

    def status(self, name: str) -> TableStatus:
        entry, log = self._head(name), self._project.unchecked_log(name)
        age = max(int((now() - entry.moment).total_seconds()), 0)
        facts = name, entry.kind, entry.version, stored_moment(entry.moment), age, entry.contents.rows, log.size()
        if entry.kind == "view":
            state, why = self.view_state(name)
            notes = [why, f"{entry.quarantined:,} row(s) in quarantine" if entry.quarantined else ""]
            if (text := text_of(self._project, name, entry)) and text.path and not self._file(text):
                notes.append(f"its file {text.path} is gone, so its stored SQL is used")
            return TableStatus(*facts, state, entry.quarantined, "; ".join(filter(None, notes)))
        deliveries = Deliveries.of(log, entry)
        delivered = stored_moment(deliveries.fresh_as_of)
        if refused := deliveries.refused:
            since, code = stored_moment(refused[-1].moment), refused[0].code
            detail = f"{len(refused):,} in a row since {since}, the last as {code}"
            return TableStatus(*facts, "refused", 0, detail, delivered, since, len(refused), code)
        if self._max_age is None or now() - deliveries.fresh_as_of <= self._max_age:
            return TableStatus(*facts, "current", 0, "", delivered)
        why = ", as only the very same file has come since" if now() - deliveries.good.moment <= self._max_age else ""
        return TableStatus(*facts, "too-old", 0, f"older than --max-age{why}", delivered)

    def view_state(self, name: str) -> tuple[ViewState, str]:
        if self._head(name).is_of_renamed_view(name):
            return "current", ""
        if self._is_edited(name):
            return "edited", "its file differs from the SQL that made it"
        if is_held(self._project, name, self._head(name)):
            return "held", "an input breaks what it requires"
        if lag := self._lag(name):
            return "behind", lag
        return "quarantine" if self._head(name).quarantined else "current", ""

    def _lag(self, name: str) -> str:
        """Why a table is not up to its inputs, or nothing."""
        if name not in self._lags:
            self._lags[name] = ""  # Dropping and remaking views can leave a circle of them.
            record = self._head(name).contract or {"sources": ()}
            self._lags[name] = next(filter(None, (self._input_lag(record, each) for each in record["sources"])), "")
        return self._lags[name]

    def _input_lag(self, record: Mapping[str, Any], name: str) -> str:
        if name not in self._names:
            return f"its input {name} is gone"
        head, read = self._head(name), record["sources"][name]
        if record["table_ids"][name] != head.table_id:
            return f"{name} was made anew"
        if read != head.version:
            return f"it has {name}@v{read}, and that is at v{head.version}"
        if record["digests"][name] != head.contents.digest:
            return f"{name}@v{read} has other rows than it read"
        if self._is_edited(name):
            return f"its input {name} is edited"
        return self._lag(name) and f"its input {name} is behind"

    def _file(self, text: ViewText) -> Path | None:
        return file if text.path and (file := self._project.root / text.path).is_file() else None

    def _is_edited(self, name: str) -> bool:
        """SQL is parsed only if the file's bytes have changed."""
        text = text_of(self._project, name, self._head(name)) if self._head(name).kind == "view" else None
        if not (text and (file := self._file(text))) or fs.read(file) == text.sql.encode():
            return False
        from sverify_cli.operations.refresh.view_file import is_edited

        return is_edited(self._project, name)


def status(project: ProjectDirectory, names: Sequence[str], max_age: str | timedelta | None) -> ProjectStatus:
    survey = Survey(project, None if max_age is None else parse_age(max_age, "--max-age"))
    return ProjectStatus(list(map(survey.status, names)))


def lag_of(project: ProjectDirectory, name: str) -> str | None:
    """How a view is out of date. None for one that is not, and for a source."""
    if project.log(name).head().kind == "source":
        return None
    state, why = Survey(project, None).view_state(name)
    return f"{state}: {why}" if why else None


def tell_if_behind(project: ProjectDirectory, *references: str) -> None:
    """For whoever reads a view's latest rows, and so takes them for those of its inputs."""
    for reference in references:
        with suppress(SverifyError, OSError):  # A read does not depend on other tables.
            name, version = parse_reference(reference)
            if version is None and (lag := lag_of(project.scanning(), name)):
                notice(f"{name} is {lag}. `sverify-cli refresh {name}` brings it up to date.")
