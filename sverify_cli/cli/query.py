"""The `query` command."""

from typing import Annotated

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation
from sverify_cli.cli.options import ReadFlags, Writing
from sverify_cli.errors import UsageError


def query(
    app: Invocation,
    reading: ReadFlags,
    writing: Writing,
    sql: Annotated[str | None, Argument(metavar="[SQL]", help="One query, in DuckDB's dialect.")] = None,
    sql_file: Annotated[
        str | None, Option("--sql-file", "-f", metavar="FILE", help="Read the query from here.")
    ] = None,
    file: Annotated[
        list[str] | None, Option(metavar="NAME=PATH", help="Read this file as the table NAME. Repeats.")
    ] = None,
    param: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="The text that $NAME stands for. Repeats.")
    ] = None,
) -> None:
    """Ask one question in SQL, of tables and files.

    Tables go by their names, and "orders@3" is a version. The query only reads, and needs no project for files.

    Example:
      sverify-cli query 'SELECT status, sum(amount) AS total FROM orders GROUP BY ALL'
      sverify-cli query 'FROM t WHERE city = $city' --file t=people.csv --param city=Köln
    """
    from sverify_cli.cli.rows_out import RowsOut

    out = RowsOut(writing, app.output)
    result = app.project.query(
        sql,
        sql_file=sql_file,
        files=_pairs(file, "--file", "orders=orders.csv"),
        params=_pairs(param, "--param", "day=2030-01-02"),
        options=reading.options(),
    )
    facts = {"sources": result.sources, "schema": result.schema}
    out.send(result, facts, later=lambda: {"rows": result.rows}, for_more_columns="select fewer")
    out.summarise(facts | {"rows": result.rows}, f"{result.rows} row(s)")


def _pairs(items: list[str] | None, option: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, is_pair, value in (item.partition("=") for item in items or ()):
        if not name or not is_pair or name in pairs:
            raise UsageError(f"{option} takes each name once, with a value.", hint=f"Write {option} {example}.")
        pairs[name] = value
    return pairs
