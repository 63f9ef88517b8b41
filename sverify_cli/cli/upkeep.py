"""Commands that keep a project healthy."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation, complete_table
from sverify_cli.cli.text import Line

AnyName = Annotated[
    str | None, Argument(metavar="[NAME]", help="One table. Default: all.", autocompletion=complete_table)
]


def verify(
    app: Invocation,
    name: AnyName = None,
    full: Annotated[bool, Option("--full", help="Also recompute every kept version's digest from its rows.")] = False,
    repair: Annotated[
        bool, Option("--repair", help="Replace what is damaged or missing with a remote's copy.")
    ] = False,
    remote: Annotated[
        str | None, Option("--from", metavar="REMOTE", help="The remote for --repair. Default: the one last used.")
    ] = None,
) -> int:
    """Check the log and every file's checksum.

    Exits 1 if anything is damaged, and names it.

    Example:
      sverify-cli verify --full
      sverify-cli verify --repair --from s3://acme/tables
    """
    reports = app.project.verify(name, full=full, repair=repair, remote=remote)
    lines: list[Line] = []
    for report in reports:
        if not report.ok or report.repaired or not app.output.is_quiet:
            verdict = ("ok", "green") if report.ok else ("DAMAGED", "bold red")
            lines.append(
                [f"{report.name}: ", verdict, f"; {report.versions} version(s) and {report.files} data file(s) checked"]
            )
        lines += [[f"  {path} was repaired"] for path in report.repaired]
        lines += [[f"  {path} {fault}"] for path, fault in report.damage.items()]
    tables = [
        asdict(report) | {"damage": [{"path": path, "fault": fault} for path, fault in report.damage.items()]}
        for report in reports
    ]
    is_intact = all(report.ok for report in reports)
    app.output.result({"ok": is_intact, "tables": tables}, lines)
    return int(not is_intact)


def gc(
    app: Invocation,
    name: AnyName = None,
    keep: Annotated[
        int | None, Option(metavar="N", help="Also remove the rows of all but the newest N versions.")
    ] = None,
    older_than: Annotated[
        str | None,
        Option(
            metavar="AGE", help="Also remove the rows of versions that were replaced longer ago than this, as in 90d."
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Report, but remove nothing.")] = False,
) -> None:
    """Remove leftovers of interrupted writes, and old data.

    With both --keep and --older-than, a version stays if either keeps it. Log entries always stay.

    Example:
      sverify-cli gc orders --keep 30
      sverify-cli gc --older-than 90d
    """
    results = app.project.gc(name, keep=keep, older_than=older_than, dry_run=dry_run)
    verb = "would remove" if dry_run else "removed"
    lines = [
        [
            f"{result.name}: {verb} {result.files} file(s), {result.bytes:,} bytes",
            "" if result.oldest_version is None else f"; the oldest version kept is v{result.oldest_version}",
        ]
        for result in results
    ]
    app.output.summary({"dry_run": dry_run, "tables": [asdict(result) for result in results]}, lines)
