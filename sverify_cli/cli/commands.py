"""The command tree. A command is imported and built only when it is asked for, which keeps start-up short."""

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
from sverify_cli.cli.invocation import CommonOptions, Invocation

PROGRAM = "sverify-cli"

_SHARED = {"apply": "writing.apply", "replace": "writing.replace", "changes": "changes.changes"}
_GROUPS = {
    "source": {
        "init": "writing.init",
        "list": "tables.list_",
        "show": "tables.show",
        "set": "standing.set_",
        "drop": "writing.drop",
        **_SHARED,
    },
    "contract": {
        name: f"contracts.{name}" for name in ("show", "validate", "record", "status", "diff", "export", "schema")
    },
    PROGRAM: {
        "source": "",
        **_SHARED,
        "history": "history.history",
        "diff": "diff.diff",
        "restore": "writing.restore",
        **{name: f"tables.{name}" for name in ("snapshot", "latest", "digest", "schema", "log")},
        "query": "query.query",
        "status": "status.status",
        "contract": "",
        **{name: f"views.{name}" for name in ("refresh", "quarantine", "publish")},
        **{name: f"upkeep.{name}" for name in ("verify", "gc")},
    },
}
_GROUP_HELP = {
    PROGRAM: """Versioned tables, exact row changes and data contracts.

        Exit status: 0 done, or yes; 1 no; 2 could not start or check; 3 refused, nothing changed;
        4 the machine or the store failed.

        Example:
          sverify-cli diff monday.csv tuesday.csv --key id
          sverify-cli source init orders orders.csv
          sverify-cli replace orders tonight.csv
          sverify-cli changes orders --since 0""",
    "source": """Create, list, show, set up and drop sources.

        Example:
          sverify-cli source init orders orders.csv""",
    "contract": """Show, validate, record, compare and export contracts.

        A LOCATION is a JSON or ODCS file or '-', a Parquet file, a Delta or Iceberg table, Iceberg metadata, or a view.

        Example:
          sverify-cli contract validate big_orders.parquet --rows""",
}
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
    app = typer.Typer(name=name, add_completion=name == PROGRAM, **_SETTINGS)
    app.callback(**_help(_GROUP_HELP[name]))(_flattened(_root if name == PROGRAM else _subgroup))
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    group.commands = _LazyCommands(_GROUPS[name])  # type: ignore[assignment]
    return group


@cache
def _command(name: str, home: str) -> Any:
    module, _, function_name = home.partition(".")
    function = getattr(import_module(f"sverify_cli.cli.{module}"), function_name)
    app = typer.Typer(add_completion=False, **_SETTINGS)
    app.command(name, **_help(function.__doc__))(_flattened(function))
    return typer.main.get_command(app)


class _LazyCommands(Mapping[str, Any]):
    def __init__(self, homes: dict[str, str]) -> None:
        self._homes = homes

    def __getitem__(self, name: str) -> Any:
        return _command(name, self._homes[name]) if self._homes[name] else _group(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._homes)

    def __len__(self) -> int:
        return len(self._homes)


def _help(text: str) -> dict[str, Any]:
    description, marker, example = inspect.cleandoc(text).partition("Example:")
    return {"help": description.strip(), "epilog": f"\b\n{marker}{example}"}  # \b keeps the lines as they are.


def _flattened(function: Callable[..., int | None]) -> Callable[..., None]:
    """Lets commands share options: a parameter whose type is a dataclass becomes that class's fields.

    The first parameter, `app`, is made from the options that every command takes. An int returned is the exit status.
    """
    own = list(inspect.signature(function).parameters.values())[1:]
    bundles: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    bundles["common"] = CommonOptions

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
