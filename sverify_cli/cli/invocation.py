"""How a command declares its arguments and flags, and what it gets to work with: its project and its output."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from typer import Argument, Context, Option

from sverify_cli.cli.output import Output

if TYPE_CHECKING:
    from sverify_cli.project import Project


def argument(metavar: str, text: str, *, is_table: bool = False) -> Any:
    """As in any usage line, brackets make it optional and dots let it repeat. A table's name can be completed."""
    absent: Any = [] if metavar.endswith("...") else None
    default = absent if metavar.startswith("[") else ...
    return Argument(default, metavar=metavar, help=text, autocompletion=_complete_table if is_table else None)


def takes(metavar: str | None, text: str, *names: str, default: Any = None, is_table: bool = False, **more: Any) -> Any:
    """A flag with a value. With `...` for a default, it is required."""
    complete = _complete_table if is_table else None
    return Option(default, *names, metavar=metavar, help=text, autocompletion=complete, **more)


def repeats(metavar: str, text: str, **more: Any) -> Any:
    return takes(metavar, text, default=[], **more)


def switch(name: str, text: str, *short: str, **more: Any) -> Any:
    return Option(False, name, *short, help=text, **more)


@dataclass
class CommonOptions:
    heading = "Options of every command"

    project: str | None = takes("DIR", "The project. Default: $SVERIFY_PROJECT, else the nearest one upward.")
    as_json: bool = switch("--json", "Print one JSON object.")
    quiet: bool = switch("--quiet", "Print no summary or progress.", "-q")


def common_option(context: Any, name: str) -> Any:
    """It may stand before or after any subcommand, so the levels above count too."""
    return context and (context.params.get(name) or common_option(context.parent, name))


class Invocation:
    def __init__(self, context: Context) -> None:
        self.output: Output = context.obj
        self.directory: str | None = common_option(context, "project")

    @cached_property
    def project(self) -> "Project":
        from sverify_cli.project import Project

        return Project(self.directory)


def _complete_table(context: Context, incomplete: str) -> list[str]:
    return [name for name in Invocation(context).project.tables() if name.startswith(incomplete)]


REFERENCE = argument("NAME[@V]", "The table, or one of its versions.", is_table=True)
