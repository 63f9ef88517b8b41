"""The column that says what a change does with each row."""

from sverify_cli.errors import UsageError

OP_COLUMN = "_op"
DELETE, INSERT, UPDATE_BEFORE, UPDATE_AFTER = "delete", "insert", "update_before", "update_after"


def require_free(op_column: str, names: list[str]) -> None:
    if op_column in names or not op_column:
        raise UsageError(
            f"the operation column cannot be called {op_column!r}, which the table uses or is no name. "
            "Choose another with --op-column."
        )
