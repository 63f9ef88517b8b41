"""Finding damage, and freeing space."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

from sverify_cli.errors import UsageError
from sverify_cli.project.logs import LogMethods
from sverify_cli.store.moments import parse_age

if TYPE_CHECKING:
    from sverify_cli.store.gc import Collection
    from sverify_cli.store.verify import Verification


class UpkeepMethods(LogMethods):
    def verify(self, name: str | None = None, *, full: bool = False) -> list[Verification]:
        """Look for damage in one table, or in all."""
        from sverify_cli.store.verify import verify

        return [verify(self.store, each, full=full) for each in self._names(name)]

    def gc(
        self,
        name: str | None = None,
        *,
        keep: int | None = None,
        older_than: str | timedelta | None = None,
        dry_run: bool = False,
    ) -> list[Collection]:
        """Remove leftovers of interrupted writes, and the data of versions that `keep` and `older_than` both let go."""
        from sverify_cli.store.gc import collect

        if keep is not None and keep < 1:
            raise UsageError("--keep must be at least 1: the current version always stays.")
        age = None if older_than is None else parse_age(older_than, "--older-than")
        names = self._names(name)
        orphans = set() if name else set(self.store.scratch_names()) - set(map(str.lower, names))
        return [
            collect(self.store, each, keep=keep, older_than=age, dry_run=dry_run) for each in [*names, *sorted(orphans)]
        ]
