"""Which commands there are, and their help. Each is imported only when it is asked for, which keeps start-up short."""

import inspect
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from sverify_cli import __version__
from sverify_cli.cli.invocation import CommonOptions, Invocation

PROGRAM = "sverify-cli"
_HelpLine = tuple[str, str]
"""What is typed, and what it does."""

JOBS: dict[str, dict[str, dict[str, str | None]]] = {
    PROGRAM: {
        "Compare and query, with or without a project": {"diff": "comparing.diff", "query": "views.query"},
        "Keep versions of a table": {
            "source": None,
            "replace": "writing.replace",
            "apply": "writing.apply",
            "restore": "writing.restore",
            "transaction": "transaction.transaction",
        },
        "Read its rows and changes": {
            "snapshot": "reading.snapshot",
            "changes": "comparing.changes",
            "history": "reading.history",
            "blame": "reading.blame",
        },
        "Describe it": {"log": "monitoring.log", **{name: f"tables.{name}" for name in ("latest", "digest", "schema")}},
        "Derive, check and publish": {
            "refresh": "views.refresh",
            "quarantine": "views.quarantine",
            "contract": None,
            "publish": "publish.publish",
        },
        "Look after a project": {
            "status": "monitoring.status",
            "report": "monitoring.report",
            "verify": "upkeep.verify",
            "gc": "upkeep.gc",
        },
        "Back it up and share it": {"push": "sync.push", "pull": "sync.pull"},
    },
    "source": {
        "Commands": {
            "init": "writing.init",
            "list": "tables.list_",
            "show": "tables.show",
            "set": "standing.set_",
            "drop": "writing.drop",
        },
        "The same as without `source`": {
            "replace": "writing.replace",
            "apply": "writing.apply",
            "changes": "comparing.changes",
        },
    },
    "contract": {
        "Commands": {
            name: f"contracts.{name}" for name in ("show", "validate", "record", "status", "diff", "export", "schema")
        }
    },
}
"""For each group and job, where a command's function is in this package. A group within a group has None."""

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


def homes(group: str) -> dict[str, str | None]:
    """A group's commands, whatever their jobs."""
    return {name: home for commands in JOBS[group].values() for name, home in commands.items()}


_SETTINGS: dict[str, Any] = {
    "rich_markup_mode": None,
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 110},
}


def root_command() -> Any:
    return _group(PROGRAM)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"{PROGRAM} {__version__}")
        raise typer.Exit


def _root(
    app: Invocation,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the release.")
    ] = False,
) -> None:
    pass


def _subgroup(app: Invocation) -> None:
    pass


def _group(name: str) -> Any:
    app = typer.Typer(name=name, cls=_Group, add_completion=name == PROGRAM, **_SETTINGS)
    app.callback(**_help(GROUP_HELP[name]))(_flattened(_root if name == PROGRAM else _subgroup))
    group: Any = typer.main.get_command(app)
    group.commands = _LazyCommands(homes(name))
    return group


@cache
def _command(name: str, home: str) -> Any:
    function = _function(home)
    app = typer.Typer(add_completion=False, **_SETTINGS)
    app.command(name, cls=_Command, **_help(function.__doc__))(_flattened(function))
    command: Any = typer.main.get_command(app)
    command.headings = {"help": CommonOptions.heading} | {
        field.name: bundle.heading
        for bundle in _bundles(function).values()
        if hasattr(bundle, "heading")
        for field in fields(bundle)
    }
    return command


def _function(home: str) -> Any:
    module, _, name = home.partition(".")
    return getattr(import_module(f"sverify_cli.cli.{module}"), name)


def _summary(name: str, home: str | None) -> str:
    """The first sentence of a command's help, found without building the command."""
    text: str = _function(home).__doc__ if home else GROUP_HELP[name]
    return text.partition(".")[0] + "."


class _Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        jobs = {
            job: [(name, _summary(name, home)) for name, home in commands.items()]
            for job, commands in JOBS[str(self.name)].items()
        }
        _write_group(self, jobs, ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        word = args[0]
        elsewhere = [f"{PROGRAM} {group} {word}" for group in JOBS if group != PROGRAM and word in homes(group)]
        if elsewhere and word not in homes(str(self.name)) and not ctx.resilient_parsing:
            ctx.fail(f"No such command {word!r}. Did you mean {' or '.join(map(repr, elsewhere))}?")
        return super().resolve_command(ctx, args)


class _LazyCommands(Mapping[str, Any]):
    def __init__(self, homes: dict[str, str | None]) -> None:
        self._homes = homes

    def __getitem__(self, name: str) -> Any:
        return _command(name, home) if (home := self._homes[name]) else _group(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


def _help(text: str) -> dict[str, Any]:
    description, marker, example = inspect.cleandoc(text).partition("Example:")
    return {"help": description.strip(), "epilog": f"\b\n{marker}{example}"}  # \b keeps the lines as they are.


def _bundles(function: Callable[..., Any]) -> dict[str, Any]:
    own = inspect.signature(function).parameters.values()
    return {each.name: each.annotation for each in own if is_dataclass(each.annotation)} | {"common": CommonOptions}


def _flattened(function: Callable[..., int | None]) -> Callable[..., None]:
    """Lets commands share options: a parameter whose type is a dataclass becomes that class's fields.

    Its `heading`, if it has one, gives them a section of the help. The first parameter, `app`, is made from the
    options that every command takes. An int returned is the exit status.
    """
    own = list(inspect.signature(function).parameters.values())[1:]
    bundles = _bundles(function)

    def call(context: typer.Context, **values: Any) -> None:
        for name, bundle in bundles.items():
            values[name] = bundle(**{field.name: values.pop(field.name) for field in fields(bundle)})
        try:
            status = function(Invocation.enter(context, values.pop("common")), **values)
        except BrokenPipeError:  # Typer would make it status 1, which scripts take for "no".
            status = 128 + signal.SIGPIPE
        if status:
            raise typer.Exit(status)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        *(each.replace(kind=keyword) for each in own if each.name not in bundles),
        *(
            inspect.Parameter(field.name, keyword, annotation=field.type, default=field.default)
            for bundle in bundles.values()
            for field in fields(bundle)
        ),
    ]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


class _Command(TyperCommand):
    """Its help has the options in sections, by what they are about."""

    headings: Mapping[str, str]
    """The section of each option that is not under plain "Options"."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        # Typer puts a required argument in braces, which people know as a choice.
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[_HelpLine]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if entry := parameter.get_help_record(ctx):
                sections.setdefault(self.headings.get(parameter.name or "", usual), []).append(entry)
        _write_sections(formatter, sections)


def _write_group(group: TyperGroup, jobs: Mapping[str, Sequence[_HelpLine]], ctx: Any, formatter: Any) -> None:
    """The commands come before the options, and line up across their jobs."""
    width = max(len(name) for commands in jobs.values() for name, _ in commands)
    sections = {job: [(name.ljust(width), text) for name, text in commands] for job, commands in jobs.items()}
    options = [entry for each in group.get_params(ctx) if (entry := each.get_help_record(ctx))]
    _write_sections(formatter, sections | {"Options": options})


def _write_sections(formatter: Any, sections: Mapping[str, Sequence[_HelpLine]]) -> None:
    for heading, entries in sections.items():
        if entries:
            with formatter.section(heading):
                formatter.write_dl(entries)
