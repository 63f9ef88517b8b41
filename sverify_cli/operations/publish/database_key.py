"""The key that a version is published with, which must not repeat in it."""

from collections.abc import Iterator
from contextlib import contextmanager

from sverify_cli.errors import Refused
from sverify_cli.operations.publish.decision import Decision, Edition
from sverify_cli.rows.keyed import repeated_rows
from sverify_cli.values.render import row_lines


@contextmanager
def publishing_key(
    edition: Edition, given: list[str], earlier: list[str], decision: Decision, *, force: bool
) -> Iterator[list[str]]:
    """The `earlier` key stays while it can, since foreign keys may rest on its index.

    Where that index will refuse a repeat, the version is scanned only to explain a refusal.
    """
    earlier = earlier if set(earlier) <= set(edition.rows.schema.names) else []
    key = given or earlier
    if key and key == earlier and _index_suffices(decision, key):
        try:
            yield key
        except Refused:
            _require_unique(edition, key, is_given=bool(given))
            raise
    elif force and not given:
        yield key if key and not len(repeated_rows(edition.rows, key)) else []
    else:
        _require_unique(edition, key, is_given=bool(given))
        yield key


def _index_suffices(decision: Decision, key: list[str]) -> bool:
    """It lets a key with a NULL repeat."""
    if decision.change is None:
        return decision.write == "nothing"
    return not any(column.null_count for batch in decision.change.inserts.batches(key) for column in batch.columns)


def _require_unique(edition: Edition, key: list[str], *, is_given: bool) -> None:
    if key and len(repeated := repeated_rows(edition.rows, key)):
        cure = "Correct the rows, or pass another --key" + ", or --force to go on without one" * (not is_given)
        raise Refused(
            f"the key ({', '.join(key)}) repeats in {edition}. {cure}:{row_lines(edition.rows.select(repeated))}",
            "repeated-key",
        )
