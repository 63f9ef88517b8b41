"""Building commands. Each is imported and built only when it is asked for, which keeps start-up short."""

import inspect
import signal
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from sverify_cli import __version__
from sverify_cli.cli.command_tree import GROUP_HELP, JOBS, homes
from sverify_cli.cli.command_tree import PROGRAM as PROGRAM
from sverify_cli.cli.help_pages import Command, write_group
from sverify_cli.cli.invocation import CommonOptions, Invocation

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
    app.command(name, cls=Command, **_help(function.__doc__))(_flattened(function))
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
        write_group(self, jobs, ctx, formatter)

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
