"""Points in time and spans of it, as people type them and as the log holds them."""

import re
from datetime import UTC, datetime, time, timedelta

from sverify_cli.errors import UsageError

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_FOR_EVER = datetime.max - datetime.min


def is_moment(text: str) -> bool:
    return bool(_DAY.match(text))


def parse_moment(given: str | datetime, *, day_means: time = time.min) -> datetime:
    """ISO 8601, in UTC unless it has an offset."""
    try:
        if isinstance(given, str) and not is_moment(given):
            raise ValueError
        moment = datetime.fromisoformat(given) if isinstance(given, str) else given
        if isinstance(given, str) and _DAY.fullmatch(given):
            moment = datetime.combine(moment, day_means)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "Write it like 2026-03-01, 2026-03-01T12:00:00Z or 2026-03-01T13:00:00+01:00."
        raise UsageError(f"{given!r} is not a time.", "bad-time", hint=hint) from None


def stored_moment(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat() + "Z"


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def parse_age(given: str | timedelta, option: str) -> timedelta:
    if isinstance(given, timedelta):
        return given
    if not (age := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", given)):
        hint = "Give a number and a unit of s, m, h, d or w, as in 90d."
        raise UsageError(f"{option} {given!r} is not a span of time.", "bad-time", hint=hint)
    return timedelta(seconds=min(float(age[1]) * _SECONDS[age[2]], _FOR_EVER.total_seconds()))
