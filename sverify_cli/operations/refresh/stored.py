"""Views as their last refresh was given them, so that they can be refreshed without their files."""

import os
from collections.abc import Sequence
from pathlib import Path

from sverify_cli.errors import UnreadableInput, UsageError, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.operations.refresh.view_file import ViewFile, is_plan
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.names import NAME
from sverify_cli.store.view_notes import ViewText, text_of
from sverify_cli.words import FilePath


def text_to_store(view: ViewFile, project: ProjectDirectory) -> ViewText:
    return ViewText(view.text, os.path.relpath(view.path.absolute(), project.root) if view.path else "")


def stored_views(project: ProjectDirectory) -> list[str]:
    project.require_project()
    return [name for name in project.names() if project.log(name).head().kind == "view"]


def stored_view(project: ProjectDirectory, name: str) -> ViewFile | None:
    """None for a view of the first release, which stored no SQL."""
    if (text := text_of(project, name, project.log(name).head())) is None:
        return None
    view = ViewFile.parse(name, text.sql, f"the stored SQL of {name}", project.root / text.path if text.path else None)
    if view.path and os.access(view.path, os.R_OK) and view.path.is_file() and not is_plan(view.plan, [view.path]):
        shown = os.path.relpath(view.path)
        notice(
            f"{shown} now differs from the SQL stored with {name}, which is used. "
            f"`sverify-cli refresh {shown}` takes the file."
        )
    return view


def chosen_views(project: ProjectDirectory, given: Sequence[FilePath]) -> tuple[list[ViewFile], list[str]]:
    """The views in these files or of these names, or else all. Also the names of those whose SQL is not stored."""
    views, wanting = [], []
    for word in [os.fspath(each) for each in given] or stored_views(project):
        if given and _is_file(word):
            views.append(ViewFile.load(word))
        elif view := stored_view(project, _require_view(project, word)):
            views.append(view)
        else:
            wanting.append(word)
    return views, wanting


def _is_file(word: str) -> bool:
    return not NAME.fullmatch(word) or Path(word).is_file()


def _require_view(project: ProjectDirectory, name: str) -> str:
    if name not in (names := project.names()):
        hint = suggestion(name, names) or f" A new view comes from an SQL file, such as {name}.sql."
        raise UnreadableInput(f"there is no view or file {name!r}.{hint}")
    if project.log(name).head().kind == "source":
        raise UnreadableInput(
            f"{name} is a source, not a view. Give it new rows with `sverify-cli replace {name} FILE`."
        )
    return name


def without_sql(names: Sequence[str]) -> UsageError:
    files = " ".join(f"{name}.sql" for name in names)
    return UsageError(
        f"{listed(names)} could not be refreshed, because an earlier release stored no SQL with its views. "
        f"Give the file once, as in `sverify-cli refresh {files}`.",
        "needs-its-file",
    )
