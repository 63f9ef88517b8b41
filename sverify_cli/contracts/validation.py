"""What was found out about one contract."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from sverify_cli.contracts import shape
from sverify_cli.errors import SverifyError

if TYPE_CHECKING:
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.outcome import Outcome


class NotChecked(NamedTuple):
    rule: str
    reason: str


@dataclass
class Validation:
    """What was found out about one contract."""

    location: str
    strict: bool
    faults: list[shape.Finding] = field(default_factory=list)
    warnings: list[shape.Finding] = field(default_factory=list)
    stale: str | None = None
    promises: int = 0
    rows: Bag | None = None
    outcomes: list[Outcome] = field(default_factory=list)
    error: SverifyError | None = None
    """Why the record, or its rows, could not be checked."""
    _: KW_ONLY
    is_odcs: bool = False
    rules: list[str] = field(default_factory=list)
    """Each of the `promises`, as reports show it."""
    not_checked: list[NotChecked] = field(default_factory=list)
    """The rules that could not be run on the rows, each with the reason."""
    listed: list[str] = field(default_factory=list)
    """What an ODCS contract says only to people."""

    @property
    def broken(self) -> list[Outcome]:
        """The outcomes of the rules that do not hold."""
        return [outcome for outcome in self.outcomes if outcome.is_broken]

    @staticmethod
    def is_warning(outcome: Outcome) -> bool:
        """Whether the contract gives a rule so low a severity that it fails only under `strict`."""
        return bool(getattr(outcome.rule, "is_warning", False))

    def explain(self, outcome: Outcome) -> str:
        """Why a rule is broken, with its first rows."""
        assert self.rows is not None
        return outcome.explain(self.rows)

    @property
    def _has_failed_rule(self) -> bool:
        return any(self.strict or not self.is_warning(outcome) for outcome in self.broken)

    @property
    def exit_status(self) -> int:
        """0 if it is valid, 1 if not, and that of `error` if it could not be checked."""
        failed = bool(self.faults or self.stale or self._has_failed_rule or (self.strict and self.warnings))
        return max(int(failed), self.error.exit_status if self.error else 0)

    @property
    def valid(self) -> bool:
        """Whether everything that was asked for was checked, and holds."""
        return not self.exit_status

    @property
    def verdict(self) -> Literal["valid", "broken", "stale", "invalid", "incomplete"]:
        """The outcome in a word."""
        if self.valid:
            return "valid"
        if self._has_failed_rule:
            return "broken"
        return (
            "incomplete"
            if self.error and self.not_checked
            else "stale"
            if self.stale and not self.faults
            else "invalid"
        )
