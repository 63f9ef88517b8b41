"""Rules as people type them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from sverify_cli.errors import SqlError
from sverify_cli.words import as_list, quoted, split_names, unquoted_name

_COLUMN = r'\s*(?:"(?:[^"]|"")+"|[^\s,()"][^,()"]*)\s*'
_REFERENCE = re.compile(rf'(?P<column>{_COLUMN}),\s*"?(?P<table>[\w-]+)"?\s*\.(?P<target>{_COLUMN})')
_CALL = re.compile(r"\s*(not_null|unique|references)\s*\((.*)\)\s*", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class NotNull:
    column: str

    def __str__(self) -> str:
        return f"not_null({_typed(self.column)})"


@dataclass(frozen=True)
class Unique:
    columns: tuple[str, ...]

    def __str__(self) -> str:
        return f"unique({', '.join(map(_typed, self.columns))})"


@dataclass(frozen=True)
class References:
    """Every value of `column` that is not NULL is among those of `target` in another table."""

    column: str
    table: str
    target: str

    def __str__(self) -> str:
        return f"references({_typed(self.column)}, {_typed(self.table)}.{_typed(self.target)})"


@dataclass(frozen=True)
class Condition:
    sql: str
    noun: str = field(default="rule", compare=False)
    """What a message calls it, since a condition may only pick rows."""

    @property
    def title(self) -> str:
        return f"the {self.noun} {self.sql!r:.200}"

    def __str__(self) -> str:
        return self.sql


Rule = NotNull | Unique | References | Condition


def _typed(column: str) -> str:
    return column if column.isidentifier() else quoted(column)


def parse_rules(texts: str | Iterable[str]) -> list[Rule]:
    """`not_null(a, b)` makes one rule for each column."""
    return list(dict.fromkeys(rule for text in as_list(texts) for rule in _parse(text)))


def parse_promises(texts: str | Iterable[str]) -> list[Rule]:
    """Rules for a contract, whose format speaks only of its own rows."""
    rules = parse_rules(texts)
    if reference := next((rule for rule in rules if isinstance(rule, References)), None):
        raise SqlError(
            f"a contract cannot promise {reference}, as the other table may change.",
            hint="State it with --require, or with `-- requires TABLE:` in a view.",
        )
    return rules


def _parse(text: str) -> list[Rule]:
    call = _CALL.fullmatch(text)
    if not call:
        return [Condition(text.strip())]
    if call[1].lower() == "references":
        if not (parts := _REFERENCE.fullmatch(call[2])):
            raise SqlError(
                f"the rule {text!r} is malformed.", hint="Write it as in references(customer_id, customers.id)."
            )
        return [References(*(unquoted_name(part.strip()) for part in parts.groups()))]
    if not re.fullmatch(f"{_COLUMN}(?:,{_COLUMN})*", call[2]):
        raise SqlError(f"the rule {text!r} takes a list of columns, and stands alone.", hint=f"Write {call[1]}(a, b).")
    columns = [unquoted_name(column.strip()) for column in split_names(call[2])]
    return [Unique(tuple(columns))] if call[1].lower() == "unique" else list(map(NotNull, columns))
