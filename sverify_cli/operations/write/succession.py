"""What may follow a source's current version: a higher number, and no earlier time."""

from datetime import datetime, timedelta

from sverify_cli.errors import Refused
from sverify_cli.store.entry import MAX_VERSION, Entry
from sverify_cli.store.moments import now, stored_moment


def next_version(name: str, head: Entry | None, wanted: int | None, *, is_rerun: bool) -> int:
    if head is None:
        return wanted or 0
    if head.version == MAX_VERSION:
        raise Refused(f"{name} is at the highest possible version. Start a new source.", "version-not-above")
    if wanted is not None and wanted <= head.version:
        rerun = " It was not committed with these rows, so this is no rerun." if is_rerun else ""
        raise Refused(
            f"version {wanted} is not above the current version of {name}, {head.version}.{rerun} "
            f"Use --version {head.version + 1} or higher, or leave it out.",
            "version-not-above",
        )
    return head.version + 1 if wanted is None else wanted


def next_as_of(name: str, head: Entry | None, wanted: datetime | None) -> str | None:
    if wanted is None:
        return None
    if head is not None and wanted < head.moment:
        raise Refused(
            f"--time {stored_moment(wanted)} is before the as-of time of {name}@v{head.version}, "
            f"{stored_moment(head.moment)}. Backfill a new source oldest first, giving every version a --time.",
            "time-not-after",
        )
    if wanted > now() + timedelta(days=1):
        raise Refused(
            f"--time {stored_moment(wanted)} lies more than a day ahead, and no later version could be as of an "
            "earlier time. Correct it, or leave it out.",
            "time-ahead",
        )
    return stored_moment(wanted)
