"""The local files that are written inside a transaction, so that an abort can put each back.

make would otherwise take an output for current, though the version that it was made from never came to be.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from sverify_cli.errors import Refused

STAGE_VARIABLE = "SVERIFY_TRANSACTION"
DIRECTORY = "undo"
"""In a stage. For each file it has the `.path`, the `.old` file if there was one, and what we have `.written`."""

_stage: ContextVar[Path | None] = ContextVar("stage")


@contextmanager
def recording(stage: Path | None) -> Iterator[None]:
    """In this stage, whichever the environment names. With None, what is written stays, as a report should."""
    token = _stage.set(stage)
    try:
        yield
    finally:
        _stage.reset(token)


def record(target: Path, new: Path) -> None:
    """Call it just before the file `new` takes the place of `target`."""
    if (stage := _stage.get(Path(named) if (named := os.environ.get(STAGE_VARIABLE)) else None)) is None:
        return
    if not (stage / DIRECTORY).is_dir():
        raise transaction_ended()
    from shutil import copy

    kept = stage / DIRECTORY / hashlib.sha256(os.fsencode(target)).hexdigest()
    if not kept.with_suffix(".path").is_symlink():
        if target.exists():
            try:
                kept.with_suffix(".old").hardlink_to(target)
            except OSError:
                copy(target, kept.with_suffix(".old"))
        with suppress(FileExistsError):
            kept.with_suffix(".path").symlink_to(target)
    with kept.with_suffix(".written").open("a") as written:
        print(_identity(new), file=written)


def put_back(stage: Path, *, unless_written_since: bool) -> None:
    """Each gets a new time, so that whatever other programs have made from it is made again."""
    from shutil import move

    for link in (stage / DIRECTORY).glob("*.path"):
        target, old = link.readlink(), link.with_suffix(".old")
        with suppress(FileNotFoundError):
            if unless_written_since and _identity(target) not in link.with_suffix(".written").read_text().split():
                continue
            if old.exists():
                move(old, target)
                target.touch()
            else:
                target.unlink()
        link.unlink()


def transaction_ended() -> Refused:
    return Refused(
        "the transaction that this was started in has ended.",
        "transaction-ended",
        hint=f"Have its command wait for all that it starts. Outside a transaction, unset {STAGE_VARIABLE}.",
    )


def _identity(path: Path) -> str:
    found = path.stat()
    return f"{found.st_ino}:{found.st_size}:{found.st_mtime_ns}"
