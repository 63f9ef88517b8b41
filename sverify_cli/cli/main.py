"""Which commands there are, how one declares its flags, and running it so that any failure becomes an exit status.

A command is imported only when it is asked for, which keeps start-up short.
"""

import inspect
import io
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand, TyperGroup

from sverify_cli import __version__, events
from sverify_cli.cli.output import Output
from sverify_cli.errors import SverifyError, UsageError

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

PROGRAM = "sverify-cli"

JOBS: dict[str, dict[str, list[str]]] = {
    PROGRAM: {
        "Compare and query, with or without a project": ["comparing.diff", "reading.query"],
        "Keep versions of a table": [
            "source",
            "writing.replace",
            "writing.apply",
            "writing.restore",
            "pipeline.transaction",
        ],
        "Read its rows and changes": ["reading.snapshot", "comparing.changes", "reading.history", "reading.blame"],
        "Describe it": ["monitoring.log", "tables.latest", "tables.digest", "tables.schema"],
        "Derive, check and publish": ["pipeline.refresh", "reading.quarantine", "contract", "upkeep.publish"],
        "Look after a project": ["monitoring.status", "monitoring.report", "upkeep.verify", "upkeep.gc"],
        "Back it up and share it": ["upkeep.push", "upkeep.pull"],
    },
    "source": {
        "Commands": ["writing.init", "tables.list_", "tables.show", "writing.set_", "writing.drop"],
        "The same as without `source`": ["writing.replace", "writing.apply", "comparing.changes"],
    },
    "contract": {
        "Commands": [f"contracts.{n}" for n in ("show", "validate", "record", "status", "diff", "export", "schema")]
    },
}
"""For each group and job, the home of each command: its function in this package, or the name of its own group."""

GROUP_HELP = {
    PROGRAM: """Versioned tables, exact row changes and data contracts.

        Exit status: 0 done, or yes; 1 no; 2 could not start or check; 3 refused, nothing changed;
        4 the machine or the store failed.

        Example:
          sverify-cli diff monday.csv tuesday.csv --key id
          sverify-cli source init orders orders.csv --key id
          sverify-cli replace orders tonight.csv
          sverify-cli changes orders --since previous""",
    "source": """Create, list, show, set up and drop sources.

        A source is a table whose rows you supply. A view's rows come from SQL.

        Example:
          sverify-cli source init orders orders.csv""",
    "contract": """Show, validate, record, compare and export contracts.

        A contract says what holds for every row of a table. One of ours also says what the table was made from.

        Example:
          sverify-cli contract validate shop.odcs.yaml --data orders.csv
          sverify-cli contract validate big_orders.parquet --rows""",
}

_HELP_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"{PROGRAM} {__version__}")
        raise typer.Exit


def _root(app: Invocation, version: bool = switch("--version", "Print the release.", callback=_print_version)) -> None:
    pass


@cache
def build(home: str) -> Any:
    """A command or a group, as Typer builds it."""
    app = typer.Typer(name=_name(home), cls=_Group, add_completion=home == PROGRAM, rich_markup_mode=None)
    declare: Any = app.callback if home in JOBS else partial(app.command, _name(home), cls=_Command)
    description, marker, example = inspect.cleandoc(_help(home)).partition("Example:")
    epilog = f"\b\n{marker}{example}"  # \b keeps the lines.
    declare(help=description.strip(), epilog=epilog, context_settings=_HELP_SETTINGS)(_flattened(_function(home)))
    built: Any = typer.main.get_command(app)
    built.home, built.commands = home, _homes(home)
    return built


def _name(home: str) -> str:
    return home.rpartition(".")[2].removesuffix("_")


def _homes(group: str) -> dict[str, str]:
    return {_name(home): home for homes in JOBS.get(group, {}).values() for home in homes}


def _function(home: str) -> Any:
    if home in JOBS:
        return _root if home == PROGRAM else lambda app: None
    module, _, name = home.partition(".")
    return getattr(import_module(f"sverify_cli.cli.{module}"), name)


def _help(home: str) -> str:
    return GROUP_HELP.get(home) or _function(home).__doc__


def _bundles(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: kind for name, kind in function.__annotations__.items() if is_dataclass(kind)}


def _declared(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.default is not each.empty]


