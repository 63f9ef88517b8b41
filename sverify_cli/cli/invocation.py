"""What every command gets: its project, its output, and the arguments that name a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

import typer
from typer import Argument, Option

from sverify_cli.cli.output import Output

if TYPE_CHECKING:
    from sverify_cli.project import Project


@dataclass
class CommonOptions:
    heading = "Options of every command"

    project: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The project. Default: $SVERIFY_PROJECT, else the nearest one upward."),
    ] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary or progress.")] = False


class Invocation:
    def __init__(self, output: Output, directory: str | None) -> None:
        self.output = output
        self.directory = directory

    @classmethod
    def enter(cls, context: typer.Context, options: CommonOptions) -> Self:
        """Common options may stand before or after any subcommand, so those of the levels above count too."""
        above: CommonOptions = context.meta.get("common", CommonOptions())
        merged = CommonOptions(
            options.project or above.project, options.as_json or above.as_json, options.quiet or above.quiet
        )
        context.meta["common"] = merged
        output: Output = context.obj
        output.is_quiet = merged.quiet
        if context.invoked_subcommand is None:
            output.as_json = merged.as_json
        return cls(output, merged.project)

    @cached_property
    def project(self) -> "Project":
        from sverify_cli.project import Project

        return Project(self.directory)


def complete_table(context: typer.Context, incomplete: str) -> list[str]:
    from sverify_cli.project import Project

    levels = (context, context.parent or context, context.find_root())
    directory = next((level.params["project"] for level in levels if level.params.get("project")), None)
    return [name for name in Project(directory).tables() if name.startswith(incomplete)]


Name = Annotated[str, Argument(metavar="NAME", help="The table.", autocompletion=complete_table)]
Reference = Annotated[
    str, Argument(metavar="NAME[@V]", help="The table, or one of its versions.", autocompletion=complete_table)
]
DatabaseTable = Annotated[str | None, Option(metavar="T", help="The table in a SQLite or PostgreSQL database.")]
