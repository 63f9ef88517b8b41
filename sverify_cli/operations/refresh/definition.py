"""Where a view's SQL comes from: its file while that is there, and otherwise the copy that was stored with it."""

import os
from collections.abc import Sequence
from pathlib import Path

from sverify_cli.errors import SverifyError, UnreadableInput, UsageError, listed, suggestion
from sverify_cli.operations.refresh.view_file import ViewFile
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.names import NAME
from sverify_cli.store.notes import ViewText, text_of
from sverify_cli.words import FilePath


def text_to_store(view: ViewFile, project: ProjectDirectory) -> ViewText:
    return ViewText(view.text, os.path.relpath(view.path.absolute(), project.root) if view.path else "")


def is_view(project: ProjectDirectory, name: str) -> bool:
    return name in project.names() and project.log(name).head().kind == "view"


def stored_view(project: ProjectDirectory, name: str) -> ViewFile | None:
    """As its last refresh was given it. None if no SQL was stored."""
    if (text := text_of(project, name, project.log(name).head())) is None:
        return None
    return ViewFile.parse(name, text.sql, f"the stored SQL of {name}", project.root / text.path if text.path else None)


def current_view(project: ProjectDirectory, name: str) -> ViewFile | None:
    stored = stored_view(project, name)
    if stored and stored.path and stored.path.is_file():
        return ViewFile.load(Path(os.path.relpath(stored.path)))
    return stored


def is_edited(project: ProjectDirectory, name: str) -> bool:
    """Whether its file now means something other than its stored SQL."""
    try:
        stored, current = stored_view(project, name), current_view(project, name)
    except SverifyError:
        return True
    return stored is not None and current is not None and stored.plan != current.plan


def named_views(project: ProjectDirectory, given: Sequence[FilePath]) -> list[ViewFile]:
    """Each word is a view's name, an SQL file, or a directory of such files."""
    views: list[ViewFile] = []
    for word in (os.fspath(each) for each in given):
        if Path(word).is_dir() and not is_view(project, word):
            views += map(ViewFile.load, _sql_files(Path(word)))
        elif not NAME.fullmatch(word) or Path(word).is_file():
            views.append(ViewFile.load(word))
        elif view := current_view(project, _require_view(project, word)):
            views.append(view)
        else:
            raise without_sql([word])
    if len({view.name.lower() for view in views}) < len(
        {(view.path and view.path.resolve()) or view.label for view in views}
    ):
        raise UsageError("two of these files would make views of one name.", "bad-name", hint="Rename one.")
    return views


def _sql_files(directory: Path) -> list[Path]:
    found = (path for path in sorted(directory.rglob("*.sql")) if path.is_file())
    files = [path for path in found if not any(part.startswith(".") for part in path.relative_to(directory).parts)]
    if not files:
        raise UnreadableInput(f"{directory} has no .sql file.", hint="Name a view's file, or a directory of them.")
    return files


def _require_view(project: ProjectDirectory, name: str) -> str:
    if name not in (names := project.names()):
        hint = suggestion(name, names).lstrip() or f"A new view comes from an SQL file, such as {name}.sql."
        raise UnreadableInput(f"there is no view or file {name!r}.", hint=hint)
    if not is_view(project, name):
        raise UnreadableInput(
            f"{name} is a source, not a view.", hint=f"Give it new rows with `sverify-cli replace {name} FILE`."
        )
    return name


def without_sql(names: Sequence[str]) -> UsageError:
    files = " ".join(f"{name}.sql" for name in names)
    return UsageError(
        f"{listed(names)} could not be refreshed, because an earlier release stored no SQL with its views.",
        "needs-its-file",
        hint=f"Give the file once, as in `sverify-cli refresh {files}`.",
    )
