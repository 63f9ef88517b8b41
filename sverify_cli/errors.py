"""Every failure the tool reports. Each carries its exit status and a stable code for scripts."""

import re
from collections.abc import Iterable


class SverifyError(Exception):
    """The machine or the store failed; also the root of all our errors."""

    exit_status = 4
    code = "failed"

    def __init__(self, problem: str, code: str | None = None, *, hint: str = "") -> None:
        self.code = code or self.code
        self.problem = without_passwords(problem)
        """What is wrong."""
        self.hint = without_passwords(hint)
        """What to do about it, where that is known. `str` gives both."""
        super().__init__(self.problem)

    def __str__(self) -> str:
        separator = "\n" if "\n" in self.problem else " "
        return f"{self.problem}{separator}{self.hint}" if self.hint else self.problem


class UsageError(SverifyError, ValueError):
    """The work could not start, or a check could not be made."""

    exit_status = 2
    code = "usage"


class UnreadableInput(UsageError):
    """A file cannot be read as a table."""

    code = "unreadable-input"


class SqlError(UsageError):
    """A query or a condition cannot be run."""

    code = "bad-sql"


class NotFound(UsageError):
    """There is no such table, version, column or location."""

    code = "not-found"


class Collected(NotFound):
    """The rows of a version were removed by gc."""

    code = "collected"


class TooNew(UsageError):
    """A later release wrote this."""

    code = "newer-format"


class InvalidContract(SverifyError, ValueError):
    """A location holds no record, or one of the wrong shape."""

    exit_status = 1
    code = "invalid-contract"


class Refused(SverifyError, ValueError):
    """The request was understood and turned down. Nothing changed."""

    exit_status = 3
    code = "refused"


class Damaged(SverifyError):
    """A file of the store is missing or is not what was written."""

    code = "damaged"
    cure = "`sverify-cli verify` lists all damage, and with --repair mends it from a remote."

    def __init__(self, path: object, fault: str) -> None:
        super().__init__(f"{path} {fault}.", hint=self.cure)
        self.path = str(path)
        self.fault = fault


def without_passwords(text: str) -> str:
    """Text that may quote the URL of a database or of Spark, made fit to show or to store."""

    def bare(url: re.Match[str]) -> str:
        # Taken for NAME@V, a URL may have been cut at its '@'. What follows the colon is then no port.
        without_login = re.sub(r"^([^/]*/+[^:/@\[]*):(?:.*(?=@)|(?!\d+[/,]).*?(?='?$))", r"\1", url[0])
        return re.sub(r"password=.*", "password=...", without_login)

    text = re.sub(r"(?i)\b(sc://[^\s;]*);\S*", r"\1", text)
    return re.sub(r"(?i)\bpostgres[\w+]*:/+(?:[^\s:/@\[]*:(?!\d+\b)[^@\n]*@)?\S*", bare, text)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the closest known word, or nothing."""
    from difflib import get_close_matches

    spellings = {word.casefold(): word for word in known}
    closest = get_close_matches(typed.casefold(), spellings, n=1)
    return f" Did you mean {spellings[closest[0]]!r}?" if closest else ""


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
