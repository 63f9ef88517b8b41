"""Makes docs/commands.md from the program's help. `make docs` runs it; a test fails if the page is stale."""

import typer

from sverify_cli.cli.commands import PROGRAM, root_command
from tests.support import ROOT

PAGE = ROOT / "docs" / "commands.md"
ALIASES = {("source", "apply"), ("source", "replace"), ("source", "changes")}


def contexts(command=None, name=PROGRAM, parent=None):
    command = command or root_command()
    context = typer.Context(command, parent, name, terminal_width=110, **command.context_settings)
    yield context
    for child_name, child in getattr(command, "commands", {}).items():
        yield from contexts(child, child_name, context)


def path_of(context):
    return tuple(context.command_path.split()[1:])


def command_paths():
    return list(map(path_of, contexts()))


def page():
    sections = [
        f"## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
        for context in contexts()
        if path_of(context) not in ALIASES
    ]
    introduction = (
        "# Command reference\n\nGenerated from the help by `make docs`. "
        "`apply`, `replace` and `changes` also answer under `source`.\n"
        "[Scripting](scripting.md) has the exit statuses and JSON keys.\n"
    )
    return "\n".join([introduction, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