def _flattened(function: Callable[..., int | None]) -> Callable[..., None]:
    """Lets commands share options: a parameter whose type is a dataclass becomes that class's fields.

    The first parameter, `app`, is made from the options that every command takes. An int returned is the exit status.
    """

    def call(context: typer.Context, **values: Any) -> None:
        def given(part: Callable[..., Any]) -> dict[str, Any]:
            return {each.name: values[each.name] for each in _declared(part)}

        if context.invoked_subcommand:  # A group only has options, which its command looks up.
            return
        context.obj.as_json, context.obj.is_quiet = (bool(common_option(context, key)) for key in ("as_json", "quiet"))
        bundles = {name: bundle(**given(bundle)) for name, bundle in _bundles(function).items()}
        try:
            status = function(Invocation(context), **bundles, **given(function))
        except BrokenPipeError:  # Typer would make it status 1, which scripts take for "no".
            status = 128 + signal.SIGPIPE
        raise typer.Exit(status or 0)

    parameters = [inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)]
    parameters += [each for part in (function, *_bundles(function).values(), CommonOptions) for each in _declared(part)]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


class _Group(TyperGroup):
    """Its `commands` are only their homes, so that none is built unless it is run."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return build(self.commands[cmd_name]) if cmd_name in self.commands else None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        word = args[0]
        elsewhere = [f"{PROGRAM} {group} {word}" for group in JOBS if group != PROGRAM and word in _homes(group)]
        if elsewhere and word not in self.commands and not ctx.resilient_parsing:
            ctx.fail(f"No such command {word!r}. Did you mean {' or '.join(map(repr, elsewhere))}?")
        return super().resolve_command(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The commands come before the options, and line up across their jobs."""
        width = max(map(len, self.commands))
        sections = {
            job: [(_name(home).ljust(width), _help(home).partition(".")[0] + ".") for home in homes]
            for job, homes in JOBS[str(self.name)].items()
        }
        options = [entry for each in self.get_params(ctx) if (entry := each.get_help_record(ctx))]
        _write_sections(formatter, sections | {"Options": options})


class _Command(TyperCommand):
    """Its help has the options in sections: a dataclass of options gets its own if it has a `heading`."""

    home: str

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        # Typer puts a required argument in braces, which people know as a choice.
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        bundles = [*_bundles(_function(self.home)).values(), CommonOptions]
        headings = {field.name: each.heading for each in bundles if hasattr(each, "heading") for field in fields(each)}
        headings["help"] = CommonOptions.heading
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if entry := parameter.get_help_record(ctx):
                line = entry[0], entry[1].removesuffix("[x>=0]")  # Typer's note on a count.
                sections.setdefault(headings.get(parameter.name or "", usual), []).append(line)
        _write_sections(formatter, sections)


def _write_sections(formatter: Any, sections: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    for heading, entries in sections.items():
        if entries:
            with formatter.section(heading):
                formatter.write_dl(entries)


def main(arguments: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    # A guess, for a usage error that comes before the options are parsed.
    output = Output(as_json="--json" in arguments)
    previous = events.listen(output)
    try:
        status: int = build(PROGRAM).main(arguments or ["--help"], PROGRAM, standalone_mode=False, obj=output)
        output.finish(status)
        return status if arguments else UsageError.exit_status
    except SystemExit as stop:  # From SIGTERM, or after a completion.
        output.finish(status := int(stop.code or 0))
        return status
    except Exception as error:
        if os.environ.get("SVERIFY_DEBUG") == "1":
            import traceback

            traceback.print_exc()
        failure = _as_failure(error, has_committed=bool(output.commits))
        output.fail(failure)
        if "SVERIFY_TRANSACTION" in os.environ:
            from sverify_cli.operations.transaction import note_failure

            note_failure([PROGRAM, *arguments], failure)
        return failure.exit_status
    finally:
        events.listen(previous)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, AttributeError):
                stream.flush()


def _as_failure(error: Exception, *, has_committed: bool) -> SverifyError:
    if isinstance(error, SverifyError):
        return error
    if isinstance(error, typer.TyperException):
        context = getattr(error, "ctx", None)
        said = error.format_message()
        stop = "" if said.endswith((".", "?")) else "."
        return UsageError(f"{said}{stop}", hint=f"See `{context.command_path if context else PROGRAM} --help`.")
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        advice = "Check the disk's space and permissions" + ("" if has_committed else ", then retry")
        return SverifyError(f"{where}{error.strerror or error}.", "io-error", hint=f"{advice}.")
    if isinstance(error, MemoryError):
        return SverifyError("out of memory.", "out-of-memory", hint="Free some, or split the input.")
    hint = "This is a bug: report the traceback of SVERIFY_DEBUG=1."
    return SverifyError(f"unexpected {type(error).__name__}: {error}.", "bug", hint=hint)
