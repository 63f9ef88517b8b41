"""What a refresh did."""

from dataclasses import dataclass
from typing import Literal, Self

from sverify_cli.operations.read import Mode
from sverify_cli.store.entry import Entry

Status = Literal["refreshed", "unchanged", "held"]
Method = Literal["changed rows", "touched groups", "running totals"]


@dataclass(frozen=True)
class InputReport:
    """How one input of a view moved."""

    name: str
    since: int | None
    """None if the input was read whole, with no earlier version to compare."""
    until: int
    mode: Mode | None
    inserted: int
    deleted: int
    quarantined: int

    def __str__(self) -> str:
        span = f"v{self.since}→v{self.until}"
        if self.mode is None:
            line = f"{self.name}@v{self.until}: {self.inserted} row(s), read in full"
        elif self.mode == "unchanged":
            line = f"{self.name}@v{self.until}: unchanged"
        else:
            origin = "as applied to" if self.mode == "applied" else "from comparing"
            counts = f"{self.inserted} insert(s), {self.deleted} delete(s)"
            line = f"{self.name}@{span}: {counts}; Δ {origin} {self.name} {span}"
        return line + (f"; {self.quarantined} row(s) in quarantine" if self.quarantined else "")


@dataclass(frozen=True)
class RefreshReport:
    """What `refresh` did to one view."""

    name: str
    status: Status
    mode: Literal["incremental", "recomputed"] | None
    version: int | None
    """None for a view that is held before its first version."""
    inserted: int
    deleted: int
    quarantined: int
    """All rows now set aside, not only the new ones."""
    reason: str | None
    """Why the view was recomputed or held."""
    inputs: list[InputReport]
    sources: dict[str, int]
    """The versions that the view's rows now come from."""
    method: Method | None = None
    """How an incremental refresh found the view's change."""

    @classmethod
    def at(cls, name: str, entry: Entry | None, status: Status, reason: str | None) -> Self:
        """The report of a view that stands at `entry`, with no rows moved."""
        if entry is None or entry.contract is None:
            return cls(name, status, None, None, 0, 0, 0, reason, [], {})
        return cls(name, status, None, entry.version, 0, 0, entry.quarantined, reason, [], entry.contract["sources"])

    @property
    def has_violations(self) -> bool:
        """Whether the view is held or has rows in quarantine."""
        return self.status == "held" or bool(self.quarantined)

    def __str__(self) -> str:
        lines = [f"{self.name}:", *map(str, self.inputs)]
        if self.mode == "recomputed":
            lines.append(f"recomputed: {self.reason}")
        elif self.method not in (None, "changed rows"):
            lines.append(f"updated from {self.method}")
        versions = ", ".join(f"{name}@v{version}" for name, version in self.sources.items())
        note = {"refreshed": "", "unchanged": " (unchanged)", "held": " (held)"}[self.status]
        lines.append(
            f"view {self.name}: {versions or ('no inputs' if self.version is not None else 'no rows yet')}{note}"
        )
        return "\n  ".join(lines)
