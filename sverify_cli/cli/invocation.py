"""What every command gets, its project and its output, and how it declares its flags."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import typer
from typer import Argument, Option

from sverify_cli.cli.output import Output

if TYPE_CHECKING:
    from sverify_cli.project import Project


def takes(metavar: str | None, text: str, *names: str, default: Any = None, **more: Any) -> Any:
    """A flag with a value. With `...` for a default, it is required."""
    return Option(default, *names, metavar=metavar, help=text, **more)


def repeats(metavar: str, text: str, **more: Any) -> Any:
    return takes(metavar, text, default=[], **more)


def switch(name: str, text: str, *short: str) -> Any:
    return Option(False, name, *short, help=text)


@dataclass
class CommonOptions:
    heading = "Options of every command"

    project: str | None = takes("DIR", "The project. Default: $SVERIFY_PROJECT, else the nearest one upward.")
    as_json: bool = switch("--json", "Print one JSON object.")
    quiet: bool = switch("--quiet", "Print no summary or progress.", "-q")


class Invocation:
    def __init__(self, output: Output, directory: str | None) -> None:
        self.output = output
        self.directory = directory

    @classmethod
    def enter(cls, context: typer.Context, options: CommonOptions) -> Self:
        """Common options may stand before or after any subcommand, so those of the levels above count too."""
        above: CommonOptions = context.meta.get("common", options)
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


def names_table(metavar: str, text: str) -> Any:
    return Argument(metavar=metavar, help=text, autocompletion=complete_table)


Name = Annotated[str, names_table("NAME", "The table.")]
Reference = Annotated[str, names_table("NAME[@V]", "The table, or one of its versions.")]
DATABASE_TABLE = takes("T", "The table in a SQLite or PostgreSQL database.")
