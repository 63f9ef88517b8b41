"""Which commands there are, under the headings that `--help` gives them."""

PROGRAM = "sverify-cli"

JOBS: dict[str, dict[str, dict[str, str | None]]] = {
    PROGRAM: {
        "Compare and query, with or without a project": {"diff": "diff.diff", "query": "query.query"},
        "Keep versions of a table": {
            "source": None,
            "replace": "writing.replace",
            "apply": "writing.apply",
            "restore": "writing.restore",
        },
        "Read its rows and changes": {
            "snapshot": "snapshot.snapshot",
            "changes": "changes.changes",
            "history": "history.history",
        },
        "Describe it": {name: f"tables.{name}" for name in ("log", "latest", "digest", "schema")},
        "Derive, check and publish": {
            "refresh": "views.refresh",
            "quarantine": "views.quarantine",
            "contract": None,
            "publish": "publish.publish",
        },
        "Look after a project": {"status": "status.status", "verify": "upkeep.verify", "gc": "upkeep.gc"},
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
            "changes": "changes.changes",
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
