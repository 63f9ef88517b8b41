"""The life of a stage: made, then committed or undone by its own process, or found abandoned by another."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from sverify_cli.errors import SverifyError
from sverify_cli.events import committed, notice
from sverify_cli.locations import undo
from sverify_cli.store import fs, locks
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.layers import TRANSACTION_ID
from sverify_cli.store.notes import void_stamps
from sverify_cli.store.stage import Stage

_PREFIX = ".transaction-"  # No table's scratch directory begins with a dot.


@contextmanager
def staging(project: ProjectDirectory, *, message: str | None, dry_run: bool) -> Iterator[Stage]:
    """A new stage. Unless it has been committed when the block ends, it is undone."""
    with project.started():
        remove_abandoned(project)
        stage = Stage(project.state.resolve() / "tmp" / f"{_PREFIX}{os.urandom(8).hex()}")
        directory = stage.directory
        with locks.in_use(directory, alone=True):
            try:
                for part in ("tables", "dropped", "cache", "locks", "pins"):
                    fs.make_like(directory / part, project.state / part)
                for part in ("notes", undo.DIRECTORY):  # Error messages and output files hold rows.
                    fs.make_directory(directory / part, durable=False)
                    fs.restrict(directory / part, 0o700)
                fs.write(directory / "gate", [])
                fs.write(directory / "options", [json.dumps({"message": message, "dry_run": dry_run}).encode()])
                fs.write_durably(directory / TRANSACTION_ID, directory.name.encode())
                project.write_git_files(directory)
                with undo.recording(directory):
                    yield stage
            finally:
                try:
                    _undo(project, stage, is_abandoned=False)
                except OSError as error:
                    notice(f"{error.filename} could not be tidied away ({error.strerror}). The next gc tries again.")


def commit_stage(stage: Stage, what: str) -> None:
    """The caller has closed the stage to writers. `what` names its new versions, for messages."""
    project = stage.outside
    with ExitStack() as held:
        for name in (pinned := stage.pinned()):  # In one order for all, so that no two writers wait for each other.
            held.enter_context(locks.locked(project.state / "locks" / name, name))
        untouched = [name for name in pinned if stage.require_unmoved(name)]
        for name in set(fs.names(stage.directory / "cache")) - set(untouched):
            fs.remove(stage.directory / "cache" / name)  # It may know of rows that gc has forgotten since.
        for name in fs.names(stage.directory / "dropped"):
            if name not in project.names():  # It was both made and dropped inside.
                fs.remove(stage.directory / "dropped" / name)
        _make_durable(stage)
        with project.commit_lock():
            project.roll_forward()
            fs.rename(stage.directory, project.committing)
            stage.is_committed = True
            if what:
                committed(what)
            _finish(stage)


def _make_durable(stage: Stage) -> None:
    """Files are synced before they get their names, but a writer may have been stopped before it synced those."""
    directory, state = stage.directory, stage.outside.state
    tables = [layer / "tables" / name for name in stage.written() for layer in (directory, state)]
    paths = [table / part for table in tables for part in ("data", "log", "journal", "")]
    paths += [directory / part for part in ("tables", "dropped", "locks", "")]
    for path in filter(fs.exists, [*paths, state / "tables", state.parent]):
        fs.sync(path)


def _finish(stage: Stage) -> None:
    try:
        fs.sync(stage.outside.state)
    except OSError as error:
        raise SverifyError(
            f"the transaction is visible, but the disk did not confirm it ({error.strerror}) "
            "and a power cut could undo all of it.",
            "outcome-unknown",
            hint="Check `sverify-cli status` before you write again.",
        ) from error
    try:
        stage.outside.roll_forward()
    except OSError as error:
        notice(f"the transaction is committed, but not all filed away ({error.strerror}). The next write does that.")


def remove_abandoned(project: ProjectDirectory, *, dry_run: bool = False) -> dict[str, list[int]]:
    """Undo each stage whose process is gone. Gives the sizes of its files."""
    found = {}
    for directory in _stages(project):
        if not locks.is_held(directory):
            found[directory.name] = fs.sizes(directory)
    if not dry_run:
        project.layers.finish_commit()
        for name in found:
            # A stage that cannot be locked is being started, or tidied by someone else, or is another user's.
            with suppress(BlockingIOError, FileNotFoundError, PermissionError), _claimed(project, name) as stage:
                _undo(project, stage, is_abandoned=True)
    return found


def _stages(project: ProjectDirectory) -> list[Path]:
    return [project.state / "tmp" / name for name in fs.names(project.state / "tmp") if name.startswith(_PREFIX)]


@contextmanager
def _claimed(project: ProjectDirectory, name: str) -> Iterator[Stage]:
    """The shared lock keeps a stage from coming to life, and its gate keeps out whoever outlived its process."""
    stage = Stage(project.state / "tmp" / name)
    with locks.shared(stage.directory) as is_dead:
        if not is_dead:
            raise BlockingIOError
        with locks.unused(gate) if fs.exists(gate := stage.directory / "gate") else nullcontext():
            yield stage


def _undo(project: ProjectDirectory, stage: Stage, *, is_abandoned: bool) -> None:
    void_stamps(project, stage)
    undo.put_back(stage.directory, unless_written_since=is_abandoned)
    fs.remove(stage.directory)
