"""A table's versions, in order."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn

from sverify_cli.errors import Collected, NotFound
from sverify_cli.store.entry import Entry
from sverify_cli.store.kept import Kept
from sverify_cli.store.moments import stored_moment
from sverify_cli.store.names import Back, Wanted


class Log(ABC):
    name: str

    @abstractmethod
    def head(self) -> Entry:
        """The newest entry."""

    @abstractmethod
    def read(self, sequence: int, head: Entry) -> Entry:
        """An entry of the table that `head` belongs to."""

    def kept(self) -> Kept:
        return Kept()

    def settings(self) -> dict[str, Any]:
        """The standing settings, by name. They belong to the table, and to none of its versions."""
        return {}

    def find(self, version: int, head: Entry) -> Entry | None:
        """The entry of a version up to `head`."""
        if version >= head.version:
            return head if version == head.version else None
        # Versions rise by at least one a commit, so where they have no gaps the first probe is the answer.
        low, high = max(0, head.sequence - (head.version - version)), head.sequence - 1
        probe = low
        while low <= high:
            entry = self.read(probe, head)
            if entry.version == version:
                return entry
            low, high = (probe + 1, high) if entry.version < version else (low, probe - 1)
            probe = (low + high) // 2
        return None

    def at(self, version: Wanted | None, head: Entry | None = None) -> Entry:
        """The entry of a version, or of the current one for None."""
        head = head or self.head()
        if isinstance(version, datetime):
            return self.as_of(version, head) or self._refuse_as_too_early(version, head)
        if isinstance(version, Back):
            if version.commits <= head.sequence:
                return self.read(head.sequence - version.commits, head) if version.commits else head
            problem = f"{self.name}@v{head.version} has {head.sequence} version(s) before it, not {version.commits}."
        elif entry := head if version is None else self.find(version, head):
            return entry
        else:
            problem = f"{self.name} has no version {version} (up to v{head.version})."
        raise NotFound(problem, "no-version", hint=f"`sverify-cli log {self.name}` lists its versions.")

    def as_of(self, moment: datetime, head: Entry) -> Entry | None:
        """Not a binary search: the clock may have gone backwards between two commits of the first release."""
        return next((entry for entry in self.newest_first(head) if entry.moment <= moment), None)

    def _refuse_as_too_early(self, moment: datetime, head: Entry) -> NoReturn:
        raise NotFound(
            f"{self.name} has no version as of {stored_moment(moment.replace(microsecond=0))}: its first is as of "
            f"{stored_moment(self.read(0, head).moment)}.",
            "no-version",
            hint="Name a later time.",
        )

    def newest_first(self, head: Entry | None = None) -> Iterator[Entry]:
        head = head or self.head()
        yield head
        yield from (self.read(sequence, head) for sequence in reversed(range(head.sequence)))

    def require_kept(self, entry: Entry) -> None:
        if not (kept := self.kept()).has(entry.version):
            which = "oldest" if entry.version < kept.first else "next"
            raise Collected(
                f"the rows of {self.name}@v{entry.version} were removed by gc.",
                hint=f"The {which} version kept is v{kept.start_of(entry.version)}.",
            )
