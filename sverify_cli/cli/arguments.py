"""The arguments that name a table."""

from typing import Annotated

from typer import Argument, Option

from sverify_cli.cli.invocation import complete_table

Name = Annotated[str, Argument(metavar="NAME", help="The table.", autocompletion=complete_table)]
Reference = Annotated[
    str, Argument(metavar="NAME[@V]", help="The table, or one of its versions.", autocompletion=complete_table)
]
DatabaseTable = Annotated[str | None, Option(metavar="T", help="The table in a SQLite or PostgreSQL database.")]
