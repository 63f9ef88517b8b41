"""The commands that print rows: `snapshot`, `history`, `blame`, `quarantine` and `query`."""

from sverify_cli.cli.main import REFERENCE, Invocation, argument, repeats, switch, takes
from sverify_cli.cli.options import GuardedReadFlags, pairs
from sverify_cli.cli.output import Line, attributes, signed_counts, titled, update_counts
from sverify_cli.cli.rows_out import RowsOut, Writing
from sverify_cli.errors import UsageError

KEY = takes("COLS", "The columns that identify a row. Default: the standing key.")


def snapshot(
    app: Invocation,
    writing: Writing,
    reference: str = REFERENCE,
    version: str | None = takes("V", "Refuse unless this is the version being read."),
    columns: list[str] = repeats("COLS", "Only these columns."),
    limit: int | None = takes("N", "Only the first N rows.", min=0),
) -> None:
    """Print or save a table's rows.

    A view's Parquet carries its contract, unless --columns or --limit cuts it.

    Example:
      sverify-cli snapshot orders@3 -o orders.parquet
    """
    out = RowsOut(writing, app.output)
    rows = app.project.snapshot(reference, version=version, columns=columns, limit=limit)
    facts = attributes(rows, "name", "version", "digest") | {"rows": len(rows)}
    out.send(rows, facts, f"{rows.title}: {len(rows)} row(s)")


def history(
    app: Invocation,
    writing: Writing,
    reference: str = REFERENCE,
    key: list[str] | None = KEY,
    since: str | None = takes("V", "Only what came after this version or date."),
    where: str | None = takes("COND", "Only rows that meet this SQL condition, with the rest of their update."),
    ignore: list[str] = repeats("COLS", "Drop these columns before comparing."),
    columns: list[str] = repeats("COLS", "Print only these columns."),
    scd2: bool = switch("--scd2", "One row for each period that a row lasted."),
    stat: bool = switch("--stat", "Only count the changes of each version and column."),
) -> None:
    """Print every change of every version, oldest first.

    The first version's rows are inserts. Each row has its _version, _as_of and _op, and an update names its columns
    in _changed.

    Example:
      sverify-cli history orders --key id --where 'id = 7'
      sverify-cli history orders --scd2 -o periods.parquet
    """
    from sverify_cli.operations.history import VersionCounts

    out = RowsOut(writing, app.output)
    if stat and columns:
        raise UsageError("--stat gives no rows for --columns.", hint="Leave out one of them.")
    result = app.project.history(reference, since, key=key, where=where, ignore=ignore, columns=columns, scd2=scd2)
    facts = attributes(result, "name", "since", "until", "cut_at", "key")
    if not stat:
        start = "start" if result.since is None else f"v{result.since}"
        out.send(result, facts, f"the history of {result.name}@{start}→v{result.until}")
        return
    counts = result.counts()
    lines: list[Line] = []
    for each in counts.versions:
        added, updated, removed = signed_counts(each.inserted, each.deleted, each.updated)
        lines.append([(f"v{each.version}", "cyan"), each.as_of, added, removed, updated])
    titles = ("added", "removed", "updated") if result.key else ("inserted", "deleted")
    page = [*titled(("version", "as_of", *titles), lines), *update_counts(counts.columns or {})]
    writing.send_records(app.output, facts | vars(counts), page, counts.versions, VersionCounts)


def blame(
    app: Invocation,
    writing: Writing,
    reference: str = REFERENCE,
    where: str = takes("COND", "The rows to explain, as an SQL condition.", default=...),
    key: list[str] | None = KEY,
    columns: list[str] = repeats("COLS", "Only the cells of these columns."),
) -> None:
    """Say where each cell of some rows came from.

    It gives the key, _column and _value, and then the _version that gave the cell that value, with its _as_of, _user
    and _input.

    Example:
      sverify-cli blame orders --where 'id = 7'
    """
    out = RowsOut(writing, app.output)
    result = app.project.blame(reference, where, key=key or (), columns=columns)
    facts = attributes(result, "name", "version", "cut_at", "key")
    out.send(result, facts, f"the origins of cells of {result.name}@v{result.version}")


def quarantine(
    app: Invocation,
    writing: Writing,
    view: str = argument("VIEW[@V]", "The view.", is_table=True),
    source: str | None = takes("NAME", "Which input, if several have such rows.", is_table=True),
    exit_code: bool = switch("--exit-code", "Exit 1 if there are any."),
) -> int:
    """Print the rows that a view has set aside.

    _rules lists the rules that a row breaks, and _since the source version at which it was set aside.

    Example:
      sverify-cli quarantine big_orders -o rejects.csv
    """
    out, rows = RowsOut(writing, app.output), app.project.quarantined(view, source)
    facts = {"name": rows.name, "version": rows.version, "rows": len(rows)}
    out.send(rows, facts, f"{rows.name}@v{rows.version}: {len(rows)} row(s) in quarantine")
    return int(exit_code and bool(rows))


def query(
    app: Invocation,
    reading: GuardedReadFlags,
    writing: Writing,
    sql: str | None = argument("[SQL]", "One query, in DuckDB's dialect."),
    sql_file: str | None = takes("FILE", "Read the query from here.", "--sql-file", "-f"),
    file: list[str] = repeats("NAME=PATH", "Read this file as the table NAME. Repeats."),
    param: list[str] = repeats("NAME=VALUE", "The text that $NAME stands for. Repeats."),
) -> None:
    """Ask one question in SQL, of tables and files.

    Tables go by their names, and "orders@3" is a version. The query only reads, and needs no project for files.

    Example:
      sverify-cli query 'SELECT status, sum(amount) AS total FROM orders GROUP BY ALL'
      sverify-cli query 'FROM t WHERE city = $city' --file t=people.csv --param city=Köln
    """
    out = RowsOut(writing, app.output)
    files, params = pairs(file, "--file", "orders=orders.csv"), pairs(param, "--param", "day=2030-01-02")
    if (len(files), len(params)) != (len(file), len(param)):
        raise UsageError("--file and --param take each name once.", hint="Leave out the other.")
    result = app.project.query(sql, sql_file=sql_file, files=files, params=params, options=reading.options())
    facts = {"sources": result.sources, "schema": result.schema}
    out.write(result, facts, later=lambda: {"rows": result.rows})
    out.summarise(facts | {"rows": result.rows}, f"{result.rows} row(s)")
