"""Table names, versions, `NAME@V` and times, as people type them and as the log holds them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from numbers import Integral

from sverify_cli.errors import UsageError
from sverify_cli.store.entry import MAX_VERSION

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


NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,127}")
_USE_A_NUMBER = f"Use a whole number from 0 to {MAX_VERSION}"


@dataclass(frozen=True)
class Back:
    """So many commits before the current one."""

    commits: int


VersionSpec = int | Back | datetime
"""A version to read: by number, by distance, or as of a moment."""


def require_name(name: str) -> str:
    if "@" in name:
        raise UsageError(
            f"{name!r} names a version, which is read-only.", "bad-name", hint="Give the table's name alone."
        )
    if not NAME.fullmatch(name):
        hint = "Use up to 128 letters, digits, '_' and '-', starting with a letter or '_'."
        if "." in name:
            hint += " A file becomes a table with `sverify-cli source init NAME FILE`."
        raise UsageError(f"{name!r} is not a table name.", "bad-name", hint=hint)
    return name


def require_version(version: object) -> int:
    if isinstance(version, bool) or not isinstance(version, Integral) or not 0 <= int(version) <= MAX_VERSION:
        raise UsageError(f"{version!r} is not a version.", "bad-version", hint=f"{_USE_A_NUMBER}.")
    return int(version)


def parse_version(given: int | str) -> int:
    """3, `3` or `v3`."""
    digits = re.fullmatch(r"v?([0-9]{1,30})", given) if isinstance(given, str) else None
    return require_version(int(digits[1]) if digits else given)


def optional_version(given: int | str | None) -> int | None:
    return None if given is None else parse_version(given)


def parse_version_spec(given: int | str | datetime) -> VersionSpec:
    """Any way to name a version that is read: `3`, `v3`, `latest`, `previous`, `latest~2`, a day or a time."""
    if isinstance(given, datetime) or (isinstance(given, str) and is_moment(given)):
        return parse_moment(given, day_means=time.max)
    if not isinstance(given, str) or re.fullmatch(r"v?[0-9]+", given):
        return parse_version(given)
    if back := re.fullmatch(r"latest(?:~([0-9]{1,30}))?", "latest~1" if given == "previous" else given):
        return Back(int(back[1] or 0))
    hint = f"{_USE_A_NUMBER}, latest, previous, latest~N, or a time such as 2026-03-01."
    raise UsageError(f"{given!r} is not a version.", "bad-version", hint=hint)


def parse_reference(text: str) -> tuple[str, VersionSpec | None]:
    """The name and version in `NAME` or `NAME@V`. None is whichever version is the current one."""
    name, marked, version = text.partition("@")
    return require_name(name), parse_version_spec(version) if marked and version != "latest" else None
