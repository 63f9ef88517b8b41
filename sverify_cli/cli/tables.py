"""Commands that read only the log. Scripts call them in loops, so they import as little as they can."""

from sverify_cli.cli.main import REFERENCE, Invocation, takes
from sverify_cli.cli.output import Line, aligned, attributes, titled
from sverify_cli.locations.locate import STANDARD_STREAM
from sverify_cli.operations.descriptions import TableDescription


def latest(
    app: Invocation,
    reference: str = REFERENCE,
    path: str | None = takes("FILE", "Write it here, touching the file only if it is out of date.", "--output", "-o"),
) -> None:
    """Print the current version.

    Example:
      sverify-cli latest orders -o orders.version
    """
    if path is None or path == STANDARD_STREAM:
        table = app.project.describe(reference)
        app.output.result(attributes(table, "name", "version", "table_id"), str(table.version))
    else:
        app.output.summary(app.project.stamp(reference, path), [])


def digest(app: Invocation, reference: str = REFERENCE) -> None:
    """Print the digest of a table's schema and rows.

    It depends on the contents alone: not on row order, history or file format.

    Example:
      sverify-cli digest orders@3
    """
    table = app.project.describe(reference)
    app.output.result(attributes(table, "name", "version", "digest"), table.digest)


def schema(app: Invocation, reference: str = REFERENCE) -> None:
    """Print a table's column names and types.

    Example:
      sverify-cli schema orders
    """
    table = app.project.describe(reference)
    app.output.result(attributes(table, "name", "version", "schema"), aligned(_columns(table)))


def show(app: Invocation, reference: str = REFERENCE) -> None:
    """Describe a source or a view, with its standing settings or its SQL.

    Example:
      sverify-cli source show orders --json
    """
    table, settings = app.project.describe(reference), app.project.settings(reference)
    lines: list[Line] = [[(key, "dim"), str(getattr(table, key))] for key in ("kind", "rows", "digest", "table_id")]
    lines.append([("on_violation", "dim"), table.on_violation or "not set"])
    lines += [[("remembers", "dim"), f"{option} = {value!r}"] for option, value in table.read_options.items()]
    lines += [[(name, "dim"), text] for name, text in settings.in_words()]
    title = [(f"{table.name}@v{table.version}", "bold")]
    sql: list[Line] = [[], *([line] for line in table.sql.expandtabs().splitlines())] if table.sql else []
    page = [title, *aligned(lines), [], *aligned(_columns(table)), *sql]
    app.output.result(vars(table) | {"settings": settings}, page)


def list_(app: Invocation) -> None:
    """List the project's sources and views.

    Example:
      sverify-cli source list
    """
    tables = app.project.at_one_moment(lambda: list(map(app.project.describe, app.project.tables())))
    lines = [(t.name, t.kind, (f"v{t.version}", "cyan"), str(t.rows), (t.digest[:12], "dim")) for t in tables]
    titles = ("name", "kind", "version", "rows", "digest")
    page = titled(titles, lines) if lines else f"no tables in {app.project.directory}"
    app.output.result({"tables": tables}, page)


def _columns(table: TableDescription) -> list[Line]:
    return [[column["name"], (column["type"], "cyan")] for column in table.schema]
