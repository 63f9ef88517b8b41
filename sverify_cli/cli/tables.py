"""Commands that read one version of a table, or its log."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sverify_cli.cli.invocation import Invocation
from sverify_cli.cli.options import Reference, Writing
from sverify_cli.cli.output import Line, aligned
from sverify_cli.store.entry import MAX_VERSION, Entry
from sverify_cli.store.names import parse_reference, parse_version


def snapshot(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    version: Annotated[str | None, Option(metavar="V", help="Refuse unless this is the version being read.")] = None,
    columns: Annotated[list[str] | None, Option(metavar="COLS", help="Only these columns.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=0, help="Only the first N rows.")] = None,
) -> None:
    """Print or save a table's rows.

    A view's Parquet carries its contract, unless --columns or --limit cuts it.

    Example:
      sverify-cli snapshot orders@3 -o orders.parquet
    """
    from sverify_cli.cli.rows_out import RowsOut
    from sverify_cli.rows.bag import projected
    from sverify_cli.rows.types import require_columns
    from sverify_cli.store.table import layout_of

    out, source = RowsOut(writing, app.output), app.project.source(reference)
    entry, rows = source.read(None if version is None else parse_version(version))
    chosen = require_columns(columns, rows.schema.names, "--columns") if columns else None
    rows = rows if limit is None else rows.head(limit)
    is_whole = len(rows) == entry.contents.rows and chosen in (None, rows.schema.names)
    facts = _identity(reference, entry) | {"digest": entry.contents.digest, "rows": len(rows)}
    out.send(rows, projected(layout_of(entry.contents), chosen), entry, facts, with_contract=is_whole)
    out.summarise(facts, f"{source.name}@v{entry.version}: {len(rows)} row(s)")


def latest(
    app: Invocation,
    reference: Reference,
    path: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Write it here, touching the file only if it is out of date."),
    ] = None,
) -> None:
    """Print the current version.

    Example:
      sverify-cli latest orders -o orders.version
    """
    entry = app.project.entry(reference)
    facts = _identity(reference, entry) | {"table_id": entry.table_id}
    if path is None or path == Path("-"):
        app.output.result(facts, str(entry.version))
        return
    from sverify_cli.formats.destination import replacing
    from sverify_cli.store.stamps import VersionFile

    stamp = VersionFile(app.project.store, facts["name"], entry, path)
    if not (is_current := stamp.is_current()):
        with replacing(path) as file:
            file.write(stamp.content)
    stamp.remember()
    app.output.summary(facts | {"written": not is_current}, [])


def digest(app: Invocation, reference: Reference) -> None:
    """Print the digest of a table's schema and rows.

    It depends on the contents alone: not on row order, history or file format.

    Example:
      sverify-cli digest orders@3
    """
    entry = app.project.entry(reference)
    app.output.result(_identity(reference, entry) | {"digest": entry.contents.digest}, entry.contents.digest)


def schema(app: Invocation, reference: Reference) -> None:
    """Print a table's column names and types.

    Example:
      sverify-cli schema orders
    """
    entry = app.project.entry(reference)
    app.output.result(_identity(reference, entry) | {"schema": entry.contents.schema}, aligned(_columns(entry)))


def log(
    app: Invocation,
    reference: Reference,
    count: Annotated[
        int | None, Option("--max-count", "-n", metavar="N", min=0, help="Only the newest N versions.")
    ] = None,
) -> None:
    """List a table's versions, newest first.

    Example:
      sverify-cli log orders -n 5
    """
    name, entries = (
        parse_reference(reference)[0],
        list(islice(app.project.log(reference), count and min(count, MAX_VERSION))),
    )
    oldest = app.project.store.log(name).oldest_kept()
    versions = [
        {
            key: getattr(entry, key)
            for key in ("version", "time", "operation", "inserted", "deleted", "schema_change", "message")
        }
        | {"rows": entry.contents.rows, "digest": entry.contents.digest, "collected": entry.version < oldest}
        for entry in entries
    ]
    header = [
        (title, "bold") for title in ("version", "time", "operation", "inserted", "deleted", "rows", "digest", "note")
    ]
    app.output.result({"name": name, "versions": versions}, aligned([header, *map(_log_line, versions)]))


def _log_line(version: dict[str, Any]) -> Line:
    schema_change = version["schema_change"] and f"schema: {version['schema_change']}"
    notes = filter(None, [version["message"], schema_change, version["collected"] and "(collected)"])
    return [
        (f"v{version['version']}", "cyan"),
        version["time"],
        version["operation"],
        (f"+{version['inserted']}", "green"),
        (f"-{version['deleted']}", "red"),
        str(version["rows"]),
        (version["digest"][:12], "dim"),
        "; ".join(notes),
    ]


def show(app: Invocation, reference: Reference) -> None:
    """Describe a source or a view.

    Example:
      sverify-cli source show orders --json
    """
    entry = app.project.entry(reference)
    facts = _description(reference, entry)
    lines: list[Line] = [[(key, "dim"), str(facts[key])] for key in ("kind", "rows", "digest", "table_id")]
    lines.append([("on_violation", "dim"), entry.on_violation or "not set"])
    lines += [[("remembers", "dim"), f"{option} = {value!r}"] for option, value in entry.read_options.items()]
    title = [(f"{facts['name']}@v{entry.version}", "bold")]
    app.output.result(facts, [title, *aligned(lines), [], *aligned(_columns(entry))])


def list_(app: Invocation) -> None:
    """List the project's sources and views.

    Example:
      sverify-cli source list
    """
    tables = [_description(name, app.project.entry(name)) for name in app.project.tables()]
    header = [(title, "bold") for title in ("name", "kind", "version", "rows", "digest")]
    lines: list[Line] = [
        [
            table["name"],
            table["kind"],
            (f"v{table['version']}", "cyan"),
            str(table["rows"]),
            (table["digest"][:12], "dim"),
        ]
        for table in tables
    ]
    app.output.result(
        {"tables": tables}, aligned([header, *lines]) if lines else f"no tables in {app.project.store.root}"
    )


def _identity(reference: str, entry: Entry) -> dict[str, Any]:
    return {"name": parse_reference(reference)[0], "version": entry.version}


def _description(reference: str, entry: Entry) -> dict[str, Any]:
    return _identity(reference, entry) | {
        "kind": entry.kind,
        "digest": entry.contents.digest,
        "rows": entry.contents.rows,
        "schema": entry.contents.schema,
        "on_violation": entry.on_violation,
        "table_id": entry.table_id,
        "read_options": entry.read_options,
    }


def _columns(entry: Entry) -> list[Line]:
    return [[name, (kind, "cyan")] for name, kind in entry.contents.types.items()]
