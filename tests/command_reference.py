"""Makes docs/commands.md from the program's help. `make docs` runs it; a test fails if the page is stale."""

import re
import textwrap

import typer

from sverify_cli.cli.main import PROGRAM, CommonOptions, build
from sverify_cli.cli.options import ReadFlags
from sverify_cli.cli.rows_out import Writing
from tests.support import ROOT

PAGE = ROOT / "docs" / "commands.md"
EVERY = CommonOptions.heading
SHARED = re.compile(rf"^({ReadFlags.heading}|{Writing.heading}|{EVERY}):\n((?:.+\n)+)\n", re.MULTILINE)
"""The sections that many commands have, which the page gives once, in their fullest form."""
ALIASES = {("source", "apply"), ("source", "replace"), ("source", "changes")}


def contexts(command=None, name=PROGRAM, parent=None):
    command = command or build(PROGRAM)
    context = typer.Context(command, parent, name, terminal_width=110, **command.context_settings)
    yield context
    for child in getattr(command, "commands", ()):
        yield from contexts(command.get_command(context, child), child, context)


def path_of(context):
    return tuple(context.command_path.split()[1:])


def command_paths():
    return list(map(path_of, contexts()))


def section(title, text):
    return f"## {title}\n\n```text\n{text}\n```\n"


def page():
    sections, shared = [], {}
    for context in contexts():
        if path_of(context) not in ALIASES:
            text = context.get_help()
            found = dict(SHARED.findall(text))
            shared |= {title: max(body, shared.get(title, ""), key=len) for title, body in found.items()}
            links = [f"[{title.lower()}](#{title.lower().replace(' ', '-')})" for title in found if title != EVERY]
            also = f"\nIt also takes the {' and the '.join(links)}.\n" if links else ""
            sections.append(section(context.command_path, SHARED.sub("", text)) + also)
    sections += [section(title, textwrap.dedent(text).rstrip()) for title, text in shared.items()]
    introduction = (
        "# Command reference\n\nGenerated from the help by `make docs`. "
        "`apply`, `replace` and `changes` also answer under `source`.\n"
        "The [options of every command](#options-of-every-command) are at the end.\n"
        "[Scripting](scripting.md) has the exit statuses and JSON keys.\n"
    )
    return "\n".join([introduction, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
